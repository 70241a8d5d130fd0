"""Scores of a classifier's probabilities, as opposed to its choices."""

from torch import Tensor

from project.models.metrics import Pairs, Ratios
from project.spec import BLANK

BINS = 15


class CalibrationError(Ratios):
    """The gap between confidence and accuracy, over bins of equal width (Guo et al., 2017).

    torchmetrics' own keeps every sample.
    """

    higher_is_better = False

    def __init__(self) -> None:
        super().__init__([""] * BINS)
        self.names = ["ece"]

    def update(self, logits: Tensor, target: Tensor) -> None:  # type: ignore[override]
        confidence, predicted = logits.softmax(1).nan_to_num().max(1)
        labelled = target != BLANK
        gaps = (confidence - (predicted == target).float()) * labelled
        bins = (confidence * BINS).long().clamp(max=BINS - 1)
        self.sums.scatter_add_(0, bins.flatten(), gaps.flatten().to(self.sums.dtype))
        self.sums[-1].add_(labelled.sum())

    def compute(self) -> dict[str, float]:
        return {"ece": float(self.sums[:-1].abs().sum() / self.sums[-1].clamp(min=1))}


class TwoClassAuroc(Pairs):
    """It has no value unless both classes occur."""

    higher_is_better = True
    names = ("auroc",)

    def __init__(self) -> None:
        super().__init__(width=1)

    def update(self, logits: Tensor, target: Tensor) -> None:
        if logits.ndim == 2:  # all pixels or steps would be too many to keep
            super().update(logits[:, 1] - logits[:, 0], target)

    def compute(self) -> dict[str, float]:
        from sklearn.metrics import roc_auc_score

        margins, target = self.pairs()
        margins, target = margins[target != BLANK].nan_to_num(), target[target != BLANK]
        return {"auroc": float(roc_auc_score(target, margins))} if len(target.unique()) == 2 else {}

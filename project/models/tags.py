"""Any number of tags for a sample, or for a step of a timeline."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchmetrics import Metric

from project.core.text import describe_values
from project.models.metrics import Pairs, count_scores
from project.models.objectives import Objective, headings
from project.models.steps import Row
from project.optim.losses import ClassWeights, apply_loss, beside, resolve_class_weights, safe_mean
from project.spec import BLANK, DataSpec


class Tags(Objective):
    """Logits are (B, K) or (B, K, T), and targets (B, K) or (B, T, K). A tag passes at a logit above 0."""

    monitor = "val/map"

    def __init__(
        self,
        data: DataSpec,
        weights: ClassWeights = None,
        label_smoothing: float = 0.0,
        loss: nn.Module | None = None,
    ) -> None:
        self.names, self.width, self.own_loss = data.classes, len(data.classes), loss
        self.is_dense = data.dense
        self.label_smoothing, self._weights = label_smoothing, resolve_class_weights(weights, data)
        if weights == "balanced" and data.class_counts and data.samples:  # as much as the tag's absence
            counts = torch.tensor(data.class_counts)
            self._weights = (data.samples - counts).clamp(min=1) / counts.clamp(min=1)

    def loss(self, logits: Tensor, target: Tensor) -> dict[str, Tensor]:
        logits, target = _by_step(logits, target)
        real = target[:, 0] != BLANK
        if self.own_loss is not None:
            return apply_loss(
                self.own_loss, *((logits[real], target[real]) if self.is_dense else (logits, target))
            )
        self._weights = beside(self._weights, target)
        smooth = target * (1 - self.label_smoothing) + self.label_smoothing / 2
        each = F.binary_cross_entropy_with_logits(logits, smooth, pos_weight=self._weights, reduction="none")
        return {"loss": safe_mean((each.mean(1) * real).sum(), real.sum()), "weight": real.sum()}

    def metrics(self, training: bool) -> dict[str, Metric]:
        return {"f1": TagF1(self.width)} if training else {"tags": TagScores(self.width)}

    def rows(self, logits: Tensor, top_k: int) -> list[Row]:
        columns, logits = headings(self.names, {"label", "prediction"}), logits.float().cpu()
        return [
            {"label": self.verdict(own), **dict(zip(columns, chances, strict=True))}
            for own, chances in zip(logits, _chances(logits).tolist(), strict=True)
        ]

    def pool(self, logits: Tensor) -> Tensor:
        """The mean of the probabilities."""
        return F.logsigmoid(logits).logsumexp(0) - F.logsigmoid(-logits).logsumexp(0)

    def describe(self, target: Tensor) -> str:
        return describe_values(self.names, target.cpu().numpy() > 0.5)

    def verdict(self, logits: Tensor) -> str:
        return self.describe((logits > 0).int())

    def mistakes(self, logits: Tensor, target: Tensor) -> Tensor:
        return (logits.abs() * ((logits > 0) != (target > 0.5))).sum(1)


def _by_step(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    return logits.movedim(1, -1).flatten(0, -2).float(), target.flatten(0, -2).float()


def _chances(logits: Tensor) -> Tensor:
    """Through float64, so that a logit has the same probability wherever it stands in a batch."""
    return logits.double().sigmoid().float()


def _counts(logits: Tensor, target: Tensor) -> Tensor:
    """(3, K): how often each tag was hit, true and predicted."""
    true, said = target > 0.5, (logits > 0) & (target != BLANK)
    return torch.stack([true & said, true, said]).sum(1)


class TagF1(Metric):
    """Macro F1 from counts, which stay small in an epoch of any length."""

    full_state_update = False
    higher_is_better = True
    counts: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.add_state("counts", torch.zeros(3, width, dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, logits: Tensor, target: Tensor) -> None:
        self.counts.add_(_counts(*_by_step(logits, target)))

    def compute(self) -> Tensor:
        return count_scores(*self.counts.cpu().double())["f1"].nanmean()


class TagScores(Pairs):
    """The means of average precision, F1 and AUROC, each over the tags for which it is defined."""

    higher_is_better = True
    names = ("map", "f1", "auroc")

    def update(self, logits: Tensor, target: Tensor) -> None:
        super().update(*_by_step(logits, target))

    def compute(self) -> dict[str, object]:
        from sklearn.metrics import average_precision_score, roc_auc_score

        logits, target = self.pairs()
        logits, target = logits[target[:, 0] != BLANK], target[target[:, 0] != BLANK]
        # A diverged run is for the guard to report.
        tags = list(zip(target.T.numpy(), _chances(logits).nan_to_num().T.numpy(), strict=True))
        precisions = [average_precision_score(true, said) if true.any() else np.nan for true, said in tags]
        areas = [roc_auc_score(true, said) if 0 < true.sum() < len(true) else np.nan for true, said in tags]
        each = {"ap": torch.tensor(np.array(precisions)), "auroc": torch.tensor(np.array(areas))}
        each |= count_scores(*_counts(logits, target).double())
        means = {"map": each["ap"].nanmean(), "f1": each["f1"].nanmean(), "auroc": each["auroc"].nanmean()}
        return {**means, "class_scores": each}

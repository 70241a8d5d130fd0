"""Metrics that count every sample once, on any number of processes.

Their results are worked out in float64.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.data import dim_zero_cat

from project.spec import BLANK

MAX_MATRIX_CLASSES = 1024  # the matrix then takes 8 MB, and at 20,000 classes it would take 3 GB


class Ratios(Metric):
    """Named sums over one shared denominator."""

    full_state_update = False
    sums: Tensor

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        self.names = list(names)
        dtype = torch.float32 if torch.backends.mps.is_available() else torch.float64  # MPS has no float64
        self.add_state("sums", torch.zeros(len(names) + 1, dtype=dtype), dist_reduce_fx="sum")

    def update(self, means: Sequence[Tensor], weight: Tensor | float) -> None:
        values = torch.stack(list(means)) if len(means) > 1 else means[0]
        self.sums[:-1].add_(values.to(self.sums.dtype) * weight)
        self.sums[-1].add_(weight)

    def compute(self) -> dict[str, float]:
        *sums, weight = self.sums.tolist()
        return {name: total / weight if weight else 0.0 for name, total in zip(self.names, sums, strict=True)}


class Accuracy(Ratios):
    """The share of labelled samples, steps or pixels whose class is among the `top_k` predicted."""

    higher_is_better = True

    def __init__(self, name: str = "acc", top_k: int = 1) -> None:
        super().__init__([name])
        self.top_k = top_k

    def update(self, logits: Tensor, target: Tensor) -> None:  # type: ignore[override]
        if self.top_k == 1:
            hits = logits.max(1).indices == target
        else:
            hits = logits.topk(min(self.top_k, logits.shape[1]), dim=1).indices == target.unsqueeze(1)
        self.sums.add_(torch.stack([hits.sum(), (target != BLANK).sum()]))


class Confusion(Metric):
    """Accuracy, macro F1 and optionally mean IoU, from three counts for each class.

    Up to `MAX_MATRIX_CLASSES` it also keeps the matrix of true rows by predicted columns.
    """

    full_state_update = False
    higher_is_better = True
    counts: Tensor  # (3, K): how often each class was hit, true and predicted
    matrix: Tensor

    def __init__(self, num_classes: int, iou: bool = False) -> None:
        super().__init__()
        self.names = ["acc", "f1", "miou"] if iou else ["acc", "f1"]
        self.add_state("counts", torch.zeros(3, num_classes, dtype=torch.int64), dist_reduce_fx="sum")
        if num_classes <= MAX_MATRIX_CLASSES:
            shape = (num_classes, num_classes)
            self.add_state("matrix", torch.zeros(shape, dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, logits: Tensor, target: Tensor) -> None:
        predicted, target = logits.max(1).indices.flatten(), target.flatten().long()
        true, labelled = target.clamp(min=0), (target != BLANK).long()
        # Not torchmetrics' counting: on MPS, or when deterministic, that takes memory for pixels × cells.
        self.counts[0].scatter_add_(0, true, (predicted == target).long())
        self.counts[1].scatter_add_(0, true, labelled)
        self.counts[2].scatter_add_(0, predicted, labelled)
        if hasattr(self, "matrix"):
            self.matrix.view(-1).scatter_add_(0, true * len(self.matrix) + predicted, labelled)

    def compute(self) -> dict[str, Tensor | dict[str, Tensor] | None]:
        hits, true, predicted = self.counts.cpu().double()
        per_class = count_scores(hits, true, predicted)
        # A class that is neither present nor predicted has no score, and is left out of the means.
        means = {
            "acc": hits.sum() / true.sum().clamp(min=1),
            "f1": per_class["f1"].nanmean(),
            "miou": per_class["iou"].nanmean(),
        }
        matrix = self.matrix.cpu() if hasattr(self, "matrix") else None
        return {**{name: means[name] for name in self.names}, "confusion": matrix, "class_scores": per_class}


class Pairs(Metric):
    """Keeps every (N, K) output with its target, for scores that are no sums."""

    full_state_update = False
    kept: list[Tensor]

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.add_state("kept", [], dist_reduce_fx="cat")

    def update(self, logits: Tensor, target: Tensor) -> None:
        self.kept.append(torch.stack([logits.float(), target.float()], 1).flatten())

    def pairs(self) -> tuple[Tensor, Tensor]:
        both = (dim_zero_cat(self.kept) if len(self.kept) else torch.empty(0)).cpu().view(-1, 2, self.width)
        return both[:, 0], both[:, 1]


def class_scores(matrix: Tensor) -> dict[str, Tensor]:
    """Scores for each class of a confusion matrix; NaN where one is undefined."""
    matrix = matrix.double()
    return count_scores(matrix.diagonal(), matrix.sum(1), matrix.sum(0))


def count_scores(hits: Tensor, true: Tensor, predicted: Tensor) -> dict[str, Tensor]:
    return {
        "precision": hits / predicted,
        "recall": hits / true,
        "f1": 2 * hits / (true + predicted),
        "iou": hits / (true + predicted - hits),
        "count": true,
    }

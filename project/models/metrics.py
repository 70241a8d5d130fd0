"""Metrics that count every sample once, on any number of processes.

Their states are sums, and their results are worked out in float64.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torchmetrics import Metric
from torchmetrics.classification import MulticlassConfusionMatrix

from project.spec import BLANK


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
        self.sums[:-1] += torch.stack(list(means)).to(self.sums.dtype) * weight
        self.sums[-1] += weight

    def compute(self) -> dict[str, float]:
        *sums, weight = self.sums.tolist()
        return {name: total / weight if weight else 0.0 for name, total in zip(self.names, sums, strict=True)}


class Accuracy(Ratios):
    """The share of labelled samples, steps or pixels whose class is among the `top_k` predicted."""

    def __init__(self, name: str = "acc", top_k: int = 1) -> None:
        super().__init__([name])
        self.top_k = top_k

    def update(self, logits: Tensor, target: Tensor) -> None:  # type: ignore[override]
        if self.top_k == 1:
            hits = logits.max(1).indices == target
        else:
            hits = logits.topk(min(self.top_k, logits.shape[1]), dim=1).indices == target.unsqueeze(1)
        self.sums += torch.stack([hits.sum(), (target != BLANK).sum()])


class Confusion(MulticlassConfusionMatrix):
    """Accuracy, macro F1 and optionally mean IoU, from one matrix of true rows by predicted columns."""

    def __init__(self, num_classes: int, iou: bool = False) -> None:
        super().__init__(num_classes, ignore_index=BLANK, validate_args=False)
        self.iou = iou

    def update(self, logits: Tensor, target: Tensor) -> None:
        super().update(logits.max(1).indices, target)

    def compute(self) -> dict[str, Any]:  # type: ignore[override]
        matrix = self.confmat.cpu().clone()
        scores = class_scores(matrix)
        # A class that is neither present nor predicted has no score, and is left out of the means.
        results = {"acc": matrix.trace().item() / max(matrix.sum().item(), 1), "f1": scores["f1"].nanmean()}
        return results | {"confusion": matrix} | ({"miou": scores["iou"].nanmean()} if self.iou else {})


def class_scores(matrix: Tensor) -> dict[str, Tensor]:
    """Scores for each class of a confusion matrix; NaN where one is undefined."""
    matrix = matrix.double()
    hits, true, predicted = matrix.diagonal(), matrix.sum(1), matrix.sum(0)
    return {
        "precision": hits / predicted,
        "recall": hits / true,
        "f1": 2 * hits / (true + predicted),
        "iou": hits / (true + predicted - hits),
        "count": true,
    }


class Tally(nn.Module):
    """The losses and scores of one split."""

    def __init__(self, loss_names: Sequence[str], scores: dict[str, Metric]) -> None:
        super().__init__()
        self.losses = Ratios(loss_names)
        self.scores = nn.ModuleDict(scores)

    def named_metrics(self) -> list[tuple[str, Any]]:
        return [("loss", self.losses), *self.scores.items()]

    def update(self, output: dict[str, Any]) -> None:
        self.losses.update([output[name].detach() for name in self.losses.names], output["weight"])
        for score in self.scores.values():
            score.update(output["logits"], output["target"])  # type: ignore[operator]

    def absorb(self, other: "Tally") -> None:
        for (_, mine), (_, theirs) in zip(self.named_metrics(), other.named_metrics(), strict=True):
            mine.merge_state(theirs)

    def take(self) -> dict[str, Any]:
        """The results over all processes, which must call this together. The tally starts afresh."""
        results: dict[str, Any] = {}
        for name, metric in self.named_metrics():
            metric._update_count += 1  # a merged or restored state is not an empty one: do not warn
            value = metric.compute()
            results |= value if isinstance(value, dict) else {name: value}
        self.reset()
        return results

    def reset(self) -> None:
        for _, metric in self.named_metrics():
            metric.reset()

    def state(self) -> list[dict[str, Any]]:
        def to_cpu(value: Any) -> Any:
            return value.cpu().clone() if isinstance(value, Tensor) else [item.cpu() for item in value]

        states = [metric.metric_state for _, metric in self.named_metrics()]
        return [{name: to_cpu(value) for name, value in state.items()} for state in states]

    def add_state(self, states: list[dict[str, Any]]) -> None:
        for (_, metric), state in zip(self.named_metrics(), states, strict=True):
            metric.merge_state(state)

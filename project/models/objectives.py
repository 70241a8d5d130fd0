"""A kind of target: the width of the net's output, the loss, the metrics, and how predictions are written."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from project.models.metrics import Accuracy, Confusion
from project.optim.losses import ClassWeights, resolve_class_weights, safe_mean, summed_cross_entropy
from project.spec import DataSpec

Row = dict[str, Any]  # one line of a predictions file


class Objective:
    monitor: str  # what the best checkpoint is best at
    width: int

    def loss(self, logits: Tensor, target: Tensor) -> dict[str, Tensor]:
        """The mean `loss`, and the `weight` of what it is the mean of."""
        raise NotImplementedError

    def metrics(self, training: bool) -> dict[str, Metric]:
        raise NotImplementedError

    def rows(self, logits: Tensor, top_k: int) -> list[Row]:
        """A line for each sample."""
        raise NotImplementedError


class Classes(Objective):
    """One class for each sample, step or pixel."""

    monitor = "val/acc"

    def __init__(self, data: DataSpec, weights: ClassWeights = None, label_smoothing: float = 0.0) -> None:
        self.names, self.width = data.classes, len(data.classes)
        self._weights, self.label_smoothing = resolve_class_weights(weights, data), label_smoothing

    def weights_for(self, target: Tensor) -> Tensor | None:
        if self._weights is not None and self._weights.device != target.device:
            with torch.inference_mode(False):  # training may follow a validation
                self._weights = self._weights.to(target.device)
        return self._weights

    def loss(self, logits: Tensor, target: Tensor) -> dict[str, Tensor]:
        total, weight = summed_cross_entropy(logits, target, self.weights_for(target), self.label_smoothing)
        return {"loss": safe_mean(total, weight), "weight": weight}

    def metrics(self, training: bool) -> dict[str, Metric]:
        if training:
            return {"acc": Accuracy()}
        return {"confusion": Confusion(self.width), "top5": Accuracy("acc_top5", top_k=5)}

    def rows(self, logits: Tensor, top_k: int) -> list[Row]:
        best = logits.float().softmax(1).topk(min(top_k, logits.shape[1]))
        rows = []
        for confidences, labels in zip(best.values.tolist(), best.indices.tolist(), strict=True):
            row: Row = {}
            for place, (label, confidence) in enumerate(zip(labels, confidences, strict=True), start=1):
                suffix = f"_{place}" if place > 1 else ""
                row |= {f"label{suffix}": self.names[label], f"confidence{suffix}": confidence}
            rows.append(row)
        return rows

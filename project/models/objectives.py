"""A kind of target: the width of the net's output, the loss, the metrics, and how predictions are written."""

import math

from torch import Tensor, nn
from torchmetrics import Metric

from project.core.errors import UserError
from project.models.confidence import CalibrationError, TwoClassAuroc
from project.models.metrics import Accuracy, Confusion
from project.models.steps import Row
from project.optim.losses import (
    ClassWeights,
    apply_loss,
    beside,
    resolve_class_weights,
    safe_mean,
    summed_cross_entropy,
)
from project.spec import BLANK, DataSpec


class Objective:
    """What outputs and targets mean. A task that defines `metrics` and `rows` itself needs none."""

    monitor = "val/loss"  # what the best checkpoint is best at
    width: int  # of the net's output
    can_pool = True  # several models' outputs for a sample have a mean

    def loss(self, logits: Tensor, target: Tensor) -> dict[str, Tensor]:
        """The mean `loss`, and the `weight` of what it is the mean of."""
        raise NotImplementedError

    def metrics(self, training: bool) -> dict[str, Metric]:
        return {}

    def rows(self, logits: Tensor, top_k: int) -> list[Row]:
        """A line for each sample."""
        raise UserError(
            "This task does not say what to write for a sample. Define `rows(self, output, batch)` on it, "
            'which returns each sample\'s lines: [[{"score": 0.9}], ...].'
        )

    def beside_truth(self, row: Row, target: Tensor) -> Row:
        """A sample's line in an evaluation."""
        return {"label": self.describe(target), "prediction": row.pop("label", "")} | row

    def output_layer(self) -> nn.Module:
        """What follows the net's last linear layer. A task has it as `to_units`."""
        return nn.Identity()

    def pool(self, logits: Tensor) -> Tensor:
        """From the (N, K) outputs for several views of a sample to its own (K)."""
        return logits.mean(0)

    def describe(self, target: Tensor) -> str:
        return str(target.tolist())

    def verdict(self, logits: Tensor) -> str:
        """One sample's prediction, in a few words."""
        return str(logits.tolist())

    def mistakes(self, logits: Tensor, target: Tensor) -> Tensor:
        """How badly each sample is missed; 0 where it is right."""
        return logits.new_zeros(len(logits))


class NoLabels(Objective):
    """Only the task knows what its outputs mean."""

    width, can_pool = 0, False


class Classes(Objective):
    """One class for each sample, step or pixel."""

    monitor = "val/acc"

    def __init__(
        self,
        data: DataSpec,
        weights: ClassWeights = None,
        label_smoothing: float = 0.0,
        loss: nn.Module | None = None,
    ) -> None:
        self.names, self.width, self.own_loss = data.classes, len(data.classes), loss
        self._weights, self.label_smoothing = resolve_class_weights(weights, data), label_smoothing

    def weights_for(self, target: Tensor) -> Tensor | None:
        self._weights = beside(self._weights, target)
        return self._weights

    def loss(self, logits: Tensor, target: Tensor) -> dict[str, Tensor]:
        if self.own_loss is None:
            total, weight = summed_cross_entropy(
                logits, target, self.weights_for(target), self.label_smoothing
            )
            return {"loss": safe_mean(total, weight), "weight": weight}
        # Mixup's shares. A loss need not take those, so it is asked for both classes.
        if target.is_floating_point():
            shares, labels = target.topk(2)
            share, first = shares[:, 0].min(), labels[:, 0]
            second = labels[:, 1].where(shares[:, 1] > 0, first)
            one, other = (apply_loss(self.own_loss, logits, label) for label in (first, second))
            return one | {"loss": share * one["loss"] + (1 - share) * other["loss"]}
        if logits.ndim > 2:
            logits, target = logits.movedim(1, -1)[target != BLANK], target[target != BLANK]
        return apply_loss(self.own_loss, logits, target)

    def metrics(self, training: bool) -> dict[str, Metric]:
        if training:
            return {"acc": Accuracy()}
        scores = {"confusion": Confusion(self.width), "top5": Accuracy("acc_top5", top_k=5)}
        return {
            **scores,
            "ece": CalibrationError(),
            **({"auroc": TwoClassAuroc()} if self.width == 2 else {}),
        }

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

    def pool(self, logits: Tensor) -> Tensor:
        """The mean of the probabilities."""
        return logits.log_softmax(1).logsumexp(0) - math.log(len(logits))

    def describe(self, target: Tensor) -> str:
        return self.names[int(target)]

    def verdict(self, logits: Tensor) -> str:
        return f"{logits.softmax(0).max():.0%} {self.describe(logits.argmax())}"

    def mistakes(self, logits: Tensor, target: Tensor) -> Tensor:
        confidence, predicted = logits.softmax(1).max(1)
        return confidence * (predicted != target)


def unused(name: str, row: Row) -> str:
    """A name for one more column. A tag or a column of numbers may have taken it."""
    return unused(f"{name}_", row) if name in row else name


def headings(names: list[str], taken: set[str]) -> list[str]:
    """The names as columns of a predictions file. One that the file needs itself gets an underscore."""
    taken = taken | {"path", "error"}
    marks = "_" * (1 + max(len(name) - len(name.rstrip("_")) for name in names))
    return [name + marks if name in taken else name for name in names]

"""Measurements to estimate. The net learns them standardised, and all that it shows is in their own units."""

import torch
from torch import Tensor, nn
from torchmetrics import Metric

from project.core.errors import require
from project.core.text import describe_values
from project.models.metrics import Pairs, Ratios
from project.models.objectives import Objective, headings, unused
from project.models.steps import Row
from project.nets.normalize import Units
from project.optim.losses import apply_loss
from project.spec import DataSpec


class Numbers(Objective):
    """Outputs and targets are (B, K). The loss, by default the squared error, sees both standardised."""

    monitor = "val/mae"

    def __init__(self, data: DataSpec, loss: nn.Module | None = None) -> None:
        self.names, self.width = data.classes, len(data.classes)
        self.units = Units(data.label_mean or [0.0] * self.width, data.label_std or [1.0] * self.width)
        self.standard_loss = nn.MSELoss() if loss is None else loss

    def output_layer(self) -> nn.Module:
        return self.units

    def loss(self, logits: Tensor, target: Tensor) -> dict[str, Tensor]:
        require(target.element_size() > 2, "This trainer.precision would round the labels. Set bf16-mixed.")
        return apply_loss(self.standard_loss, self.units.undo(logits), self.units.undo(target))

    def metrics(self, training: bool) -> dict[str, Metric]:
        return {"mae": MeanError()} if training else {"errors": Errors(self.width)}

    def rows(self, logits: Tensor, top_k: int) -> list[Row]:
        columns = headings(self.names, set())
        return [dict(zip(columns, values, strict=True)) for values in logits.tolist()]

    def beside_truth(self, row: Row, target: Tensor) -> Row:
        cells = dict(zip(row, target.tolist(), strict=True))
        for name, value in row.items():
            cells[unused(f"{name}_prediction", cells)] = value
        return cells

    def describe(self, target: Tensor) -> str:
        return describe_values(self.names, target.cpu().numpy(), digits=4)

    def verdict(self, logits: Tensor) -> str:
        return self.describe(logits)

    def mistakes(self, logits: Tensor, target: Tensor) -> Tensor:
        return (self.units.undo(logits) - self.units.undo(target)).abs().sum(1)


class MeanError(Ratios):
    higher_is_better = False

    def __init__(self) -> None:
        super().__init__(["mae"])

    def update(self, outputs: Tensor, target: Tensor) -> None:  # type: ignore[override]
        super().update([(outputs - target).abs().mean()], len(target))


class Errors(Pairs):
    """The mean absolute error, the root of the mean squared error, and R²: each the mean over the columns."""

    names = ("mae", "rmse", "r2")

    def compute(self) -> dict[str, object]:
        said, true = (values.double() for values in self.pairs())
        squared, variance = (said - true).square().mean(0), (true - true.mean(0)).square().mean(0)
        each = {
            "mae": (said - true).abs().mean(0),
            "rmse": squared.sqrt(),
            "r2": (1 - squared / variance).where(variance > 0, torch.nan),
        }
        counts = {"count": torch.full([self.width], len(true))}
        means = {name: values.nanmean() for name, values in each.items()}
        return {**means, "class_scores": each | counts, "pairs": torch.stack([said, true])}

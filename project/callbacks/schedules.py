"""The usual learning-rate regimes."""

import logging
import math
from typing import Any, Literal

import pytorch_lightning as pl

from project.callbacks.monitor import (
    Mode,
    direction,
    metric_value,
    newest_metrics,
    validated_in_training,
    validation_loss,
)
from project.callbacks.schedule import Schedule
from project.core import ranks
from project.core.errors import SharedError, UserError, require, require_range
from project.core.progress import Progress, steps_per_epoch
from project.core.protocols import datamodule_of, is_indexed

log = logging.getLogger(__name__)


class Cosine(Schedule):
    """Half a cosine, from the optimizer's rate at the end of the warm-up to `floor` at the end of the run."""

    def __init__(self, floor: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_range("schedule.floor", floor, 0)
        self.floor = floor

    def rate(self, base: float, at: Progress) -> float:
        return self.floor + (base - self.floor) * (1 + math.cos(math.pi * at.fraction_after_warmup)) / 2


class Polynomial(Schedule):
    """Falls to `floor` as the remaining share of the run to the given `power`. Power 1 is a straight line."""

    def __init__(self, power: float = 1.0, floor: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_range("schedule.power", power, 0)
        require_range("schedule.floor", floor, 0)
        self.power, self.floor = power, floor

    def rate(self, base: float, at: Progress) -> float:
        return self.floor + (base - self.floor) * (1 - at.fraction_after_warmup) ** self.power


class StepDecay(Schedule):
    """Multiplies the rate by `factor` at regular intervals or at milestones.

    Args:
        factor: What the rate is multiplied by.
        every_n_epochs: The interval.
        milestones: Numbers of epochs after which the rate falls; or, below 1, shares of the run.
    """

    def __init__(
        self,
        factor: float = 0.5,
        every_n_epochs: int | None = None,
        milestones: list[float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_range("schedule.factor", factor, 0, 1)
        require_range("schedule.every_n_epochs", every_n_epochs, 1)
        require(
            bool(every_n_epochs) != bool(milestones),
            "StepDecay needs every_n_epochs or milestones, not both.",
        )
        self.factor, self.every_n_epochs, self.milestones = factor, every_n_epochs, milestones or []
        require(
            all(0 < mark < 1 for mark in self.milestones)
            or all(m >= 1 and m % 1 == 0 for m in self.milestones),
            f"schedule.milestones must all be whole epochs, or all be shares between 0 and 1: {milestones}.",
        )

    def rate(self, base: float, at: Progress) -> float:
        if self.every_n_epochs:
            return base * self.factor ** (at.epoch // self.every_n_epochs)
        passed = sum((at.fraction if mark < 1 else at.epoch) >= mark for mark in self.milestones)
        return base * self.factor**passed


class Regimes(Schedule):
    """A table of rates and weight decays by epoch.

    Args:
        rows: Rows of [first epoch, last epoch, rate, weight decay]. Epochs count from 1, and both ends are
            included. The last row may end in `open`.
        reset_optimizer: Forget momentum and the optimizer's other state on entering a row.
    """

    def __init__(
        self, rows: list[list[float | Literal["open"] | None]], reset_optimizer: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.rows = _checked_rows(rows)
        self.reset_optimizer = reset_optimizer
        self.entered: float | None = None  # the first epoch of the row that the last step was in

    def _row(self, epochs_done: int) -> list[float]:
        for row in self.rows:
            if epochs_done < row[1]:
                return row
        raise SharedError(
            f"schedule.rows end at epoch {row[1]:g}, before the run does. End the last row in `open`."
        )

    def rate(self, base: float, at: Progress) -> float:
        return self._row(at.epoch)[2] * self.batch_scale

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        per_epoch = steps_per_epoch(trainer) * len(trainer.optimizers)
        by_steps = math.ceil(trainer.max_steps / per_epoch) if per_epoch else 0
        if limits := [epochs for epochs in (trainer.max_epochs or 0, by_steps) if epochs > 0]:
            self._row(min(limits) - 1)  # refuse now, not hours from now
        log.info(f"Regimes sets rate and weight decay: the optimizer's own (lr {self.base:g}) are not used.")

    def on_train_batch_start(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, batch: object, batch_idx: int
    ) -> None:
        super().on_train_batch_start(trainer, pl_module, batch, batch_idx)
        first, _, _, decay = self._row(trainer.current_epoch)
        for optimizer in trainer.optimizers:
            if self.reset_optimizer and self.entered not in (None, first):
                optimizer.state.clear()
            for group in optimizer.param_groups:
                if group.get("decays", True):
                    group["weight_decay"] = decay
        self.entered = first

    def state_dict(self) -> dict[str, Any]:
        return {"entered": self.entered}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.entered = state_dict["entered"]


def _checked_rows(rows: list[list[Any]]) -> list[list[float]]:
    require(rows, "schedule.rows is empty.")
    checked, next_epoch = [], 1.0
    for number, written in enumerate(rows, start=1):
        where = f"schedule.rows, row {number}"
        row = [
            math.inf if place == 1 and value in (None, "open") else value
            for place, value in enumerate(written)
        ]
        if len(row) != 4 or not all(isinstance(value, int | float) and value >= 0 for value in row):
            raise UserError(
                f"{where}: expected [first epoch, last epoch, rate, weight decay], not {written}."
            )
        first, last = row[:2]
        require(first <= next_epoch, f"{where} leaves a gap: it must start at epoch {next_epoch:g}.")
        require(first >= next_epoch, f"{where} overlaps the row before it, or starts before epoch 1.")
        require(
            last == math.inf or (last >= first and last % 1 == 0), f"{where} must end at a later whole epoch."
        )
        checked.append(row)
        next_epoch = last + 1
    return checked


class Plateau(Schedule):
    """Cuts the rate when validation stops improving.

    Args:
        monitor: The metric to watch.
        mode: Whether less or more is better. `auto` asks the metric.
        patience: Validations in a row without a strict improvement that bring a cut.
        factor: What the rate is multiplied by.
        floor: The least rate.
        stop_patience: Validations in a row without a strict improvement that end the run.
    """

    def __init__(
        self,
        monitor: str = "val/loss",
        mode: Mode = "auto",
        patience: int = 3,
        factor: float = 0.1,
        floor: float = 0.0,
        stop_patience: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_range("schedule.patience", patience, 1)
        require_range("schedule.factor", factor, 0, 1)
        require_range("schedule.floor", floor, 0)
        require_range("schedule.stop_patience", stop_patience, 1)
        self.monitor, self.mode = monitor, mode
        self.patience, self.factor, self.floor, self.stop_patience = patience, factor, floor, stop_patience
        self.best, self.sign, self.stale, self.cuts = -math.inf, 0, 0, 0

    def rate(self, base: float, at: Progress) -> float:
        return max(base * self.factor**self.cuts, min(self.floor, base))

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        data = datamodule_of(trainer)
        if not (trainer.enable_validation and ranks.anyone(not is_indexed(data) or data.count("val"))):
            raise SharedError("Plateau needs validation, and this run has none. Choose another schedule.")

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if not validated_in_training(trainer):
            return
        # The default stands for the validation loss, whatever the module calls it.
        loss = validation_loss(newest_metrics(trainer)) if self.monitor == "val/loss" else None
        value = metric_value(trainer, loss or self.monitor, "schedule.monitor")
        if (sign := direction(trainer, self.monitor, self.mode, "schedule")) != self.sign:
            self.best, self.sign = -math.inf, sign
        if (score := sign * value) > self.best:
            self.best, self.stale = score, 0
            return
        self.stale += 1
        self.cuts += self.stale % self.patience == 0
        if self.stop_patience and self.stale >= self.stop_patience:
            log.info(f"Stopping: {self.monitor} has not improved in {self.stale} validations.")
            trainer.should_stop = True

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("monitor", "best", "sign", "stale", "cuts")}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.cuts = state_dict["cuts"]
        if state_dict["monitor"] == self.monitor:
            self.best, self.stale = state_dict["best"], state_dict["stale"]
            # Format 1 holds no sign. Its best is the sign times a score that is hardly ever negative.
            self.sign = state_dict.get("sign", int(math.copysign(1, self.best)))

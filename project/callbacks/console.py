import logging
import time
from typing import Any

import pytorch_lightning as pl
from torch.nn.parameter import is_lazy

from project.callbacks.bars import make_bar
from project.callbacks.monitor import newest_metrics, validated_in_training, words
from project.core.progress import Progress, global_batch_size
from project.core.protocols import Described, Scored, datamodule_of, exact
from project.core.text import format_duration

log = logging.getLogger(__name__)
MAX_VALUES = 10  # in a line
QUIET_SECONDS = 60  # an epoch may never end, so a line is written at least this often


class Console(pl.Callback):
    """Says what is about to be trained, then writes a line an epoch. A terminal gets a progress bar too."""

    def __init__(self, bar: bool = True) -> None:
        self.show_bar = bar
        self.bar = make_bar(show=False)
        self.seconds = 0.0  # spent before this process took the run up
        self._started = self._last_line = time.monotonic()
        self._validated = False
        self._first_step: int | None = None

    def elapsed(self) -> float:
        return self.seconds + time.monotonic() - self._started

    def on_fit_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        self._started = time.monotonic()
        weights = [weight for weight in model.parameters() if not is_lazy(weight)]
        trainable = sum(weight.numel() for weight in weights if weight.requires_grad)
        total = sum(weight.numel() for weight in weights)
        lines: dict[str, str] = {}
        for part in (datamodule_of(trainer), model):
            lines |= part.start_lines() if isinstance(part, Described) else {}
        lines["Model"] = f"{type(model).__name__}, {trainable:,} trainable parameters of {total:,}"
        lines["Device"] = f"{trainer.world_size} × {model.device.type}, precision {trainer.precision}"
        for title, text in lines.items():
            log.info(f"{title:<12}{text}")

    def on_train_batch_start(
        self, trainer: pl.Trainer, model: pl.LightningModule, batch: object, batch_idx: int
    ) -> None:
        if self._first_step is not None:
            return
        at, size = Progress.of(trainer, batch_idx), global_batch_size(trainer, batch)
        self._first_step, self._total = at.step, at.total_steps
        self._training_since = self._last_line = time.monotonic()
        each = size // (trainer.world_size * trainer.accumulate_grad_batches)
        log.info(f"Batch       {each} per process, {size} global")
        per_epoch = f"{at.steps_per_epoch:,} per epoch" if at.steps_per_epoch else "the data has no length"
        log.info(f"Steps       {per_epoch}" + (f", {at.total_steps:,} in all" if at.total_steps else ""))
        if at.step and trainer.optimizers and trainer.optimizers[0].param_groups:
            before = f" (last logged: {rate:.3g})" if (rate := newest_metrics(trainer).get("lr")) else ""
            now = trainer.optimizers[0].param_groups[0]["lr"]
            log.info(f"Continuing after step {at.step:,}. The learning rate is now {now:.3g}{before}.")
        self.bar = make_bar(self.show_bar and trainer.is_global_zero and not trainer.progress_bar_callback)
        self._task = self.bar.add_task(_epoch(trainer), total=at.total_steps, completed=at.step, details="")
        if not self.bar.disable:
            self.bar.start()

    def on_step_settled(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        at = exact(trainer).position
        overdue = time.monotonic() - self._last_line > QUIET_SECONDS
        if self._validated or at.batch == 0 or at.finished or (overdue and self.bar.disable):
            self._write_line(trainer, model)
        self._validated = False
        if not self.bar.disable:
            self.bar.update(self._task, completed=at.step, description=_epoch(trainer))
            if at.step % trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
                self.bar.update(self._task, details=_format(self._shown(trainer, model), 3))

    def on_validation_batch_start(
        self, trainer: pl.Trainer, model: object, batch: object, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if not self.bar.disable:
            total = trainer.num_val_batches[dataloader_idx]
            self.bar.update(self._task, description=f"validating {batch_idx + 1}/{total}")

    def on_validation_end(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        self._validated = validated_in_training(trainer)

    def on_train_end(self, *args: object) -> None:
        if not self.bar.disable:
            self.bar.stop()

    on_exception = on_train_end  # type: ignore[assignment]

    def _shown(self, trainer: pl.Trainer, model: pl.LightningModule) -> dict[str, float]:
        """The newest values. At an epoch's end they are its means, where there are any."""
        newest, ends_epoch = newest_metrics(trainer), exact(trainer).position.batch == 0
        names = [
            name
            for name in newest
            if name.removesuffix("_step").removesuffix("_epoch") not in newest.keys() - {name}
        ]
        if isinstance(model, Scored):  # it has too many for a line
            names = ["lr", "train/loss", "train/acc", "val/loss", "val/acc", getattr(model, "monitor", "")]
        return {
            name: newest.get(f"{name}_epoch", newest[name]) if ends_epoch else newest[name]
            for name in sorted(names, key=lambda name: "val" in words(name))
            if name in newest and (self._validated or "val" not in words(name))
        }

    def _write_line(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        at, self._last_line = exact(trainer).position, time.monotonic()
        line = f"{_epoch(trainer, at.epochs_begun)}  step {at.step}  {_format(self._shown(trainer, model))}"
        if self._first_step is not None and self._total and not at.finished:
            pace = (self._last_line - self._training_since) / max(at.step - self._first_step, 1)
            line += f"  {format_duration(pace * (self._total - at.step))} left"
        log.info(line)

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.elapsed()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seconds = state_dict["seconds"]


def _epoch(trainer: pl.Trainer, number: int | None = None) -> str:
    limit = f"/{trainer.max_epochs}" if (trainer.max_epochs or 0) > 0 else ""
    return f"epoch {number or trainer.current_epoch + 1:>{max(len(limit) - 1, 1)}}{limit}"


def _format(values: dict[str, float], limit: int = MAX_VALUES) -> str:
    def number(name: str, value: float) -> str:
        return f"{value:.2e}" if "lr" in words(name) or 0 < abs(value) < 1e-3 else f"{value:.4f}"

    return "  ".join(f"{name} {number(name, value)}" for name, value in list(values.items())[:limit])

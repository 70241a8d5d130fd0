import logging
import time
from typing import Any

import pytorch_lightning as pl

from project.callbacks.bars import make_bar
from project.callbacks.monitor import validated_in_training
from project.core.errors import some
from project.core.progress import Progress, global_batch_size
from project.core.text import format_duration

log = logging.getLogger(__name__)


class Console(pl.Callback):
    """Says what is about to be trained, then writes a line an epoch. A terminal gets a progress bar too."""

    def __init__(self, bar: bool = True) -> None:
        self.show_bar = bar
        self.bar = make_bar(show=False)
        self.seconds = 0.0  # spent before this process took the run up
        self._started = time.monotonic()
        self._validated = False
        self._first_step: int | None = None

    def elapsed(self) -> float:
        return self.seconds + time.monotonic() - self._started

    def on_fit_start(self, trainer: Any, model: Any) -> None:
        self._started = time.monotonic()
        index, classes = trainer.datamodule.index, model.data_spec.classes
        counts = [
            f"{len(rows):,} {split}" for split in ("train", "val", "test") if len(rows := index.rows(split))
        ]
        trainable = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
        total = sum(weight.numel() for weight in model.parameters())
        size = f", input {'×'.join(map(str, model.input_spec.size))}" if model.input_spec.size else ""
        log.info(f"Samples     {', '.join(counts)}")
        log.info(f"Classes     {len(classes)}: {some(classes, 12)}")
        log.info(f"Model       {type(model).__name__}, {trainable:,} trainable parameters of {total:,}{size}")
        log.info(f"Device      {trainer.world_size} × {model.device.type}, precision {trainer.precision}")
        log.info(
            f"Batch       {trainer.datamodule.batch_size} per process, {global_batch_size(trainer)} global"
        )

    def on_train_batch_start(self, trainer: pl.Trainer, model: Any, batch: Any, batch_idx: int) -> None:
        if self._first_step is not None:
            return
        at = Progress.of(trainer, batch_idx)
        self._first_step, self._total, self._training_since = at.step, at.total_steps, time.monotonic()
        length = f"{at.total_steps:,} in all" if at.total_steps else "until the time is up"
        log.info(f"Steps       {at.steps_per_epoch:,} per epoch, {length}")
        if at.step:
            before = f" (last logged: {model.latest['lr']:.3g})" if "lr" in model.latest else ""
            rate = trainer.optimizers[0].param_groups[0]["lr"]
            log.info(f"Continuing after step {at.step:,}. The learning rate is now {rate:.3g}{before}.")
        self.bar = make_bar(self.show_bar and trainer.is_global_zero)
        self._task = self.bar.add_task(
            self._epoch(trainer), total=at.total_steps, completed=at.step, details=""
        )
        if not self.bar.disable:
            self.bar.start()

    def on_step_settled(self, trainer: Any, model: Any) -> None:
        if self._validated or trainer.position.batch == 0 or trainer.position.finished:
            self._write_line(trainer, model.latest)
        self._validated = False
        if not self.bar.disable:
            details = _format(model.latest, {"train/loss": "loss", "train/acc": "acc", "lr": "lr"})
            self.bar.update(
                self._task, completed=trainer.global_step, description=self._epoch(trainer), details=details
            )

    def on_validation_batch_start(
        self, trainer: pl.Trainer, model: Any, batch: Any, batch_idx: int, *_: Any
    ) -> None:
        if not self.bar.disable:
            self.bar.update(
                self._task, description=f"validating {batch_idx + 1}/{sum(trainer.num_val_batches)}"
            )

    def on_validation_end(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        self._validated = validated_in_training(trainer)

    def on_train_end(self, *args: Any) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def on_exception(self, *args: Any) -> None:
        self.on_train_end()

    def _epoch(self, trainer: pl.Trainer, number: int | None = None) -> str:
        limit = f"/{trainer.max_epochs}" if (trainer.max_epochs or 0) > 0 else ""
        return f"epoch {number or trainer.current_epoch + 1:>{max(len(limit) - 1, 1)}}{limit}"

    def _write_line(self, trainer: Any, latest: dict[str, float]) -> None:
        at = trainer.position
        whole = "_epoch" if at.batch == 0 else ""
        names = {"lr": "lr", f"train/loss{whole}": "train/loss", f"train/acc{whole}": "train/acc"}
        if self._validated:
            names |= {name: name for name in ("val/loss", "val/acc", trainer.lightning_module.monitor)}
        line = f"{self._epoch(trainer, at.epochs_begun)}  step {at.step}  {_format(latest, names)}"
        if self._first_step is not None and self._total and not at.finished:
            pace = (time.monotonic() - self._training_since) / (at.step - self._first_step)
            line += f"  {format_duration(pace * (self._total - at.step))} left"
        log.info(line)

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.elapsed()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seconds = state_dict["seconds"]


def _format(values: dict[str, float], names: dict[str, str]) -> str:
    return "  ".join(
        f"{shown} {values[name]:{'.2e' if name == 'lr' else '.4f'}}"
        for name, shown in names.items()
        if name in values
    )

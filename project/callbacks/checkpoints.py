import logging
import math
import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import Checkpoint, WeightAveraging

from project.callbacks.history import History
from project.callbacks.monitor import (
    Mode,
    direction,
    metric_value,
    newest_metrics,
    validated_in_training,
    validation_loss,
)
from project.callbacks.tensorboard import TensorBoard
from project.core import ranks, signals
from project.core.checkpoint import CUT_SHORT, periodic_checkpoints, periodic_name, write_checkpoint
from project.core.errors import SharedError, require_range
from project.core.progress import step_taken
from project.core.protocols import Scored, callbacks_of, exact

log = logging.getLogger(__name__)


class Checkpoints(Checkpoint):
    """Keeps `last.ckpt`, `best.ckpt` and periodic checkpoints. Each of them continues the run exactly.

    Args:
        every_n_epochs: Save after this many epochs. Not used when `every_n_steps` is set.
        every_n_steps: Save after this many optimizer steps.
        keep: How many of the periodic checkpoints are kept, the newest first. `null` or -1 keeps all.
        monitor: The metric that picks the best. Unset, it is the model's `monitor`, or else the validation
            loss that it logs. Ties go to the lower loss.
        mode: Whether less or more is better. `auto` asks the metric.
        keep_best: Write `best.ckpt`. Without it, the best score is still noted.
        min_seconds: Skip a periodic checkpoint that would come this soon after the start or the last save.
    """

    def __init__(
        self,
        every_n_epochs: int | None = 1,
        every_n_steps: int | None = None,
        keep: int | None = 2,
        monitor: str | None = None,
        mode: Mode = "auto",
        keep_best: bool = True,
        min_seconds: float = 0.0,
    ) -> None:
        require_range("checkpoint.min_seconds", min_seconds, 0)
        require_range("checkpoint.every_n_epochs", every_n_epochs, 0)
        require_range("checkpoint.every_n_steps", every_n_steps, 0)
        require_range("checkpoint.keep", keep, -1)
        self.every_n_epochs, self.every_n_steps = every_n_epochs, every_n_steps
        self.keep = None if keep == -1 else keep
        self.monitor, self.mode = monitor or "", mode
        self.keep_best, self.min_seconds = keep_best, min_seconds
        self.best: dict[str, Any] = {}  # the best validation's monitor, value, rank, step and epoch
        self._improved = self._is_cut_short = False
        self._saved_at: tuple[int, bool] | None = None

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        exact(trainer)
        self._interruptible = isinstance(pl_module, Scored)
        self.folder = Path(trainer.default_root_dir) / "checkpoints"
        if isinstance(own := getattr(pl_module, "monitor", None), str):
            self.monitor = self.monitor or own

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._next_save = time.monotonic() + self.min_seconds
        has_best = ranks.anyone(trainer.is_global_zero and (self.folder / "best.ckpt").exists())
        if (self.keep_best and not has_best) or self.monitor not in ("", self.best.get("monitor")):
            self.best = {}

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if not validated_in_training(trainer):
            return
        loss = ranks.gather(validation_loss(newest_metrics(trainer)))[0]
        if loss and not self.monitor:
            self.monitor = loss
            log.info(f"best.ckpt follows {loss}. checkpoint.monitor names another metric.")
        if not self.monitor:  # nothing tells which is best
            return
        try:
            value = metric_value(trainer, self.monitor, "checkpoint.monitor")
            sign = direction(trainer, self.monitor, self.mode, "checkpoint")
        except SharedError:  # a misspelt name shows only now, and must not cost the training so far
            self._save(trainer, periodic=False)
            raise
        rank = [sign * value, -metric_value(trainer, loss, "checkpoint") if loss else 0.0]
        # From the value, since the direction may have been another when the best was found.
        has_best = self.best.get("monitor") == self.monitor
        to_beat = [sign * self.best["value"], self.best["rank"][1]] if has_best else None
        if not math.isnan(value) and (to_beat is None or rank > to_beat):
            place = {"step": step_taken(trainer), "epoch": trainer.current_epoch + 1}
            self.best = {"monitor": self.monitor, "value": value, "rank": rank, **place}
            self._improved = self.keep_best

    def on_step_settled(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        at = exact(trainer).position
        if self.every_n_steps:
            periodic = at.step % self.every_n_steps == 0
        else:
            periodic = bool(self.every_n_epochs and at.batch == 0 and at.epoch % self.every_n_epochs == 0)
        if periodic and self.min_seconds:
            periodic = ranks.anyone(time.monotonic() >= self._next_save)
        if periodic or self._improved or at.finished:
            self._save(trainer, periodic)

    def on_epoch_cut_short(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """last.ckpt will hold the finished run. This one, from before the epoch's last hooks, extends it."""
        checkpoint, self._is_cut_short = exact(trainer).checkpoint_contents(), True
        if trainer.is_global_zero:
            write_checkpoint(checkpoint, self.folder / CUT_SHORT)

    def on_validation_batch_end(self, trainer: pl.Trainer, *args: object, **kwargs: object) -> None:
        # A scheduler may not wait for a long validation. It is done again after the resume. A plain module is
        # left to finish, since it may have collected outputs that no checkpoint holds.
        if self._interruptible and validated_in_training(trainer) and (number := signals.requested()):
            for callback in callbacks_of(trainer):
                if isinstance(callback, WeightAveraging):  # has swapped the averaged weights in
                    callback.on_validation_epoch_end(trainer, trainer.lightning_module)
            exact(trainer).stop(number)

    def on_stop_requested(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        at = exact(trainer).position
        if self._saved_at != (at.step, at.validation_due):
            self._save(trainer, periodic=False)

    def _save(self, trainer: pl.Trainer, periodic: bool) -> None:
        at = exact(trainer).position
        # Best goes first: any file that records a new best must find it on disk.
        names = ["best"] if self._improved else []
        names.append("last")
        if periodic and self.keep != 0:
            names.append(periodic_name(at.epochs_begun, at.step))
        self._improved, self._saved_at = False, (at.step, at.validation_due)
        self._next_save = time.monotonic() + self.min_seconds
        checkpoint = exact(trainer).checkpoint_contents()
        if trainer.is_global_zero:
            ours = [logger for logger in trainer.loggers if isinstance(logger, History | TensorBoard)]
            for logger in ours:  # the history must be on disk before a checkpoint that follows it
                logger.sync()
            write_checkpoint(checkpoint, *(self.folder / f"{name}.ckpt" for name in names))
            self._prune()
            for logger in ours:
                if periodic and isinstance(logger, History):
                    logger.draw_unless_recent()
        ranks.barrier()  # nobody may leave before the files are whole

    def _prune(self) -> None:
        if not self._is_cut_short:
            (self.folder / CUT_SHORT).unlink(missing_ok=True)
        if self.keep is not None:
            for path in periodic_checkpoints(self.folder)[self.keep :]:
                path.unlink(missing_ok=True)

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict["best"]

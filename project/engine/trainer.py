"""Lightning's Trainer, made to stop and continue exactly.

It touches Lightning's private parts; tests/core/test_trainer.py fails if they
move. Lightning works out where to resume from some twenty counters, and repeats or skips work in several
cases. Here a checkpoint states its `Position`, and the loops go there.
"""

import math
import time
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.loggers import Logger
from pytorch_lightning.loops import _FitLoop, _TrainingEpochLoop
from pytorch_lightning.profilers import PassThroughProfiler

from project.core import signals
from project.core.checkpoint import AtomicCheckpointIO
from project.core.errors import Stopped
from project.core.sync_batchnorm import keep_activations_in_sync


@dataclass
class Position:
    """A moment between two optimizer steps."""

    step: int = 0  # optimizer steps done
    epoch: int = 0  # whole epochs done
    batch: int = 0  # batches done in the epoch under way
    epoch_batches: int = 0  # batches in that epoch
    validation_due: bool = False
    finished: bool = False
    first_epoch_steps: int = 0  # optimizer steps in an epoch, at the batch size that the run began with

    @property
    def epochs_begun(self) -> int:
        return self.epoch + (self.batch > 0)


class Trainer(pl.Trainer):
    """Lightning's Trainer, with these differences.

    - It validates only between optimizer steps, and always after the last one. A whole number as
      `val_check_interval` counts optimizer steps, across the ends of epochs.
    - It calls `on_step_settled(trainer, module)` on callbacks once an optimizer step, its validation and
      the end of its epoch are all done. A checkpoint saved there continues exactly.
    - It defers stop signals to the `Checkpoints` callback, and writes checkpoints atomically.
    """

    fit_loop: "_ExactFitLoop"

    def __init__(self, **kwargs: Any) -> None:
        if isinstance(kwargs.get("val_check_interval"), int):
            kwargs["check_val_every_n_epoch"] = None
        kwargs["profiler"] = kwargs.get("profiler") or _NoProfiler()
        # Our samplers divide the data themselves; Lightning's would pad the evaluation.
        super().__init__(**{**kwargs, "use_distributed_sampler": False})
        self.position = Position()
        self.data_wait = 0.0  # seconds spent waiting for training batches
        epoch_loop = _ExactEpochLoop(self, self.min_steps, self.max_steps)
        self.fit_loop = _ExactFitLoop(self, self.min_epochs, self.max_epochs)
        self.fit_loop.epoch_loop = epoch_loop
        if self.strategy._checkpoint_io is None:
            self.strategy.checkpoint_io = AtomicCheckpointIO()
        keep_activations_in_sync(self)
        # Lightning's handlers stop in the middle of a step, and can leave other processes waiting.
        self._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]

    def fit(self, *args: Any, **kwargs: Any) -> None:
        with signals.deferred():
            super().fit(*args, **kwargs)

    def use_folder(self, folder: Path, loggers: list[Logger]) -> None:
        """Name the run's folder. It is made only once the trainer's settings have been accepted."""
        self._default_root_dir, self.loggers = str(folder), loggers

    def checkpoint_contents(self) -> dict[str, Any]:
        """What `save_checkpoint` would write. All processes must call this together."""
        return self._checkpoint_connector.dump_checkpoint(weights_only=False)

    def _settle(self) -> None:
        for callback in self.callbacks:  # type: ignore[attr-defined]
            if hook := getattr(callback, "on_step_settled", None):
                hook(self, self.lightning_module)
        if not self.position.finished and (number := signals.requested()):
            self.stop(number)

    def stop(self, signal_number: int) -> None:
        """Let callbacks save, then leave `fit`. All processes must call this together."""
        for callback in self.callbacks:  # type: ignore[attr-defined]
            if hook := getattr(callback, "on_stop_requested", None):
                hook(self, self.lightning_module)
        raise Stopped(signal_number)


def saved_position(checkpoint: dict[str, Any]) -> Position | None:
    """Where a checkpoint was saved, or None if another trainer wrote it."""
    state = checkpoint.get("loops", {}).get("fit_loop", {}).get("state_dict", {})
    return Position(**state["position"]) if "position" in state else None


class _NoProfiler(PassThroughProfiler):
    """Lightning's own starts a generator around each hook of each callback: a hundred in a step."""

    def profile(self, action_name: str) -> Any:
        return nullcontext()


class _ExactFitLoop(_FitLoop):
    trainer: Trainer
    epoch_loop: "_ExactEpochLoop"

    def on_save_checkpoint(self) -> dict[str, Any]:
        return {**super().on_save_checkpoint(), "position": asdict(self.trainer.position)}

    def load_state_dict(self, state_dict: dict[str, Any], prefix: str = "") -> None:
        position = Position(**{**state_dict["state_dict"]["position"], "finished": False})
        self.trainer.position = position
        self.epoch_progress.increment_by(position.epoch)
        self.epoch_loop.resume_at(position, state_dict["epoch_loop.batch_progress"]["total"]["completed"])

    @property
    def done(self) -> bool:
        return not self.trainer.position.validation_due and super().done

    def on_advance_end(self) -> None:
        super().on_advance_end()
        position = self.trainer.position
        if position.batch >= position.epoch_batches:  # else a limit on steps or time cut the epoch short
            position.epoch, position.batch = position.epoch + 1, 0
        position.finished = self.done
        self.trainer._settle()


class _ExactEpochLoop(_TrainingEpochLoop):
    trainer: Trainer
    _resuming = False
    _validation_deferred = False

    def resume_at(self, position: Position, total_batches: int) -> None:
        self.automatic_optimization.optim_progress.optimizer.step.total.increment_by(position.step)
        self.batch_progress.total.increment_by(total_batches)
        self._batches_that_stepped = position.step - position.validation_due
        self._resuming = True

    def on_run_start(self, data_fetcher: Any) -> None:
        position, batches = self.trainer.position, int(self.trainer.num_training_batches)
        if not position.first_epoch_steps:
            first = position.epoch_batches or batches
            position.first_epoch_steps = math.ceil(first / self.trainer.accumulate_grad_batches)
        if self._resuming:
            self._resuming = False
            # If the batch size has changed, go on from the same share of the epoch.
            position.batch = position.batch * batches // max(position.epoch_batches, 1)
            if position.batch < batches:
                position.batch -= position.batch % self.trainer.accumulate_grad_batches
            self._skip_batches(data_fetcher, position.batch)
            self.batch_progress.current.increment_by(position.batch)
            self.batch_progress.is_last_batch = position.batch == batches
            data_fetcher._start_profiler = self._on_before_fetch
            data_fetcher._stop_profiler = self._on_after_fetch
        else:
            super().on_run_start(data_fetcher)
        position.epoch_batches = batches

    def _skip_batches(self, data_fetcher: Any, count: int) -> None:
        sampler = getattr(self.trainer.train_dataloader, "sampler", None)
        if sampler is not None and hasattr(sampler, "first_batch"):
            sampler.first_batch = count
            iter(data_fetcher).fetched = count
        else:
            iter(data_fetcher)
            for _ in range(count):
                next(data_fetcher)

    @property
    def done(self) -> bool:
        if self.trainer.position.validation_due:
            return False
        within_step = self.batch_progress.current.ready > 0 and self._should_accumulate()
        return not within_step and super().done

    def advance(self, data_fetcher: Any) -> None:
        position = self.trainer.position
        if position.validation_due:  # the run was stopped in the middle of this validation
            return
        super().advance(data_fetcher)
        self._validation_deferred |= self._validation_is_due(data_fetcher)
        if not self._should_accumulate():
            position.step, position.batch = self.global_step, self.batch_progress.current.completed
            position.validation_due, self._validation_deferred = self._validation_deferred, False

    def _validation_is_due(self, data_fetcher: Any) -> bool:
        trainer = self.trainer
        last_epoch_ends = trainer.is_last_batch and trainer.current_epoch + 1 == trainer.max_epochs
        stops_early = trainer.should_stop and trainer.fit_loop._can_stop_early
        if last_epoch_ends or stops_early or self.global_step == self.max_steps:
            return trainer.enable_validation
        if isinstance(interval := trainer.val_check_interval, int):
            due = not self._should_accumulate() and self.global_step % interval == 0
            return due and trainer.enable_validation
        return super()._should_check_val_fx(data_fetcher)

    def _should_check_val_fx(self, data_fetcher: Any) -> bool:
        return self.trainer.position.validation_due

    def on_advance_end(self, data_fetcher: Any) -> None:
        super().on_advance_end(data_fetcher)
        self.trainer.position.validation_due = False
        if not self._should_accumulate() and not self.done:
            self.trainer._settle()

    def _broadcast_sigterm_tensor(self) -> None:
        """Skip Lightning's own check for SIGTERM, which waits for the GPU at every batch."""

    def _on_before_fetch(self) -> None:
        super()._on_before_fetch()
        self.trainer.data_wait -= time.perf_counter()

    def _on_after_fetch(self) -> None:
        self.trainer.data_wait += time.perf_counter()
        super()._on_after_fetch()

"""Lightning's loops, made to resume at a stated place.

Lightning works out where to resume from some twenty counters, and repeats or skips work in several cases.
Here a checkpoint states its `Position`, and the loops go there.
"""

import logging
import math
from dataclasses import asdict, replace
from itertools import product
from typing import Any, Self, cast

import pytorch_lightning as pl
from pytorch_lightning.callbacks import BaseFinetuning
from pytorch_lightning.loops import _EvaluationLoop, _FitLoop, _TrainingEpochLoop
from pytorch_lightning.loops.fetchers import _DataFetcher
from pytorch_lightning.loops.progress import _BatchProgress, _ProcessedTracker, _Progress

from project.core import PACKAGE, ranks, signals
from project.core.errors import Stopped, require
from project.core.one_lightning import our_name
from project.core.progress import Position, step_taken
from project.core.protocols import Checkpoint, callbacks_of
from project.engine.feed import Feed
from project.engine.logged import EpochSums, pool_means

log = logging.getLogger(__name__)
STEP_HOOKS = ["on_train_batch_start", "on_before_zero_grad", "on_before_backward"]
STEP_HOOKS += ["on_after_backward", "on_before_optimizer_step", "on_train_batch_end"]

EMPTY_HOOKS = (our_name(pl.Callback.__module__), our_name(pl.LightningModule.on_train_epoch_end.__module__))


def saved_position(checkpoint: Checkpoint) -> Position | None:
    """Where a checkpoint was saved, or None if it holds only weights."""
    is_whole = "optimizer_states" in checkpoint and "loops" in checkpoint
    return _position_in(checkpoint["loops"]["fit_loop"]) if is_whole else None


def _position_in(loop: dict[str, Any]) -> Position:
    if stated := loop["state_dict"].get("position"):
        return Position(**stated)
    # Lightning's own Trainer wrote this, and its counters must tell.
    epochs, batches = loop["epoch_progress"]["total"], loop["epoch_loop.batch_progress"]
    steps = loop["epoch_loop.automatic_optimization.optim_progress"]["optimizer"]["step"]["total"][
        "completed"
    ]
    step, batch = steps or batches["total"]["processed"], batches["current"]["processed"]
    if not batch or (batches["is_last_batch"] and epochs["processed"] == epochs["started"]):
        return Position(step, epochs["processed"])
    return Position(step, epochs["started"] - 1, batch, batch if batches["is_last_batch"] else 0)


class PoolingEvaluationLoop(_EvaluationLoop):
    @classmethod
    def like(cls, loop: _EvaluationLoop) -> Self:
        return cls(loop.trainer, loop._trainer_fn, loop._stage, loop.verbose, loop.inference_mode)

    def _store_dataloader_outputs(self) -> None:
        pool_means(self._results)
        super()._store_dataloader_outputs()


class ExactFitLoop(_FitLoop):
    epoch_loop: "ExactEpochLoop"

    def __init__(self, trainer: pl.Trainer) -> None:
        super().__init__(trainer, trainer.min_epochs, trainer.max_epochs)
        self.epoch_loop = ExactEpochLoop(trainer)

    def on_save_checkpoint(self) -> dict[str, Any]:
        loop, batches = self.epoch_loop, cast(_ProcessedTracker, self.epoch_loop.batch_progress.current)
        position = loop.position
        if batches.processed > batches.completed:  # another callback saves, in `on_train_batch_end`
            position = replace(position, step=step_taken(self.trainer), batch=batches.processed)
        own = {"feed": loop.feed.state(in_epoch=position.batch > 0), "logged": loop.sums.state()}
        return {"position": asdict(position), "processes": ranks.gather(own)}

    def load_state_dict(self, state_dict: dict[str, Any], prefix: str = "") -> None:
        own, loop = state_dict["state_dict"], self.epoch_loop
        if "position" not in own:
            log.warning(
                "This first resume is not exact: another Trainer saved no random state or data order."
            )
        loop.position = position = replace(_position_in(state_dict), finished=False)
        self.epoch_progress, loop.batch_progress = _Progress(), _BatchProgress()
        self.epoch_progress.increment_by(position.epoch)
        loop.batch_progress.total.increment_by(state_dict["epoch_loop.batch_progress"]["total"]["processed"])
        loop._batches_that_stepped = position.step - position.validation_due
        automatic, manual = "automatic_optimization.optim_progress", "manual_optimization.optim_step_progress"
        loop.automatic_optimization.optim_progress.load_state_dict(state_dict[f"epoch_loop.{automatic}"])
        loop.manual_optimization.optim_step_progress.load_state_dict(state_dict[f"epoch_loop.{manual}"])
        loop.resuming = own.get("processes", [])  # format 1 has none

    @property
    def done(self) -> bool:
        return not self.epoch_loop.position.validation_due and super().done

    def on_run_start(self) -> None:
        # Lightning passes over a hook that is None. Calling the empty ones costs a tiny model a tenth.
        for callback, hook in product(callbacks_of(self.trainer), STEP_HOOKS):
            is_empty = getattr(getattr(callback, hook), "__func__", None) is getattr(pl.Callback, hook)
            if is_empty and type(callback).__module__.startswith(f"{PACKAGE}."):
                setattr(callback, hook, None)
        super().on_run_start()

    def setup_data(self) -> None:
        if self._combined_loader is None or self._should_reload_train_dl:
            self.epoch_loop.feed.reseed("train_dataloader")
        super().setup_data()
        require(self.max_batches, "The training loader has no batches. Is the batch larger than the data?")

    def _load_combined_loader_states(self) -> None:
        # Lightning calls this right before it starts a new loader.
        assert self._combined_loader is not None
        self.epoch_loop.feed.seed_epoch(self._combined_loader)

    def on_advance_start(self) -> None:
        self.setup_data()
        self.epoch_loop.feed.reseed("epoch start")
        # An epoch that was stopped begins again. These have saved what they did at its start.
        goes_on = self.epoch_loop.resuming is not None and self.epoch_loop.position.batch
        passed_over = [c for c in callbacks_of(self.trainer) if goes_on and isinstance(c, BaseFinetuning)]
        for callback in passed_over:
            vars(callback)["on_train_epoch_start"] = None
        super().on_advance_start()
        for callback in passed_over:
            del callback.on_train_epoch_start

    def on_advance_end(self) -> None:
        loop = self.epoch_loop
        cut_short = loop.done and not loop._num_ready_batches_reached()  # by a limit on steps or time
        if cut_short and _has_foreign_epoch_end(self.trainer):
            loop._call("on_epoch_cut_short")  # an extended run calls those hooks at the epoch's true end
        pool_means(loop._results)
        loop.feed.reseed("epoch end")
        super().on_advance_end()
        if not cut_short:
            loop.position.epoch, loop.position.batch = loop.position.epoch + 1, 0
        loop.position.finished = self.done
        loop.settle()


def _has_foreign_epoch_end(trainer: pl.Trainer) -> bool:
    """Whether the end of an epoch may change what is trained. This package's own hooks do not."""
    hooks = [part.on_train_epoch_end for part in callbacks_of(trainer)]
    homes = [our_name(hook.__module__) for hook in [*hooks, trainer.lightning_module.on_train_epoch_end]]
    return not all(home.startswith((f"{PACKAGE}.", *EMPTY_HOOKS)) for home in homes)


class ExactEpochLoop(_TrainingEpochLoop):
    def __init__(self, trainer: pl.Trainer) -> None:
        super().__init__(trainer, trainer.min_steps, trainer.max_steps)
        self.val_loop = PoolingEvaluationLoop.like(self.val_loop)
        self.position, self.feed, self.sums = Position(), Feed(trainer), EpochSums(trainer, self._results)
        self.resuming: list[dict[str, Any]] | None = None  # what each process has saved
        self._validation_deferred = False

    def settle(self) -> None:
        self._call("on_step_settled")
        self._call("on_step_saved")
        if not self.position.finished and (number := signals.requested()):
            self.stop(number)

    def stop(self, signal_number: int) -> None:
        self._call("on_stop_requested")
        raise Stopped(signal_number)

    def _call(self, name: str) -> None:
        for callback in callbacks_of(self.trainer):
            if hook := getattr(callback, name, None):
                hook(self.trainer, self.trainer.lightning_module)

    def on_run_start(self, data_fetcher: _DataFetcher) -> None:
        trainer, position, saved = self.trainer, self.position, self.resuming
        batches = int(trainer.num_training_batches) if math.isfinite(trainer.num_training_batches) else 0
        first = math.ceil((position.epoch_batches or batches) / trainer.accumulate_grad_batches)
        position.first_epoch_steps = position.first_epoch_steps or first
        if saved is None or not position.batch:
            position.epoch, position.batch, position.epoch_batches = trainer.current_epoch, 0, batches
        elif batches and position.epoch_batches:
            # If the batch size has changed, go on from the same share of the epoch.
            position.batch = position.batch * batches // position.epoch_batches
            position.epoch_batches = batches
            if position.batch < batches:
                position.batch -= position.batch % trainer.accumulate_grad_batches
        self.feed.start(data_fetcher, position.batch, saved and [own["feed"] for own in saved])
        self.sums.restore(
            saved[trainer.global_rank]["logged"] if saved and trainer.global_rank < len(saved) else {}
        )
        self.batch_progress.current.increment_by(position.batch)
        self.batch_progress.is_last_batch = 0 < position.batch == position.epoch_batches
        self.resuming = None

    @property
    def done(self) -> bool:
        if self.position.validation_due:
            return False
        within_step = self.batch_progress.current.ready > 0 and self._should_accumulate()
        return not within_step and super().done

    def advance(self, data_fetcher: _DataFetcher) -> None:
        position, logs = self.position, self.trainer._logger_connector
        if position.validation_due:  # the run was stopped in the middle of this validation
            return
        super().advance(self.feed.for_next_batch())
        self.sums.add_earlier()
        self._validation_deferred |= self._validation_is_due(data_fetcher)
        if self._should_accumulate():
            return
        position.step, position.batch = step_taken(self.trainer), self.batch_progress.current.completed
        position.validation_due, self._validation_deferred = self._validation_deferred, False
        if self.batch_progress.is_last_batch:
            position.epoch_batches = position.batch
        if self._is_training_done and not logs.should_update_logs:  # or a short run would have no curve
            logs.log_metrics(logs.metrics["log"])

    def _validation_is_due(self, data_fetcher: _DataFetcher) -> bool:
        trainer = self.trainer
        last_epoch_ends = trainer.is_last_batch and trainer.current_epoch + 1 == trainer.max_epochs
        stops_early = trainer.should_stop and trainer.fit_loop._can_stop_early
        if last_epoch_ends or stops_early or 0 <= self.max_steps <= self.global_step:
            return trainer.enable_validation
        if isinstance(interval := trainer.val_check_interval, int):
            due = not self._should_accumulate() and step_taken(trainer) % interval == 0
            return due and trainer.enable_validation
        return super()._should_check_val_fx(data_fetcher)

    def _should_check_val_fx(self, data_fetcher: _DataFetcher) -> bool:
        return self.position.validation_due

    def on_advance_end(self, data_fetcher: _DataFetcher) -> None:
        if self.position.validation_due:
            self.feed.reseed("validation", self.position.step)
        super().on_advance_end(data_fetcher)
        self.position.validation_due = False
        if not self._should_accumulate() and not self.done:
            self.settle()

    def _broadcast_sigterm_tensor(self) -> None:
        """Skip Lightning's own check for SIGTERM, which waits for the GPU at every batch."""

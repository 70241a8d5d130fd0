import logging
from dataclasses import replace

import pytorch_lightning as pl
from pytorch_lightning.callbacks import StochasticWeightAveraging, Timer

from project.core import ranks
from project.core.errors import SharedError, require, require_range
from project.core.progress import Progress, global_batch_size
from project.core.protocols import callbacks_of, exact

log = logging.getLogger(__name__)


class Schedule(pl.Callback):
    """Sets the learning rate before every optimizer step. A schedule defines `rate`.

    Args:
        warmup_epochs: The rate rises linearly over this many epochs.
        warmup_steps: The same, in optimizer steps.
        reference_batch: Multiplies the rate by the global batch size over this one; 256 is usual.
    """

    def __init__(
        self, warmup_epochs: float = 0, warmup_steps: int = 0, reference_batch: int | None = None
    ) -> None:
        require_range("schedule.warmup_epochs", warmup_epochs, 0)
        require_range("schedule.warmup_steps", warmup_steps, 0)
        require_range("schedule.reference_batch", reference_batch, 1)
        require(
            not (warmup_epochs and warmup_steps),
            f"schedule has both warmup_epochs ({warmup_epochs:g}) and warmup_steps. Set one of them to 0.",
        )
        self.warmup_epochs, self.warmup_steps = warmup_epochs, warmup_steps
        self.reference_batch = reference_batch
        self.batch_scale = 1.0

    def rate(self, base: float, at: Progress) -> float:
        """The rate of one step, before warm-up. It may depend only on its arguments and saved state."""
        return base

    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        _require_one_owner(trainer, self)
        require(all(o.param_groups for o in trainer.optimizers), "A schedule needs an optimizer.")
        # Read before a checkpoint overwrites the groups, so that a changed rate is honoured.
        self.bases = [float(optimizer.defaults["lr"]) for optimizer in trainer.optimizers]
        self.ratios = [
            [group["lr"] / base if base else 1.0 for group in optimizer.param_groups]
            for optimizer, base in zip(trainer.optimizers, self.bases, strict=True)
        ]
        self.base, self._is_scaled = self.bases[0], not self.reference_batch

    def on_train_batch_start(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, batch: object, batch_idx: int
    ) -> None:
        if self.reference_batch and not self._is_scaled:
            size = global_batch_size(trainer, batch)
            self.batch_scale, self._is_scaled = size / self.reference_batch, True
            log.info(
                f"Rates are scaled by {self.batch_scale:g}: a batch of {size} over {self.reference_batch}."
            )
        if batch_idx % trainer.accumulate_grad_batches:
            return
        at = Progress.of(trainer, batch_idx)
        done, total, warmup = self._clock(trainer, at, batch_idx)
        if total is None:
            fraction = after_warmup = _share_without_steps(trainer)
        else:
            fraction, after_warmup = done / total, max(done - warmup, 0) / max(total - warmup, 1)
        at = replace(at, fraction=fraction, fraction_after_warmup=after_warmup)
        for optimizer, base, ratios in zip(trainer.optimizers, self.bases, self.ratios, strict=True):
            rate = self.rate(base * self.batch_scale, at) * min((done + 1) / max(warmup, 1), 1)
            require(
                len(ratios) == len(optimizer.param_groups),
                "Something adds parameter groups with rates of their own. Set --schedule null.",
            )
            for group, ratio in zip(optimizer.param_groups, ratios, strict=True):
                group["lr"] = rate * ratio

    def _clock(self, trainer: pl.Trainer, at: Progress, batch_idx: int) -> tuple[int, int | None, float]:
        """The steps done, those of the run and those of the warm-up, all of one size.

        A resume may change the batch size. Where epochs end the run, what came before is then counted in
        steps of the new size, so that the rate does not jump.
        """
        require(
            at.steps_per_epoch or not self.warmup_epochs,
            "schedule.warmup_epochs needs data with a length. Set it to 0, and use schedule.warmup_steps.",
        )
        is_ours = hasattr(trainer, "position")
        first_epoch_steps = exact(trainer).position.first_epoch_steps if is_ours else at.steps_per_epoch
        warmup = self.warmup_steps or round(self.warmup_epochs * first_epoch_steps)
        if at.total_steps is None or not at.steps_per_epoch or 0 <= trainer.max_steps <= at.total_steps:
            return at.step, at.total_steps, warmup
        done = at.epoch * at.steps_per_epoch + batch_idx // trainer.accumulate_grad_batches
        scale = at.steps_per_epoch / (first_epoch_steps or at.steps_per_epoch)
        return done, done + at.total_steps - at.step, warmup * scale


def _require_one_owner(trainer: pl.Trainer, schedule: Schedule) -> None:
    owners = (Schedule, StochasticWeightAveraging)
    rivals: list[object] = [c for c in callbacks_of(trainer) if isinstance(c, owners) and c is not schedule]
    rivals += [config.scheduler for config in trainer.lr_scheduler_configs]
    if rivals:
        raise SharedError(
            f"Both {type(schedule).__name__} and {type(rivals[0]).__name__} would set the learning rate. "
            "Remove one; --schedule null removes the config's schedule."
        )


def _share_without_steps(trainer: pl.Trainer) -> float:
    """How much of a run is done whose steps cannot be counted: by its time, or else by its epochs."""
    for timer in callbacks_of(trainer):
        if isinstance(timer, Timer) and (left := timer.time_remaining()) is not None:
            spent = timer.time_elapsed()
            return ranks.maximum(round(1e9 * min(spent / (spent + left), 1))) / 1e9  # one clock for all
    epochs = trainer.max_epochs or -1
    # A run without an end stays at its beginning.
    return trainer.current_epoch / epochs if epochs > 0 else 0.0

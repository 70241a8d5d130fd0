"""How far a run has come.

A step is an optimizer step. Under manual optimisation it is a batch, as it is for Lightning's loggers.
"""

import math
from dataclasses import dataclass

import pytorch_lightning as pl

from project.core.batches import count_samples
from project.engine.internals import batches_that_stepped


@dataclass
class Position:
    """A moment between two steps."""

    step: int = 0  # steps done
    epoch: int = 0  # whole epochs done
    batch: int = 0  # batches done in the epoch under way
    epoch_batches: int = 0  # batches in that epoch; 0 while that is unknown
    validation_due: bool = False
    finished: bool = False
    first_epoch_steps: int = 0  # steps in an epoch, at the batch size that the run began with

    @property
    def epochs_begun(self) -> int:
        return self.epoch + (self.batch > 0)


@dataclass(frozen=True)
class Progress:
    """The place of one optimizer step in its run."""

    step: int  # steps done before this one
    epoch: int  # epochs done before this one
    steps_per_epoch: int  # 0 where the data has no length
    total_steps: int | None  # None where that cannot be known, as when only time ends the run
    fraction: float = 0.0  # the share of the run that is done
    fraction_after_warmup: float = 0.0  # the same, counted from the end of the warm-up

    @classmethod
    def of(cls, trainer: pl.Trainer, batch_idx: int) -> "Progress":
        """The step to which the epoch's batch `batch_idx` belongs. Call it before that step is taken."""
        step, epoch, per_epoch = steps_before(trainer), trainer.current_epoch, steps_per_epoch(trainer)
        limits = []
        if trainer.max_steps >= 0:  # it counts the steps of every optimizer
            each = trainer.global_step / step if trainer.global_step else max(len(trainer.optimizers), 1)
            limits.append(math.ceil(trainer.max_steps / each))
        if per_epoch and trainer.max_epochs is not None and trainer.max_epochs >= 0:
            # Counted from here, so that it stays right if the batch size changed on a resume.
            left = (trainer.max_epochs - epoch) * per_epoch - batch_idx // trainer.accumulate_grad_batches
            limits.append(step + left)
        return cls(step, epoch, per_epoch, min(limits, default=None))


def steps_before(trainer: pl.Trainer) -> int:
    """The steps that came before the one that is about to be taken."""
    if trainer.lightning_module.automatic_optimization:
        return trainer.global_step
    return batches_that_stepped(trainer)


def step_taken(trainer: pl.Trainer) -> int:
    """The number, from 1, of the step that has just been taken or is being validated."""
    return steps_before(trainer) + (0 if trainer.lightning_module.automatic_optimization else 1)


def steps_per_epoch(trainer: pl.Trainer) -> int:
    batches = trainer.num_training_batches
    return math.ceil(batches / trainer.accumulate_grad_batches) if math.isfinite(batches) else 0


def global_batch_size(trainer: pl.Trainer, batch: object) -> int:
    """The samples behind one step, on all processes together. `batch` tells, if the loader does not."""
    loader = trainer.train_dataloader
    sampler = getattr(loader, "sampler", None)
    size = getattr(loader, "batch_size", None) or getattr(sampler, "batch_size", None)
    return (size or count_samples(batch)) * trainer.world_size * trainer.accumulate_grad_batches


def ends_step(trainer: pl.Trainer, batch_idx: int) -> bool:
    """Whether the optimizer steps after this batch."""
    return (batch_idx + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch


def ends_row(trainer: pl.Trainer, batch_idx: int) -> bool:
    """Whether the batch that has just been trained on closes a row of the log."""
    every = trainer.log_every_n_steps  # type: ignore[attr-defined]
    due = every > 0 and step_taken(trainer) % every == 0
    last = trainer.is_last_batch or trainer.should_stop or 0 <= trainer.max_steps <= trainer.global_step
    return (due or last) and ends_step(trainer, batch_idx)


def log_row(trainer: pl.Trainer, values: dict[str, float]) -> None:
    """Send values about the step just taken to every logger, in full precision."""
    for logger in trainer.loggers:
        # Loggers expect Lightning's numbering, which starts at 0.
        logger.log_metrics({**values, "epoch": trainer.current_epoch}, step=step_taken(trainer) - 1)

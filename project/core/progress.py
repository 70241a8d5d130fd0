"""How far a run has come, in optimizer steps."""

import math
from dataclasses import dataclass

import pytorch_lightning as pl


@dataclass(frozen=True)
class Progress:
    """The place of one optimizer step in its run."""

    step: int  # steps done before this one
    epoch: int  # epochs done before this one
    steps_per_epoch: int
    total_steps: int | None  # None where only time ends the run
    fraction: float = 0.0  # the share of the run that is done
    fraction_after_warmup: float = 0.0  # the same, counted from the end of the warm-up

    @classmethod
    def of(cls, trainer: pl.Trainer, batch_idx: int) -> "Progress":
        """The step to which the epoch's batch `batch_idx` belongs. Call it before that step is taken."""
        step, epoch = trainer.global_step, trainer.current_epoch
        per_epoch = steps_per_epoch(trainer)
        limits = [trainer.max_steps] if trainer.max_steps >= 0 else []
        if trainer.max_epochs is not None and trainer.max_epochs >= 0:
            # Counted from here, so that it stays right if the batch size changed on a resume.
            left = (trainer.max_epochs - epoch) * per_epoch - batch_idx // trainer.accumulate_grad_batches
            limits.append(step + left)
        total = min(limits, default=None)
        return cls(step, epoch, per_epoch, total)


def steps_per_epoch(trainer: pl.Trainer) -> int:
    return math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)


def global_batch_size(trainer: pl.Trainer) -> int:
    """The samples behind one optimizer step, on all processes together."""
    batch_size: int = trainer.datamodule.batch_size  # type: ignore[attr-defined]
    return batch_size * trainer.world_size * trainer.accumulate_grad_batches


def ends_step(trainer: pl.Trainer, batch_idx: int) -> bool:
    """Whether the optimizer steps after this batch."""
    return (batch_idx + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch


def ends_row(trainer: pl.Trainer, batch_idx: int) -> bool:
    """Whether the batch that has just been trained on closes a row of the log."""
    every = trainer.log_every_n_steps  # type: ignore[attr-defined]
    due = every > 0 and trainer.global_step % every == 0
    last = trainer.is_last_batch or trainer.should_stop or trainer.global_step == trainer.max_steps
    return (due or last) and ends_step(trainer, batch_idx)


def log_row(trainer: pl.Trainer, values: dict[str, float]) -> None:
    """Send values about the step just taken to every logger, in full precision."""
    for logger in trainer.loggers:
        # Loggers expect Lightning's numbering, which starts at 0.
        logger.log_metrics({**values, "epoch": trainer.current_epoch}, step=trainer.global_step - 1)

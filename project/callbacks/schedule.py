import logging
from dataclasses import replace
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import Timer

from project.core import ranks
from project.core.errors import require, require_range
from project.core.progress import Progress, global_batch_size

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
        # Read before a checkpoint overwrites the groups, so that a changed rate is honoured.
        optimizer = trainer.optimizers[0]
        self.base = float(optimizer.defaults["lr"])
        self.ratios = [group["lr"] / self.base if self.base else 1.0 for group in optimizer.param_groups]
        if self.reference_batch:
            batch = global_batch_size(trainer)
            self.batch_scale = batch / self.reference_batch
            log.info(
                f"Rates are scaled by {self.batch_scale:g}: a batch of {batch} over {self.reference_batch}."
            )

    def on_train_batch_start(self, trainer: pl.Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        if batch_idx % trainer.accumulate_grad_batches:
            return
        at = Progress.of(trainer, batch_idx)
        warmup = self.warmup_steps or round(self.warmup_epochs * at.steps_per_epoch)
        if at.total_steps is None:
            done = after_warmup = _share_of_time(trainer)
        else:
            done = at.step / at.total_steps
            after_warmup = max(at.step - warmup, 0) / max(at.total_steps - warmup, 1)
        at = replace(at, fraction=done, fraction_after_warmup=after_warmup)
        rate = self.rate(self.base * self.batch_scale, at) * min((at.step + 1) / max(warmup, 1), 1)
        for group, ratio in zip(trainer.optimizers[0].param_groups, self.ratios, strict=True):
            group["lr"] = rate * ratio


def _share_of_time(trainer: pl.Trainer) -> float:
    for timer in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(timer, Timer) and (left := timer.time_remaining()) is not None:
            spent = timer.time_elapsed()
            return ranks.largest(round(1e9 * min(spent / (spent + left), 1))) / 1e9  # one clock for all
    return 0.0  # a run without an end stays at its beginning

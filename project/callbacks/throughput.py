import logging
import time

import pytorch_lightning as pl

from project.core.batches import count_samples
from project.core.machine import peak_memory, synchronize
from project.core.progress import ends_row, ends_step, log_row
from project.core.protocols import datamodule_of, exact, indexed

log = logging.getLogger(__name__)
LONG_WAIT = 0.25  # as a share of the time


class Throughput(pl.Callback):
    """Logs the speed of training steps, their wait for data, and peak memory.

    It waits for the device only where a row is logged, which reads values back from it anyway. After the
    first epoch it says what to set, if the wait for data was long.
    """

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._busy, self._has_judged = 0.0, False
        self._warmed_up: tuple[float, float] | None = None
        self._start_row(trainer)

    def _clocks(self, trainer: pl.Trainer) -> tuple[float, float]:
        """The seconds spent on batches so far, and those spent waiting for them."""
        return self._busy, exact(trainer).data_wait

    def _since(self, trainer: pl.Trainer, then: tuple[float, float]) -> tuple[float, float]:
        """The seconds of both kinds together, and those spent waiting."""
        busy, wait = (now - earlier for now, earlier in zip(self._clocks(trainer), then, strict=True))
        return busy + wait, wait

    def _start_row(self, trainer: pl.Trainer) -> None:
        self._steps, self._samples, self._row_started = 0, 0, self._clocks(trainer)

    def on_train_batch_start(self, *args: object) -> None:
        self._batch_started = time.perf_counter()

    def on_train_batch_end(
        self, trainer: pl.Trainer, model: pl.LightningModule, outputs: object, batch: object, batch_idx: int
    ) -> None:
        if row_ends := ends_row(trainer, batch_idx):
            synchronize(model.device)
        self._busy += time.perf_counter() - self._batch_started
        self._samples += count_samples(batch)
        self._steps += ends_step(trainer, batch_idx)
        if self._warmed_up is None:  # the first batch starts workers and compiles
            self._warmed_up = self._clocks(trainer)
        if row_ends:
            seconds, wait = self._since(trainer, self._row_started)
            values = {
                "time/step": seconds / self._steps,
                "time/data_wait": wait / self._steps,
                "time/samples_per_second": self._samples * trainer.world_size / seconds,
                "time/peak_memory_gb": peak_memory(model.device) / 1e9,
            }
            log_row(trainer, {name: float(f"{value:.4g}") for name, value in values.items()})
            self._start_row(trainer)

    def on_train_epoch_end(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        if self._warmed_up and not self._has_judged:
            self._has_judged, (seconds, wait) = True, self._since(trainer, self._warmed_up)
            if wait > LONG_WAIT * seconds and (remedy := loading_remedy(trainer)):
                log.info(f"This epoch spent {wait / seconds:.0%} of its time waiting for data. Try {remedy}.")


def loading_remedy(trainer: pl.Trainer) -> str:
    """What would shorten the wait for data; nothing, if all has been done."""
    return ", and ".join(indexed(datamodule_of(trainer)).loading_remedies())

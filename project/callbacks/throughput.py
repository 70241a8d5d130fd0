import time

import pytorch_lightning as pl

from project.core.batches import count_samples
from project.core.machine import peak_memory, synchronize
from project.core.progress import ends_row, ends_step, log_row
from project.core.protocols import exact


class Throughput(pl.Callback):
    """Logs the speed of training steps, their wait for data, and peak memory.

    It waits for the device only where a row is logged, which reads values back from it anyway.
    """

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._start_row(trainer)

    def _start_row(self, trainer: pl.Trainer) -> None:
        self._busy, self._samples = 0.0, 0
        self._steps, self._wait = 0, exact(trainer).data_wait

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
        if row_ends:
            steps, wait = self._steps, exact(trainer).data_wait - self._wait
            values = {
                "time/step": (self._busy + wait) / steps,
                "time/data_wait": wait / steps,
                "time/samples_per_second": self._samples * trainer.world_size / (self._busy + wait),
                "time/peak_memory_gb": peak_memory(model.device) / 1e9,
            }
            log_row(trainer, {name: float(f"{value:.4g}") for name, value in values.items()})
            self._start_row(trainer)

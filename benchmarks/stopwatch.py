"""Timing for a device that runs behind its host, and for loaders that run ahead of it."""

import multiprocessing
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import pytorch_lightning as pl
import torch
from torch.utils.data import get_worker_info

from project.core.machine import synchronize
from project.data.images import IMAGES
from project.data.index import Index
from project.data.sources.class_folders import ClassFolders

WARMUP = 3  # steps, in which kernels are compiled and chosen


class Speed(NamedTuple):
    rate: float  # samples a second
    waiting: float | None = None  # the share of the time that is spent waiting for data


class Stopwatch(pl.Callback):
    """Times the steps of a run's last epoch for at least `seconds`, and then stops the run.

    Workers deliver in rounds, of a batch each. The first round holds their start, and is left out. Only whole
    rounds are timed, so that as many batches lie ready at the end as at the beginning.
    """

    speed: Speed

    def __init__(self, device: torch.device, batch: int, seconds: float) -> None:
        self.device, self.batch, self.seconds = device, batch, seconds

    def is_done(self, step: int, workers: int, waited: float = 0.0) -> bool:
        """Call this as each step begins, with the seconds that have been spent waiting for data."""
        rounds, within = divmod(step, max(workers, 1))
        if within or not rounds or (rounds > 1 and time.perf_counter() < self._started + self.seconds):
            return False
        synchronize(self.device)
        if rounds == 1:
            self._started, self._step, self._waited = time.perf_counter(), step, waited
            return False
        elapsed = time.perf_counter() - self._started
        self.speed = Speed((step - self._step) * self.batch / elapsed, (waited - self._waited) / elapsed)
        return True

    def follow(self, steps: Iterable[object], workers: int = 0) -> Speed:
        for step, _ in enumerate(steps):
            if self.is_done(step, workers):
                break
        return self.speed

    def on_train_batch_start(self, trainer: pl.Trainer, model: object, batch: object, step: int) -> None:
        if trainer.current_epoch + 1 == trainer.max_epochs:
            workers = getattr(trainer.train_dataloader, "num_workers", 0)
            trainer.should_stop = self.is_done(step, workers, getattr(trainer, "data_wait", 0.0))


class WarmUpEpoch(pl.Callback):
    """Cuts the first epoch short. The next begins without the batches that piled up during the slow start."""

    def on_train_start(self, trainer: pl.Trainer, model: object) -> None:
        self._batches, trainer.fit_loop.max_batches = trainer.num_training_batches, WARMUP

    def on_train_epoch_end(self, trainer: pl.Trainer, model: object) -> None:
        trainer.fit_loop.max_batches = self._batches


class WatchedFolders(ClassFolders):
    """Notes when a worker first opens a picture. None is given work until all have started."""

    def __init__(self) -> None:
        super().__init__(IMAGES)
        self.first_opened = multiprocessing.RawValue("d")

    def open(self, index: Index, row: int) -> Path | bytes:
        if get_worker_info() and not self.first_opened.value:
            self.first_opened.value = time.perf_counter()
        return super().open(index, row)


class FillWatch(pl.Callback):
    """Times the filling of caches from `WatchedFolders`. A caller's callbacks come after `FillCaches`."""

    speed: Speed

    def setup(self, trainer: pl.Trainer, model: object, stage: str) -> None:
        self._started = time.perf_counter()  # for a fill without workers

    def on_fit_start(self, trainer: Any, model: pl.LightningModule) -> None:
        synchronize(model.device)
        data = trainer.datamodule
        started = data.source.first_opened.value or self._started
        self.speed = Speed(len(data.index) / (time.perf_counter() - started))

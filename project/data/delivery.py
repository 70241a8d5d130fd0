"""How a data module's samples reach the device: samplers, workers and loaders."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, Protocol

import numpy as np
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

from project.core import ranks
from project.core.errors import require, require_range
from project.core.machine import available_cores
from project.core.seeds import reseed, run_seed
from project.data.encoder import Encoder, Precision
from project.data.gather import CachedArray, keep_resident
from project.data.index import STAGE_SPLITS, Index, Rows
from project.data.loader import Batches, Sample, make_loader, suitable_workers
from project.data.sampler import Draw, EvalBatches, Shard, Sharding, TrainBatches
from project.spec import Batch

log = logging.getLogger(__name__)


class Supplier(Protocol):
    """What a delivery needs of its data module."""

    batch_size: int
    eval_batch_size: int
    num_workers: int | None
    balanced: bool
    skip_unreadable: bool
    loads_quickly: bool
    augment_on: Literal["workers", "device"]
    sharding: Sharding
    trainer: pl.Trainer | None
    index: Index

    def serve_any_model(self) -> None: ...
    def train_rows(self) -> Rows: ...
    def load(self, row: int, training: bool) -> Sample: ...
    def collate(self, samples: list[Sample]) -> Batch: ...
    def load_batch(self, rows: Rows, draw: Draw) -> Batch | None: ...
    def augment_batch(self, batch: Batch, device: torch.device) -> Batch: ...
    def note_unreadable(self, row: int, reason: str) -> None: ...


@dataclass(eq=False)
class Delivery:
    """Makes a data module's loaders, and knows what the machine has to spare for them and for its caches."""

    data: Supplier
    epoch_batches: int | None
    as_tuples: bool
    resident_gb: float | None
    cache_precision: Precision | Literal["auto"] = "auto"
    began_in: Precision | None = None  # the run that is continued
    precision: Precision = "float32"  # in which this run's features are worked out
    serves_task: bool = False
    is_resident: bool = False  # the train and val samples are on the device

    def __post_init__(self) -> None:
        require_range("data.epoch_batches", self.epoch_batches, 1)
        require_range("data.resident_gb", self.resident_gb, 0)

    def train_loader(self) -> DataLoader[Batch]:
        data, trainer = self.data, self.data.trainer
        require(
            not (trainer and trainer.overfit_batches),  # type: ignore[attr-defined]
            "trainer.overfit_batches would replace this data module's sampler. Train on a small folder.",
        )
        self.limit_batch_size(self._shard().size)
        rows, chances = data.train_rows(), None
        if data.balanced:
            _, classes, counts = np.unique(data.index.labels[rows], return_inverse=True, return_counts=True)
            chances = 1 / (counts[classes] * len(counts))
        draws = TrainBatches(rows, data.batch_size, run_seed(), self._shard(), self.epoch_batches, chances)
        draws.set_epoch(trainer.current_epoch if trainer else 0)  # Lightning starts workers sooner
        return self._loader("train", draws, stand_ins=rows if data.skip_unreadable else None)

    def eval_loader(self, split: str) -> DataLoader[Batch]:
        self.data.serve_any_model()
        rows, size = self.data.index.rows(split), self.data.eval_batch_size
        return self._loader(split, EvalBatches(rows, size, self._shard(), pad=not self.serves_task))

    def limit_batch_size(self, processes: int = 1) -> None:
        self.data.serve_any_model()
        count, asked = len(self.data.train_rows()), self.data.batch_size
        if not self.epoch_batches and (most := max(count // processes, 1)) < asked:
            log.info(f"There are {count} training samples, so a batch holds {most}, not {asked}.")
            self.data.batch_size = most

    def _loader(
        self, split: str, draws: TrainBatches | EvalBatches, stand_ins: Rows | None = None
    ) -> DataLoader[Batch]:
        data = self.data
        if data.trainer:
            draws.stretch(ranks.maximum(len(draws)))
        load = partial(data.load, training=isinstance(draws, TrainBatches))
        gather = data.load_batch if self._gathers() else None
        batches = Batches(load, data.collate, self._receive, stand_ins, gather)
        if self.is_resident and split in STAGE_SPLITS["fit"]:
            return make_loader(batches, draws, workers=0)
        workers = data.num_workers
        if workers is None:
            workers = 0 if data.loads_quickly else min(self.workers(), len(draws))
        return make_loader(batches, draws, workers, pin=self._device().type == "cuda", persistent=True)

    def _gathers(self) -> bool:
        """Whether `load_batch` may be used: not if a subclass has changed what it stands for."""
        hooks = {"load_batch", "load", "collate", "target"}
        return "load_batch" in next(vars(cls) for cls in type(self.data).__mro__ if hooks & vars(cls).keys())

    def settle_precision(self, encoder: Encoder) -> None:
        """All processes take the same, and a run goes on as it began, on any machine."""
        if self.cache_precision != "auto":
            self.precision = self.cache_precision
        elif self.began_in:
            self.precision = self.began_in
        else:
            self.precision = (
                "float32" if ranks.anyone(encoder.quickest_precision() == "float32") else "bfloat16"
            )
        encoder.precision = self.precision

    def keep_resident(self, arrays: Sequence[CachedArray]) -> bool:
        """Keep the arrays that `load_batch` trains and validates from on the device, if they fit."""
        self.is_resident = self._gathers() and keep_resident(arrays, self._device(), self.resident_gb)
        return self.is_resident

    def _receive(self, batch: Batch) -> object:
        self.report_problems(batch)
        if (seed := batch.pop("seed")) is not None and self.data.augment_on == "device":
            reseed(seed, self._device())
            batch = self.data.augment_batch(batch, self._device())
        if self.serves_task or not self.as_tuples:
            return batch
        inputs = batch["input"]
        return inputs / 255 if inputs.dtype == torch.uint8 else inputs, batch.get("target")

    def report_problems(self, batch: Batch) -> None:
        """Raise or note what went wrong while a batch was loaded."""
        require("error" not in batch, batch.get("error", ""))
        for row, reason in batch["unreadable"].items():
            self.data.note_unreadable(row, reason)

    def cores(self) -> int:
        return available_cores(self._processes())

    def workers(self) -> int:
        if self.data.num_workers is not None:
            return self.data.num_workers
        return self._suitable_workers() if self.data.trainer else 0

    def idle_workers(self, shares: int) -> int:
        """For work that runs beside no model, and is worth dividing into so many shares."""
        workers = min(self.cores(), shares)
        return (workers if workers > 1 else 0) if self.data.num_workers is None else self.data.num_workers

    def start_lines(self) -> dict[str, str]:
        hint = {"Batches": "dicts with `input` and `target`; for (x, y), set --data.as_tuples true"}
        return {} if self.serves_task or self.as_tuples else hint

    def remedies(self) -> list[str]:
        more = self._suitable_workers()
        is_few = not (self.data.loads_quickly or self.is_resident) and self.workers() < more
        return [f"--data.num_workers {more}"] if is_few else []

    def _suitable_workers(self) -> int:
        return suitable_workers(self._device(), self._processes())

    def _processes(self) -> int:
        return self.data.trainer.num_devices if self.data.trainer else 1

    def _device(self) -> torch.device:
        return self.data.trainer.strategy.root_device if self.data.trainer else torch.device("cpu")

    def _shard(self) -> Shard:
        return self.data.sharding.shard(self.data.trainer) if self.data.trainer else Shard()

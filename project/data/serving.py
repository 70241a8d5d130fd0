"""The part of a data module that makes loaders, and hands their batches to the device."""

import logging
from functools import partial
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from lightning_fabric.utilities import move_data_to_device
from torch.utils.data import DataLoader

from project.core import ranks
from project.core.construct import Recorded
from project.core.errors import UserError, complain, require, require_range
from project.core.seeds import reseed, run_seed
from project.data.index import Index, Rows
from project.data.loader import Batches, Sample, make_loader, stack, suitable_workers
from project.data.sampler import EvalBatches, Shard, Sharding, TrainBatches
from project.spec import Batch

log = logging.getLogger(__name__)


class ServingModule(Recorded, pl.LightningDataModule):
    """Serves the rows of an index, in an order that depends on nothing but the seed.

    Args:
        batch_size: Samples in a batch, for each process.
        num_workers: Loading processes for each training process. Unset, it suits the cores and the device.
        epoch_batches: Makes an epoch this many batches, drawn with replacement.
        balanced: Draws every class equally often, with replacement.
        skip_unreadable: Skips and lists samples that cannot be read, instead of stopping.
        sharding: How processes divide the data; `NodeLocal` where each machine has its own files.
    """

    index: Index

    def __init__(
        self,
        batch_size: int = 32,
        num_workers: int | None = None,
        epoch_batches: int | None = None,
        balanced: bool = False,
        skip_unreadable: bool = False,
        sharding: Sharding | None = None,
    ) -> None:
        super().__init__()
        require_range("data.batch_size", batch_size, 1)
        require_range("data.num_workers", num_workers, 0, 1024)
        require_range("data.epoch_batches", epoch_batches, 1)
        self.batch_size = self.eval_batch_size = batch_size
        self.num_workers = num_workers
        self.epoch_batches = epoch_batches
        self.balanced = balanced
        self.skip_unreadable = skip_unreadable
        self.sharding = sharding or Sharding()
        self.unreadable: dict[int, str] = {}  # the skipped rows that this process has met, with the reasons
        self.skipped_earlier: list[str] = []  # the reasons, from before the run was continued
        self.loads_quickly = False  # samples come ready from memory, so workers would only cost time

    def load(self, row: int, training: bool) -> Sample:
        """One sample's `input` and `target`. Python's, NumPy's and torch's generators are seeded for it.

        Raise `UnreadableError` for a file that cannot be read.
        """
        raise NotImplementedError

    def collate(self, samples: list[Sample]) -> Batch:
        return stack(samples)

    def train_rows(self) -> Rows:
        """What an epoch draws from, in ascending order. A row may stand several times."""
        return self.index.rows("train")

    def train_dataloader(self) -> DataLoader[Batch]:
        rows, shard = self.train_rows(), self._shard()
        self.require_a_batch(shard.size)
        chances = None
        if self.balanced:
            _, classes, counts = np.unique(self.index.labels[rows], return_inverse=True, return_counts=True)
            chances = 1 / (counts[classes] * len(counts))
        draws = TrainBatches(rows, self.batch_size, run_seed(), shard, self.epoch_batches, chances)
        draws.set_epoch(self.trainer.current_epoch if self.trainer else 0)  # Lightning starts workers sooner
        stand_ins = rows if self.skip_unreadable else None
        return self.loader(Batches(partial(self.load, training=True), self.collate, stand_ins), draws)

    def require_a_batch(self, processes: int = 1) -> None:
        count = len(self.train_rows())
        require(
            self.epoch_batches or count >= self.batch_size * processes,
            f"There are {count} training samples, fewer than one batch of {self.batch_size * processes}. "
            f"Set --data.batch_size {max(count // processes, 1)} or less.",
        )

    def val_dataloader(self) -> Any:
        return self.eval_loader("val") if ranks.maximum(len(self.index.rows("val"))) else []

    def test_dataloader(self) -> DataLoader[Batch]:
        return self.eval_loader("test")

    def predict_dataloader(self) -> DataLoader[Batch]:
        return self.eval_loader("predict")

    def eval_loader(self, split: str) -> DataLoader[Batch]:
        draws = EvalBatches(self.index.rows(split), self.eval_batch_size, self._shard())
        return self.loader(Batches(partial(self.load, training=False), self.collate), draws)

    def loader(self, batches: Batches, draws: Any) -> DataLoader[Batch]:
        workers = 0 if self.loads_quickly and self.num_workers is None else self.workers()
        return make_loader(batches, draws, workers, pin=self._device().type == "cuda", persistent=True)

    def workers(self) -> int:
        if self.num_workers is not None:
            return self.num_workers
        return suitable_workers(self._device(), self.trainer.num_devices) if self.trainer else 0

    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    def _shard(self) -> Shard:
        return self.sharding.shard(self.trainer) if self.trainer else Shard()

    def report_problems(self, batch: Batch) -> Batch:
        """Act on what went wrong while a batch was loaded."""
        if "error" in batch:
            raise UserError(batch["error"])
        for row, reason in batch["unreadable"].items():
            self.note_unreadable(row, reason)
        return batch

    def note_unreadable(self, row: int, reason: str) -> None:
        if not self.skip_unreadable:
            complain(f"{reason} Mend or remove it, or set --data.skip_unreadable true.")
        elif row not in self.unreadable:
            log.warning(reason)
        self.unreadable.setdefault(row, reason)

    def skipped(self) -> list[str]:
        """Why samples were skipped, on all processes, which must call this together."""
        met = {reason for part in ranks.gather(self.unreadable) for reason in part.values()}
        return sorted({*met, *self.skipped_earlier})

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        self.report_problems(batch)
        if batch["seed"] is not None:
            reseed(batch["seed"], device)
        if device.type == "cpu":
            return batch
        # Row numbers stay behind: reading them back from a GPU would make the host wait.
        return move_data_to_device(batch, device) | {"index": batch["index"]}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"trainer": None}  # workers that are spawned get a copy of this module

"""Which samples each process gets, and with which seeds. All of it follows from the run's seed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytorch_lightning as pl
from numpy.typing import NDArray
from torch.utils.data import DistributedSampler

from project.core.construct import Recorded
from project.core.seeds import derive_seed
from project.data.index import Rows


class Draw(NamedTuple):
    """One process's batch. It carries its seeds, so that a persistent worker holds no epoch."""

    rows: list[int]
    sample_seeds: list[int] | None = None  # for augmentation; None outside training
    seed: int | None = None  # for augmenting the batch as a whole


@dataclass(frozen=True)
class Shard:
    """One process's place among those that share a list of samples."""

    rank: int = 0
    size: int = 1
    list_number: int = 0  # tells apart groups of processes that have different lists


class Sharding(Recorded):
    """All processes see the same files, and divide them."""

    same_files_everywhere = True

    def shard(self, trainer: pl.Trainer) -> Shard:
        return Shard(trainer.global_rank, trainer.world_size)


# Both samplers are `DistributedSampler`s so that Lightning does not divide their batches once more.
class TrainBatches(DistributedSampler[Draw]):
    """Every sample once an epoch; or, given `batches` or `chances`, samples drawn with replacement.

    The batches of all processes together do not depend on how many processes there are.
    """

    def __init__(
        self,
        rows: Rows,
        batch_size: int,
        seed: int,
        shard: Shard,
        batches: int | None = None,
        chances: NDArray[np.float64] | None = None,
    ) -> None:
        self.rows, self.seed, self.shard, self.chances = rows, seed, shard, chances
        self.batch_size, self.joint_size = batch_size, batch_size * shard.size
        self.with_replacement = batches is not None or chances is not None
        self.batches = batches or math.ceil(len(rows) / self.joint_size)
        self.samples = self.batches * self.joint_size if self.with_replacement else len(rows)
        self.epoch = self.first_batch = 0

    def stretch(self, batches: int) -> None:
        """Repeat samples, to stay in step with a machine that has more."""
        if batches > self.batches:
            self.batches, self.samples = batches, batches * self.joint_size

    def set_epoch(self, epoch: int) -> None:
        self.epoch, self.first_batch = epoch, 0

    def start_at(self, batch: int) -> None:
        self.first_batch = batch

    def step_seed(self, batch: int) -> int:
        """For dropout and whatever else is random on the device."""
        return derive_seed(self.seed, self.epoch, batch, self.shard.list_number, self.shard.rank)

    def __len__(self) -> int:
        return self.batches

    def __iter__(self) -> Iterator[Draw]:
        epoch, shard = self.epoch, self.shard
        generator = np.random.default_rng(derive_seed(self.seed, epoch, shard.list_number))
        if self.with_replacement:
            order = generator.choice(self.rows, self.samples, p=self.chances)
        else:
            order = np.resize(generator.permutation(self.rows), self.samples)
        seeds = generator.integers(2**63, size=self.samples)
        bounds = self._bounds()
        for batch in range(self.first_batch, self.batches):
            start, stop = bounds[batch], bounds[batch + 1]
            # A process cannot sit a step out. With fewer samples left than processes, it repeats one.
            places = np.arange(start, max(stop, start + shard.size))[shard.rank :: shard.size] % self.samples
            seed = derive_seed(self.step_seed(batch), "augment")
            yield Draw(order[places].tolist(), seeds[places].tolist(), seed)

    def _bounds(self) -> list[int]:
        bounds = [*range(0, self.samples, self.joint_size), self.samples]
        # A last batch of a sample or two would make a wild step and upset BatchNorm: even out the last two.
        if len(bounds) > 2 and bounds[-1] - bounds[-2] < self.joint_size / 2:
            bounds[-2] = (bounds[-3] + bounds[-1] + 1) // 2
        return bounds


class EvalBatches(DistributedSampler[Draw]):
    """Every sample once, in order: the processes take whole batches in turn.

    One that has run out gets an empty batch; with `pad`, for a model that cannot take it, the first row.
    """

    def __init__(self, rows: Rows, batch_size: int, shard: Shard, pad: bool = False) -> None:
        self.rows, self.batch_size, self.shard = rows, batch_size, shard
        self.batches = math.ceil(len(rows) / (batch_size * shard.size))
        self.padding = rows[:1].tolist() if pad else []
        self.shuffle, self.num_replicas = False, 1  # Lightning reads these, to warn of shuffling and padding

    def stretch(self, batches: int) -> None:
        self.batches = batches

    def __len__(self) -> int:
        return self.batches

    def __iter__(self) -> Iterator[Draw]:
        for batch in range(self.batches):
            start = (batch * self.shard.size + self.shard.rank) * self.batch_size
            yield Draw(self.rows[start : start + self.batch_size].tolist() or self.padding)

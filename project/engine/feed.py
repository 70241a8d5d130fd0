"""The batches of a training epoch, from any loader, with random numbers that depend only on their place."""

import logging
import os
import time
from typing import Any, cast

import pytorch_lightning as pl
import torch
from lightning_fabric.utilities.data import _set_sampler_epoch
from pytorch_lightning.loops.fetchers import _DataFetcher, _PrefetchDataFetcher
from pytorch_lightning.utilities import CombinedLoader
from torch.utils.data import DataLoader

from project.core import ranks, seeds
from project.core.batches import fingerprint
from project.core.protocols import SeededSampler

log = logging.getLogger(__name__)
FeedState = dict[str, Any]


class Feed:
    """Stands in for Lightning's fetcher.

    Loading has the same seeds on all processes, so that their samplers and streams agree. Steps differ.
    A resume starts a `SeededSampler` at its batch, restores a loader that has a `state_dict`, and loads the
    batches of any other again. The last of those must look as it did, or the resume is said to be inexact.
    """

    def __init__(self, trainer: pl.Trainer) -> None:
        self.trainer = trainer
        self.waited = 0.0  # seconds
        self._own_seed = torch.initial_seed()  # for a script that does not call `seed_everything`
        self._fetcher: _DataFetcher | None = None
        self._last_batch, self._before_look_ahead = 0, list[dict[str, Any]]()

    def _seed(self, *place: int | str) -> int:
        seed = seeds.run_seed() if "PL_GLOBAL_SEED" in os.environ else self._own_seed
        return seeds.derive_seed(seed, self.trainer.current_epoch, *place)

    def reseed(self, *place: int | str) -> None:
        seeds.reseed(self._seed(*place), self.trainer.strategy.root_device)

    def seed_epoch(self, loaders: CombinedLoader) -> None:
        """Call this right before the loaders are started."""
        for number, loader in enumerate(loaders.flattened):
            _set_sampler_epoch(loader, self.trainer.current_epoch)
            for owner in (loader, getattr(loader, "sampler", None)):
                if isinstance(generator := getattr(owner, "generator", None), torch.Generator):
                    generator.manual_seed(self._seed("generator", number))
        self.reseed("loaders")

    def start(self, fetcher: _DataFetcher, done: int, saved: list[FeedState] | None) -> None:
        """Begin an epoch after `done` batches. `saved` is each process's state, if this is a resume."""
        loaders, sampler = fetcher.combined_loader, getattr(self.trainer.train_dataloader, "sampler", None)
        self._fetcher, self._batch = fetcher, 0
        self._sampler = sampler if isinstance(sampler, SeededSampler) else None
        own = saved[self.trainer.global_rank] if saved and len(saved) == self.trainer.world_size else {}
        if self.trainer.current_epoch or own.get("loaders") or (done and self._sampler):
            self.seed_epoch(loaders)  # else Lightning has just started them
            if self._sampler:
                self._sampler.start_at(done)
            if own.get("loaders"):
                loaders._load_state_dicts(own["loaders"])
            iter(fetcher)
        if self._sampler or own.get("loaders"):
            self._batch, fetcher.fetched = done, fetcher.fetched + done
        elif saved is not None:
            self._replay(done, own.get("last_batch"))

    def _replay(self, count: int, expected: int | None) -> None:
        if count:
            log.info(f"Loading the epoch's first {count:,} batches again, to go on from the same place.")
        while self._batch < count and self._load() is not None:
            pass
        assert self._fetcher is not None
        keeps_workers = (
            getattr(each, "persistent_workers", False) for each in self._fetcher.combined_loader.flattened
        )
        if self.trainer.current_epoch and any(keeps_workers):
            log.warning("This resume is not exact: a loader has persistent workers, whose state is lost.")
        elif ranks.anyone(count and self._last_batch != expected):
            log.warning("This resume is not exact: the loader does not give the batches that it gave before.")

    def for_next_batch(self) -> _DataFetcher:
        if isinstance(self._fetcher, _PrefetchDataFetcher):
            return cast(_DataFetcher, self)
        self.reseed("step", self.trainer.global_step)  # `training_step(dataloader_iter)` loads for itself
        return cast(_DataFetcher, self._fetcher)

    @property
    def done(self) -> bool:
        return self._fetcher is None or self._fetcher.done

    def __next__(self) -> tuple[object, int, int]:
        started, batch = time.perf_counter(), self._batch
        loaded = self._load()
        self.waited += time.perf_counter() - started
        if loaded is None:
            raise StopIteration
        seed = (
            self._sampler.step_seed(batch) if self._sampler else self._seed(batch, self.trainer.global_rank)
        )
        seeds.reseed(seed, self.trainer.strategy.root_device)
        return loaded

    def _load(self) -> tuple[object, int, int] | None:
        assert self._fetcher is not None
        if not self._sampler:
            seeds.reseed(self._seed("load", self._batch))
        if self._fetcher.length is None:  # Lightning then reads one batch ahead
            self._before_look_ahead = self._fetcher.combined_loader._state_dicts()
        loaded = next(self._fetcher, None)
        self._batch += 1
        if loaded is not None and not self._sampler:
            self._last_batch = fingerprint(loaded[0])
        return loaded

    def state(self, in_epoch: bool) -> FeedState:
        if self._fetcher is None or self._fetcher.iterator is None:
            return {}
        loaders = self._fetcher.combined_loader
        states = (
            self._before_look_ahead if in_epoch and self._fetcher.length is None else loaders._state_dicts()
        )
        # A stateful DataLoader that is restored at an epoch's end would find the next one empty.
        restores = in_epoch or not any(isinstance(loader, DataLoader) for loader in loaders.flattened)
        is_whole = len(states) == len(loaders.flattened)
        return {"last_batch": self._last_batch, "loaders": states if restores and is_whole else []}

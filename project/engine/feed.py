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
from project.engine.generators import find_generators, get_state, set_state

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

    def seed_epoch(self, loaders: CombinedLoader, generator_states: list[object] | None = None) -> None:
        """Call this right before the loaders are started."""
        for loader in loaders.flattened:
            _set_sampler_epoch(loader, self.trainer.current_epoch)
        sampler = getattr(loaders.iterables, "sampler", None)
        self._sampler = sampler if isinstance(sampler, SeededSampler) else None
        self._generators = [] if self._sampler else list(find_generators(loaders.flattened))
        if generator_states and len(generator_states) == len(self._generators):
            for generator, state in zip(self._generators, generator_states, strict=True):
                set_state(generator, state)
        self._generators_at_start = list(map(get_state, self._generators))
        self.reseed("loaders")

    def start(self, fetcher: _DataFetcher, done: int, saved: list[FeedState] | None) -> None:
        """Begin an epoch after `done` batches. `saved` is each process's state, if this is a resume."""
        loaders, self._fetcher, self._batch = fetcher.combined_loader, fetcher, 0
        own = saved[self.trainer.global_rank] if saved and len(saved) == self.trainer.world_size else {}
        restores = own.get("loaders") or own.get("generators") or (done and self._sampler)
        if self.trainer.current_epoch or restores:  # Lightning has just started the first epoch's loaders
            self.seed_epoch(loaders, own.get("generators"))
            if self._sampler:
                self._sampler.start_at(done)
            if own.get("loaders"):
                loaders._load_state_dicts(own["loaders"])
            iter(fetcher)
        if self._sampler or own.get("loaders"):
            self._batch, fetcher.fetched = done, fetcher.fetched + done
        elif saved is not None and (reason := self._replay(loaders, done, own.get("last_batch"))) and saved:
            log.warning(f"This resume is not exact: {reason}.")

    def _replay(self, loaders: CombinedLoader, count: int, expected: int | None) -> str | None:
        """Return why the run will not go on as an unbroken one would, if there is a reason."""
        if count:
            log.info(f"Loading the epoch's first {count:,} batches again, to go on from the same place.")
        while self._batch < count and self._load() is not None:
            pass
        epoch, reloads_every = self.trainer.current_epoch, self.trainer.reload_dataloaders_every_n_epochs  # type: ignore[attr-defined]
        if epoch and any(getattr(loader, "persistent_workers", False) for loader in loaders.flattened):
            return "a loader has persistent workers, whose state is lost"
        if reloads_every and epoch % reloads_every:
            return "the loader is made anew, in an epoch in which it would have been kept"
        if ranks.anyone(count and self._last_batch != expected):
            return "the loader does not give the batches that it gave before"
        return None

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
        return {
            "last_batch": self._last_batch,
            "loaders": states if restores and is_whole else [],
            "generators": self._generators_at_start if in_epoch else list(map(get_state, self._generators)),
        }

"""Work on images that is done once: a frozen backbone's features, or decoded pixels."""

import math
import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from project.core.construct import describe, is_plain, source_code
from project.core.errors import UnreadableError, require
from project.core.seeds import derive_seed, reseed
from project.data.augment import SPARE, apply_augment, takes_whole_picture
from project.data.images import ImageFile, covering_size, resize, to_tensor
from project.data.index import SPLITS, Index, Rows
from project.data.loader import Batches, Sample, make_loader, stack
from project.data.sampler import EvalBatches, Shard
from project.data.sources.source import Source
from project.data.store import CacheJob, Encoder, Entries, Store, make_key
from project.spec import Batch, InputSpec
from project.tasks.image.drafts import draft

ENCODE_BATCH = 16


class Images(Protocol):
    """What a cache needs of the data module that has it."""

    index: Index
    source: Source
    input_spec: InputSpec
    augment: Callable[[Tensor], Tensor] | None
    cache_dir: Path
    cache_views: int

    def open(self, row: int) -> AbstractContextManager[ImageFile]: ...
    def pixels(self, row: int, training: bool = False) -> Tensor: ...
    def report_problems(self, batch: Batch) -> None: ...
    def workers(self) -> int: ...


class ImageCache:
    """Holds one or more views of each row, in neighbouring places of a list of keys."""

    entries: Entries

    def __init__(self, data: Images, rows: Rows, views: list[list[object]]) -> None:
        """`views` names the views of an evaluated image, then those of a training image."""
        self.data = data
        self.trains = data.index.splits == SPLITS.index("train")
        counts = np.where(self.trains[rows], len(views[1]), len(views[0]))
        self.rows = np.repeat(rows, counts)
        self.first = np.full(len(data.index), -1)
        self.first[rows] = np.cumsum(counts) - counts
        keys = []
        for row in rows.tolist():
            identity = data.source.identity(data.index, row)
            keys += [make_key(identity, view) for view in views[int(self.trains[row])]]
        self.keys = np.array(keys, "S16")

    def job(self) -> CacheJob:
        raise NotImplementedError

    def get(self, row: int, training: bool) -> Tensor | None:
        """None for a row that has to be decoded, such as a test image after `fit`."""
        return None if self.first[row] < 0 else self._get(row, training)

    def _get(self, row: int, training: bool) -> Tensor | None:
        raise NotImplementedError

    def _use(self, entries: Entries) -> None:
        self.entries = entries

    def _load(self, place: int) -> Sample:
        raise NotImplementedError

    def _receive(self, batch: Batch) -> Batch:
        lost = {int(self.rows[place]): reason for place, reason in batch.get("unreadable", {}).items()}
        self.data.report_problems(batch | {"unreadable": lost})
        return batch

    def _batches(self, places: Rows, batch_size: int) -> Iterator[tuple[list[int], Tensor]]:
        batches, draws = Batches(self._load, stack, self._receive), EvalBatches(places, batch_size, Shard())
        for batch in make_loader(batches, draws, self.data.workers()):
            if len(batch["index"]):
                yield batch["index"].tolist(), batch["input"]


class CachedFeatures(ImageCache):
    def __init__(self, data: Images, rows: Rows, encoder: Encoder) -> None:
        self.extra_views = data.cache_views if data.augment else 0
        self._encoder = encoder
        recipe = describe(data.augment)
        require(
            not self.extra_views or is_plain(recipe),
            "data.cache_views needs an augmentation whose settings are known: name it in the config.",
        )
        augmented = [(view, recipe, source_code(data.augment)) for view in range(self.extra_views)]
        super().__init__(data, rows, [["plain"], ["plain", *augmented]])

    def job(self) -> CacheJob:
        store = Store(self.data.cache_dir / "features", np.float32, self._encoder.fingerprint())
        return CacheJob("features", store, self.keys, self._encoder.width * 4, self._produce, self._use)

    def _get(self, row: int, training: bool) -> Tensor:
        place = self.first[row] + (random.randint(0, self.extra_views) if training else 0)
        if (features := self.entries.get(place)) is None:
            self.entries.require_not_deleted(place)
            self.data.pixels(row)  # raises, with the reason why it was not cached
            raise UnreadableError(f"{self.data.index.path(row)} could not be read when it was to be cached.")
        return torch.tensor(features)

    def _load(self, place: int) -> Sample:
        row = self.rows[place]
        view = int(place - self.first[row])
        reseed(derive_seed(self.data.index.name(row), view))  # not the run's seed, so that runs share views
        return {"input": self.data.pixels(row, training=view > 0)}

    def _produce(self, places: Rows) -> Iterator[tuple[int, NDArray[Any]]]:
        for done, pixels in self._batches(places, ENCODE_BATCH):
            # Kernels round by the batch's size. A fixed one makes an interrupted build equal a whole one.
            features = self._encoder(pixels[torch.arange(ENCODE_BATCH) % len(done)])
            yield from zip(done, features[: len(done)].numpy(), strict=True)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_encoder": None}  # a spawned worker needs no model


class CachedPixels(ImageCache):
    """Evaluation's exact view, or for training the whole image at a size that leaves room to crop."""

    def __init__(self, data: Images, rows: Rows) -> None:
        self.whole = takes_whole_picture(data.augment)
        super().__init__(data, rows, [["plain"], [("whole", SPARE) if self.whole else "plain"]])

    def job(self) -> CacheJob:
        spec = self.data.input_spec
        recipe = (spec.size, spec.crop, spec.crop_mode, spec.interpolation, spec.mean)
        store = Store(self.data.cache_dir / "pixels", np.uint8, *recipe)
        room = np.where(self.trains[self.rows] & self.whole, 4 / 3 / SPARE**2, 1)
        return CacheJob(
            "pixels", store, self.keys, 3 * math.prod(spec.size or ()) * room, self._produce, self._use
        )

    def _get(self, row: int, training: bool) -> Tensor | None:
        stored = self.entries.get(self.first[row])
        if stored is None or training != self.trains[row]:
            return None
        assert self.data.input_spec.size is not None
        pixels = torch.tensor(stored).permute(2, 0, 1)
        return apply_augment(self.data.augment, pixels, self.data.input_spec.size) if training else pixels

    def _load(self, place: int) -> Sample:
        row = self.rows[place]
        if not (self.whole and self.trains[row]):
            return {"input": self.data.pixels(row)}
        with self.data.open(row) as opened:
            height, width = covering_size(
                opened.height, opened.width, replace(self.data.input_spec, crop=SPARE)
            )
            pixels = to_tensor(draft(opened, opened.height / height))
        return {"input": resize(pixels, (height, width)) if height < opened.height else pixels}

    def _produce(self, places: Rows) -> Iterator[tuple[int, NDArray[Any]]]:
        for (place,), pixels in self._batches(places, 1):
            yield place, pixels[0].permute(1, 2, 0).numpy()

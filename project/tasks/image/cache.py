"""Work on images that is done once: a frozen backbone's features, or decoded pixels."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import default_collate

from project.core.errors import UnreadableError
from project.core.seeds import derive_seed, reseed
from project.data.augment import SPARE, apply_augment, takes_whole_picture, view_recipes
from project.data.encoder import Encoder
from project.data.gather import CachedArray
from project.data.images import ImageFile, covering_size, resize, stack_pixels, to_tensor
from project.data.index import SPLITS, Index, Rows
from project.data.loader import Batches, Sample, handover_size, make_loader
from project.data.sampler import EvalBatches, Shard
from project.data.sources.source import Source
from project.data.store import CacheJob, Entries, Store, make_key
from project.spec import Batch, InputSpec
from project.tasks.image.drafts import draft
from project.tasks.image.on_device import canvas_size, on_canvas

ROWS_PER_WORKER = 100  # fewer are decoded sooner than a worker starts
MEASURED_FILES = 32


class Images(Protocol):
    """What a cache needs of the data module that has it."""

    index: Index
    source: Source
    input_spec: InputSpec
    augment: Callable[[Tensor], Tensor] | None
    cache_dir: Path
    cache_views: int
    white_level: int | None
    augment_on: Literal["workers", "device"]

    def open(self, row: int) -> AbstractContextManager[ImageFile]: ...
    def pixels(self, row: int, training: bool = False) -> Tensor: ...
    def report_problems(self, batch: Batch) -> None: ...
    def workers(self) -> int: ...
    def idle_workers(self, shares: int) -> int: ...
    def keep_resident(self, arrays: Sequence[CachedArray]) -> bool: ...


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
        keys, level = [], [data.white_level] if data.white_level else []
        for row in rows.tolist():
            identity = data.source.identity(data.index, row)
            keys += [make_key(identity, view, *level) for view in views[int(self.trains[row])]]
        self.keys = np.array(keys, "S16")

    def job(self) -> CacheJob:
        raise NotImplementedError

    def get(self, row: int, training: bool) -> Sample | None:
        """None for a row that has to be decoded, such as a test image after `fit`."""
        raise NotImplementedError

    def gather(self, rows: Rows, seeds: list[int] | None) -> Batch | None:
        """The same for a batch, with its samples' seeds in training. None if it must be loaded one by one."""
        raise NotImplementedError

    def _receive(self, batch: Batch) -> Batch:
        lost = {int(self.rows[place]): reason for place, reason in batch.get("unreadable", {}).items()}
        self.data.report_problems(batch | {"unreadable": lost})
        return batch


class CachedFeatures(ImageCache):
    def __init__(self, data: Images, rows: Rows, encoder: Encoder) -> None:
        self.extra_views = data.cache_views if data.augment else 0
        self._encoder = encoder
        super().__init__(data, rows, [["plain"], ["plain", *view_recipes(data.augment, self.extra_views)]])

    def job(self) -> CacheJob:
        store = Store(self.data.cache_dir / "features", np.float32, self._encoder.fingerprint())
        return CacheJob("features", store, self.keys, self._encoder.width * 4, self._produce, self._use)

    def get(self, row: int, training: bool) -> Sample | None:
        if self.first[row] < 0:
            return None
        place = self.first[row] + (random.randint(0, self.extra_views) if training else 0)
        if (features := self.entries.get(place)) is None:
            self.entries.require_not_deleted(place)
            self.data.pixels(row)  # raises, with the reason why it was not cached
            raise UnreadableError(f"{self.data.index.path(row)} could not be read when it was to be cached.")
        return {"input": torch.tensor(features)}

    def gather(self, rows: Rows, seeds: list[int] | None) -> Batch | None:
        if (places := self.first[rows]).min() < 0:
            return None
        if seeds and self.extra_views and self.data.augment_on == "device":
            places += np.array(seeds) % (self.extra_views + 1)
        elif seeds and self.extra_views:  # as `get` draws them
            places += [random.Random(seed).randint(0, self.extra_views) for seed in seeds]
        return {"input": self.features.take(places)} if self.features.holds(places) else None

    def _use(self, entries: Entries) -> None:
        self.entries = entries
        self.features = CachedArray(entries, np.arange(len(self.keys)), [self._encoder.width])
        self.data.keep_resident([self.features])

    def _load(self, place: int) -> Sample:
        row = self.rows[place]
        if view := int(place - self.first[row]):
            # Not the run's seed, so that runs share views.
            reseed(derive_seed(self.data.index.name(row), view))
        return {"input": self.data.pixels(row, training=view > 0)}

    def _produce(self, places: Rows) -> Iterator[tuple[int, NDArray[np.float32]]]:
        encoder, workers = self._encoder, self.data.workers()
        size = handover_size(3 * math.prod(self.data.input_spec.size or ()), len(places), workers)
        batches, draws = Batches(self._load, _stacked, self._receive), EvalBatches(places, size, Shard())
        loader = make_loader(batches, draws, min(workers, len(draws)), pin=encoder.device.type == "cuda")
        pieces = ((batch["index"].tolist(), batch.get("input")) for batch in loader)
        for done, features in encoder.stream(pieces):
            yield from zip(done, features, strict=True)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_encoder": None}  # a spawned worker needs no model


class CachedPixels(ImageCache):
    """Evaluation's exact view, or for training the whole image at a size that leaves room to crop.

    For the device, that is its canvas, followed by its true shape.
    """

    def __init__(self, data: Images, rows: Rows) -> None:
        assert data.input_spec.size is not None
        self.size, self.on_device = data.input_spec.size, data.augment_on == "device"
        self.whole = takes_whole_picture(data.augment)
        roomy = ("canvas" if self.on_device else "whole", SPARE)
        super().__init__(data, rows, [["plain"], [roomy if self.whole else "plain"]])
        self.is_whole = self.trains[self.rows] & self.whole
        self.gathers_training = self.on_device or data.augment is None  # workers augment one by one

    def job(self) -> CacheJob:
        spec = self.data.input_spec
        recipe = (spec.size, spec.crop, spec.crop_mode, spec.interpolation, spec.mean)
        store = Store(self.data.cache_dir / "pixels", np.uint8, *recipe)
        self.entry_bytes = 3 * np.where(self.is_whole, self._whole_pixels(), math.prod(self.size))
        return CacheJob("pixels", store, self.keys, self.entry_bytes, self._produce, self._use)

    def get(self, row: int, training: bool) -> Sample | None:
        if training and self.on_device:
            batch = self.gather(np.array([row]), [0])
            return batch and {key: value[0].cpu() for key, value in batch.items()}
        stored = self.entries.get(self.first[row]) if self.first[row] >= 0 else None
        if stored is None or training != self.trains[row]:
            return None
        augment = self.data.augment if training else None
        return {"input": apply_augment(augment, stored.transpose(2, 0, 1), self.size)}

    def gather(self, rows: Rows, seeds: list[int] | None) -> Batch | None:
        places, array = self.first[rows], self.canvases if seeds and self.whole else self.views
        if (seeds and not self.gathers_training) or not array.holds(places):
            return None
        batch = {"input": array.take(places).permute(0, 3, 1, 2)}
        return batch if array is self.views else batch | {"shape": self.shapes.take(places).view(torch.int64)}

    def _use(self, entries: Entries) -> None:
        self.entries, canvases = entries, np.flatnonzero(self.is_whole & self.on_device)
        self.views = CachedArray(entries, np.flatnonzero(~self.is_whole), (*self.size, 3))
        self.canvases = CachedArray(entries, canvases, (*canvas_size(self.size), 3))
        self.shapes = CachedArray(entries, canvases, [16], skip=self.canvases.item_bytes)
        if self.gathers_training and self.data.keep_resident([self.views, self.canvases]):
            self.shapes.keep_on(torch.device("cpu"))

    def _whole_size(self, opened: ImageFile) -> tuple[int, int]:
        roomy = covering_size(opened.height, opened.width, replace(self.data.input_spec, crop=SPARE))
        return roomy if roomy[0] < opened.height else (opened.height, opened.width)

    def _whole_pixels(self) -> float:
        """In one whole image, on average."""
        canvas = math.prod(canvas_size(self.size))
        if self.on_device:
            return canvas
        rows, sizes = self.rows[self.is_whole], []
        for row in rows[:: len(rows) // MEASURED_FILES + 1]:
            with suppress(UnreadableError), self.data.open(row) as opened:
                sizes.append(math.prod(self._whole_size(opened)))
        return fmean(sizes or [canvas])

    def _load(self, place: int) -> Sample:
        row = self.rows[place]
        if not self.is_whole[place]:
            return {"input": self.data.pixels(row).permute(1, 2, 0)}
        with self.data.open(row) as opened:
            if self.on_device:
                pixels, shape = on_canvas(opened, self.size).values()
                return {"input": torch.cat([pixels.permute(1, 2, 0).flatten(), shape.view(torch.uint8)])}
            size = self._whole_size(opened)
            return {"input": resize(to_tensor(draft(opened, opened.height / size[0])), size).permute(1, 2, 0)}

    def _produce(self, places: Rows) -> Iterator[tuple[int, NDArray[np.uint8]]]:
        workers = self.data.idle_workers(len(places) // ROWS_PER_WORKER)
        draws = EvalBatches(places, handover_size(self.entry_bytes.mean(), len(places), workers), Shard())
        batches = Batches(self._load, _joined, self._receive)
        for batch in make_loader(batches, draws, min(workers, len(draws))):
            end = 0
            for place, shape in zip(batch["index"].tolist(), batch.get("shapes", ()), strict=True):
                start, end = end, end + math.prod(shape)
                yield place, batch["input"].numpy()[start:end].reshape(shape)


def _stacked(samples: list[Sample]) -> Batch:
    return {"input": stack_pixels([sample["input"] for sample in samples])}


def _joined(samples: list[Sample]) -> Batch:
    """Arrays of any shapes in one tensor, since each tensor that a worker hands over costs system calls."""
    shapes, flat = [tuple(s["input"].shape) for s in samples], [s["input"].flatten() for s in samples]
    # `default_collate` writes straight into shared memory.
    return {
        "input": default_collate(flat).flatten() if len(set(shapes)) == 1 else torch.cat(flat),
        "shapes": shapes,
    }

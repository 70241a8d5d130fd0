"""Work on images that is done once: a frozen backbone's features, or decoded pixels."""

import math
import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Literal, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import default_collate

from project.core.errors import UnreadableError
from project.data.augment import SPARE, apply_augment, takes_whole_picture, view_recipes
from project.data.encoder import Encoder
from project.data.feature_cache import FeatureCache, Owner, Recipe
from project.data.gather import CachedArray
from project.data.images import ImageFile, covering_size, resize, to_tensor
from project.data.index import Rows
from project.data.loader import Batches, Sample, handover_size, make_loader
from project.data.sampler import EvalBatches, Shard
from project.data.sources.source import Source
from project.data.splits import TRAIN
from project.data.store import CacheJob, Entries, Store, make_key
from project.spec import Batch
from project.tasks.image.drafts import draft
from project.tasks.image.on_device import canvas_size, on_canvas

ROWS_PER_WORKER = 100  # fewer are decoded sooner than a worker starts
MEASURED_FILES = 32


class Images(Owner, Protocol):
    source: Source
    augment: Callable[[Tensor], Tensor] | None
    cache_views: int
    white_level: int | None
    augment_on: Literal["workers", "device"]

    def open(self, row: int) -> AbstractContextManager[ImageFile]: ...
    def pixels(self, row: int, training: bool = False) -> Tensor: ...


class CachedFeatures:
    """Draws one of a training image's cached views."""

    def __init__(self, data: Images, rows: Rows, encoder: Encoder) -> None:
        self.data, self.views = data, data.cache_views if data.augment else 0
        views = [_view_key(data, view) for view in ("plain", *view_recipes(data.augment, self.views))]
        identity, recipe = partial(data.source.identity, data.index), Recipe([encoder.fingerprint()], views)
        self.features = FeatureCache(data, rows, encoder, self._pixels, self.views, False, identity, recipe)

    def job(self) -> CacheJob:
        return self.features.job()

    def get(self, row: int, training: bool) -> Sample | None:
        """None for a row that has to be decoded, such as a test image after `fit`."""
        features = self.features.get(row, random.randint(0, self.views) if training else 0)
        return None if features is None else {"input": features}

    def gather(self, rows: Rows, seeds: list[int] | None) -> Batch | None:
        """The same for a batch, with its samples' seeds in training. None if it must be loaded one by one."""
        views: Rows | int = 0
        if seeds and self.views and self.data.augment_on == "device":
            views = np.array(seeds) % (self.views + 1)
        elif seeds and self.views:  # as `get` draws them
            views = np.array([random.Random(seed).randint(0, self.views) for seed in seeds])
        features = self.features.gather(rows, views)
        return None if features is None else {"input": features}

    def embed(self, rows: Rows) -> Tensor | None:
        """None for maps, all of which might not fit in memory."""
        array = self.features.array
        return self.features.gather(rows) if array and len(array.shape) == 1 else None

    def _pixels(self, row: int, view: int) -> Tensor:
        return self.data.pixels(row, training=view > 0)


class CachedPixels:
    """Evaluation's exact view, or for training the whole image at a size that leaves room to crop.

    For the device, that is its canvas, followed by its true shape.
    """

    def __init__(self, data: Images, rows: Rows) -> None:
        assert data.input_spec.size is not None
        self.data, self.rows, self.size = data, rows, data.input_spec.size
        self.on_device, self.whole = data.augment_on == "device", takes_whole_picture(data.augment)
        self.trains, self.first = data.index.splits == TRAIN, np.full(len(data.index), -1)
        self.first[rows] = np.arange(len(rows))
        self.is_whole = self.trains[rows] & self.whole
        self.gathers_training = self.on_device or data.augment is None  # workers augment one by one

    def job(self) -> CacheJob:
        data, spec = self.data, self.data.input_spec
        recipe = (spec.size, spec.crop, spec.crop_mode, spec.interpolation, spec.mean)
        store = Store(data.cache_dir / "pixels", np.uint8, *recipe)
        self.entry_bytes = 3 * np.where(self.is_whole, self._whole_pixels(), math.prod(self.size))
        views = ["plain", ("canvas" if self.on_device else "whole", SPARE)]
        keys = [
            make_key(data.source.identity(data.index, row), *_view_key(data, views[is_whole]))
            for row, is_whole in zip(self.rows.tolist(), self.is_whole.tolist(), strict=True)
        ]
        return CacheJob("pixels", store, np.array(keys, "S16"), self.entry_bytes, self._produce, self._use)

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
        if self.gathers_training and self.data.delivery.keep_resident([self.views, self.canvases]):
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
        workers = self.data.delivery.idle_workers(len(places) // ROWS_PER_WORKER)
        draws = EvalBatches(places, handover_size(self.entry_bytes.mean(), len(places), workers), Shard())
        batches = Batches(self._load, _joined, self._receive)
        for batch in make_loader(batches, draws, min(workers, len(draws))):
            end = 0
            for place, shape in zip(batch["index"].tolist(), batch.get("shapes", ()), strict=True):
                start, end = end, end + math.prod(shape)
                yield place, batch["input"].numpy()[start:end].reshape(shape)

    def _receive(self, batch: Batch) -> Batch:
        lost = {int(self.rows[place]): reason for place, reason in batch.get("unreadable", {}).items()}
        self.data.delivery.report_problems(batch | {"unreadable": lost})
        return batch


ImageCache = CachedFeatures | CachedPixels


def _view_key(data: Images, view: object) -> list[object]:
    return [view, data.white_level] if data.white_level else [view]


def _joined(samples: list[Sample]) -> Batch:
    """Arrays of any shapes in one tensor, since each tensor that a worker hands over costs system calls."""
    shapes, flat = [tuple(s["input"].shape) for s in samples], [s["input"].flatten() for s in samples]
    # `default_collate` writes straight into shared memory.
    return {
        "input": default_collate(flat).flatten() if len(set(shapes)) == 1 else torch.cat(flat),
        "shapes": shapes,
    }

"""Work on videos that is done once: reading their timing, and a frozen extractor's features."""

import logging
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset, get_worker_info

from project.core.batches import send
from project.core.errors import UnreadableError
from project.core.seeds import derive_seed
from project.data.augment import view_recipes
from project.data.encoder import Encoder
from project.data.gather import CachedArray
from project.data.index import Index, Rows
from project.data.loader import HANDOVER_BYTES, make_loader
from project.data.module import DataModule
from project.data.splits import TRAIN
from project.data.store import CacheJob, Entries, Store, make_key
from project.tasks.video.decoding import Timing
from project.tasks.video.steps import Steps, is_video_file, timing_of, video_identity

log = logging.getLogger(__name__)
VIDEOS_PER_WORKER = 16
Augmentation = Callable[[Tensor], Tensor] | None


def _keys(index: Index, rows: Rows, *more: object, white_level: int | None = None) -> NDArray[np.bytes_]:
    more += (white_level,) if white_level else ()
    return np.array([make_key(video_identity(index.path(row)), *more) for row in rows.tolist()], "S16")


def cached_timings(data: DataModule) -> Entries:
    """The timing of each row that is a video file. Any row that cannot be read is reported."""
    index, store = data.index, Store(data.cache_dir / "timing", np.float64)

    def read(rows: list[int]) -> Iterator[Timing | None]:
        files = sum(is_video_file(index.path(row)) for row in rows)
        if files > 200:
            log.info(f"Reading the timing of {files:,} videos, once.")
        workers = min(data.idle_workers(files // VIDEOS_PER_WORKER), files)
        for row, found in zip(rows, make_loader(_Timings(index), rows, workers), strict=True):
            if isinstance(found, str):
                data.note_unreadable(row, found)
            # That of frame folders and features is quickly found, and depends on settings.
            yield found if not isinstance(found, str) and is_video_file(index.path(row)) else None

    return store.fill(_keys(index, np.arange(len(index))), read)


class _Timings(Dataset[Timing | str]):
    """A row's timing, or why it has none."""

    def __init__(self, index: Index) -> None:
        self.index = index

    def __getitem__(self, row: int) -> Timing | str:
        try:
            return timing_of(self.index.path(row), 1, None)
        except UnreadableError as error:
            return str(error)


class CachedVideos:
    """The (T, D) features of each row. After a training video's come those of its augmented `views`."""

    entries: Entries

    def __init__(
        self, data: DataModule, rows: Rows, steps: Callable[[int], Steps], augment: Augmentation, views: int
    ) -> None:
        rows = np.setdiff1d(rows, list(data.unreadable))
        counts = np.where(data.index.splits[rows] == TRAIN, 1 + views, 1)
        self.data, self.steps, self.augment, self.views = data, steps, augment, views
        self.rows = np.repeat(rows, counts)
        self.places = np.full(len(data.index), -1)  # of each row's plain view
        self.places[rows] = np.cumsum(counts) - counts

    def job(self, encoder: Encoder, frame_rate: float | None, white_level: int | None) -> CacheJob:
        data = self.data
        store = Store(
            data.cache_dir / "features", np.float32, "video", encoder.fingerprint(), data.input_spec
        )
        steps = [self.steps(row) for row in self.rows.tolist()]
        self.lengths, self.width = np.array([len(own) for own in steps], np.int64), encoder.width
        self.durations = np.array([own.duration for own in steps])
        sizes = self.lengths * self.width * 4
        keys = _keys(data.index, self.rows, frame_rate, white_level=white_level)
        for view, recipe in enumerate(view_recipes(self.augment, self.views), start=1):
            own = np.arange(len(keys)) - self.places[self.rows] == view
            keys[own] = _keys(data.index, self.rows[own], frame_rate, recipe, white_level=white_level)
        return CacheJob(
            "features", store, keys, sizes, lambda places: self._produce(places, encoder), self._use
        )

    def get(self, row: int, view: int) -> NDArray[Any] | None:
        """None for a row that was not to be cached."""
        if row in self.data.unreadable:
            raise UnreadableError(self.data.unreadable[row])
        if (place := self.places[row]) < 0:
            return None
        if (features := self.entries.get(place + view)) is None:
            self.entries.require_not_deleted(place + view)
            raise UnreadableError(f"{self.data.index.path(row)} could not be decoded.")  # by another process
        return features

    def gather(self, places: Rows, steps: list[Rows]) -> Tensor:
        """(B, T, D): some steps of each place, with zeros after the shorter ones."""
        lengths = np.array([len(own) for own in steps])
        padding = np.arange(lengths.max()) >= lengths[:, None]
        within = np.zeros(padding.shape, np.int64)
        within[~padding] = np.concatenate(steps)
        features = self.features.take(places.repeat(lengths.max()), within.ravel()).view(*padding.shape, -1)
        return (
            features.masked_fill_(send(padding[..., None], features.device), 0) if padding.any() else features
        )

    def _use(self, entries: Entries) -> None:
        self.entries = entries
        self.features = CachedArray(entries, np.arange(len(self.rows)), [self.width], self.lengths)
        self.data.keep_resident([self.features])

    def _pieces(self, place: int) -> Iterator[Tensor]:
        row, frames = self.rows[place], int(HANDOVER_BYTES / (3 * math.prod(self.data.input_spec.size or ())))
        if not ((view := int(place - self.places[row])) and self.augment):
            return self.steps(row).pieces(frames)
        seed = derive_seed(self.data.index.name(row), view)  # not the run's, so that runs share views
        return self.steps(row).augmented_pieces(frames, self.augment, seed)

    def _produce(self, places: Rows, encoder: Encoder) -> Iterator[tuple[int, NDArray[Any]] | None]:
        begun: dict[int, list[NDArray[np.float32]]] = {}
        workers = min(self.data.workers(), len(places))
        loader = make_loader(_Pieces(self._pieces, places), None, workers, pin=encoder.device.type == "cuda")
        for (place, ends, failure), features in encoder.stream(loader):
            begun.setdefault(place, []).append(features)
            parts = begun.pop(place) if ends else []
            if failure:
                self.data.note_unreadable(int(self.rows[place]), failure)
            yield (place, np.concatenate(parts)) if ends and not failure else None


class _Pieces(IterableDataset[Any]):
    """Each video's pieces, then its end. A tag is the place, whether it ends, and why it has failed."""

    def __init__(self, pieces: Callable[[int], Iterator[Tensor]], places: Rows) -> None:
        self.pieces, self.places = pieces, places

    def __iter__(self) -> Iterator[tuple[tuple[int, bool, str], Tensor | None]]:
        worker = get_worker_info()
        for place in (self.places[worker.id :: worker.num_workers] if worker else self.places).tolist():
            failure = ""
            try:
                yield from (((place, False, ""), piece) for piece in self.pieces(place))
            except UnreadableError as error:
                failure = str(error)
            yield (place, True, failure), None


def cached_strip(data: DataModule, steps: Steps, row: int, count: int, height: int) -> NDArray[np.uint8]:
    """Evenly spaced frames side by side, to draw a timeline under."""
    store = Store(data.cache_dir / "strips", np.uint8, count, height)
    keys = _keys(data.index, np.array([row]), white_level=steps.white_level)
    if (strip := store.find(keys).get(0)) is None:
        times = (np.arange(count) + 0.5) * steps.duration / count
        frames = steps.frames(times, lambda h, w: (height, max(round(height * w / h), 1)))
        strip = torch.cat(list(frames), dim=2).permute(1, 2, 0).numpy()
        with store.writer() as add:
            add(keys[0], strip)
    return strip

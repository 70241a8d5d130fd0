"""Work on videos that is done once: reading their timing, and a frozen extractor's features."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import IterableDataset, get_worker_info

from project.core.errors import UnreadableError
from project.data.index import Index, Rows
from project.data.loader import make_loader
from project.data.module import DataModule
from project.data.store import CacheJob, Encoder, Entries, Store, make_key
from project.tasks.video.decoding import Timing
from project.tasks.video.steps import Steps, is_video_file, timing_of, video_identity

log = logging.getLogger(__name__)


def _keys(index: Index, rows: Rows, *more: object) -> NDArray[np.bytes_]:
    return np.array([make_key(video_identity(index.path(row)), *more) for row in rows.tolist()], "S16")


def cached_timings(data: DataModule) -> Entries:
    """The timing of each row that is a video file. Any row that cannot be read is reported."""
    index, store = data.index, Store(data.cache_dir / "timing", np.float64)
    keys = _keys(index, np.arange(len(index)))
    missing = store.find(keys).missing.tolist()
    if sum(is_video_file(index.path(row)) for row in missing) > 200:
        log.info(f"Reading the timing of {len(missing):,} videos, once.")

    def read(row: int) -> Timing | None:
        try:
            timing = timing_of(index.path(row), 1, None)
        except UnreadableError as error:
            data.note_unreadable(row, str(error))
            return None
        # That of frame folders and features is quickly found, and depends on settings.
        return timing if is_video_file(index.path(row)) else None

    return store.fill(keys, read)


class CachedVideos:
    """The (T, D) features of each row."""

    entries: Entries

    def __init__(self, data: DataModule, rows: Rows, steps: Callable[[int], Steps]) -> None:
        self.data, self.rows, self.steps = data, np.setdiff1d(rows, list(data.unreadable)), steps
        self.places = np.full(len(data.index), -1)
        self.places[self.rows] = np.arange(len(self.rows))

    def job(self, encoder: Encoder, frame_rate: float | None) -> CacheJob:
        data = self.data
        store = Store(
            data.cache_dir / "features", np.float32, "video", encoder.fingerprint(), data.input_spec
        )
        sizes = np.array([len(self.steps(row)) for row in self.rows.tolist()]) * encoder.width * 4
        keys = _keys(data.index, self.rows, frame_rate)
        return CacheJob(
            "features", store, keys, sizes, lambda places: self._produce(places, encoder), self._use
        )

    def get(self, row: int) -> NDArray[Any] | None:
        """None for a row that was not to be cached."""
        if row in self.data.unreadable:
            raise UnreadableError(self.data.unreadable[row])
        if (place := self.places[row]) < 0:
            return None
        if (features := self.entries.get(place)) is None:
            self.entries.require_not_deleted(place)
            raise UnreadableError(f"{self.data.index.path(row)} could not be decoded.")  # by another process
        return features

    def _use(self, entries: Entries) -> None:
        self.entries = entries

    def _produce(self, places: Rows, encoder: Encoder) -> Iterator[tuple[int, NDArray[Any]] | None]:
        begun: dict[int, list[NDArray[Any]]] = {}
        for row, piece in make_loader(_Pieces(self.steps, self.rows[places]), None, self.data.workers()):
            if isinstance(piece, torch.Tensor):
                begun.setdefault(row, []).append(encoder(piece).numpy())
                yield None
            elif piece is None:
                yield int(self.places[row]), np.concatenate(begun.pop(row))
            else:
                begun.pop(row, None)
                self.data.note_unreadable(row, piece)


class _Pieces(IterableDataset[Any]):
    """Each video's pieces, and then None or the reason for a failure. Workers take videos in turn."""

    def __init__(self, steps: Callable[[int], Steps], rows: Rows) -> None:
        self.steps, self.rows = steps, rows

    def __iter__(self) -> Iterator[tuple[int, torch.Tensor | str | None]]:
        worker = get_worker_info()
        for row in (self.rows[worker.id :: worker.num_workers] if worker else self.rows).tolist():
            try:
                yield from ((row, piece) for piece in self.steps(row))
            except UnreadableError as error:
                yield row, str(error)
            else:
                yield row, None


def cached_strip(data: DataModule, steps: Steps, row: int, count: int, height: int) -> NDArray[np.uint8]:
    """Evenly spaced frames side by side, to draw a timeline under."""
    store = Store(data.cache_dir / "strips", np.uint8, count, height)
    keys = _keys(data.index, np.array([row]))
    if (strip := store.find(keys).get(0)) is None:
        times = (np.arange(count) + 0.5) * steps.duration / count
        frames = steps.frames(times, lambda h, w: (height, max(round(height * w / h), 1)))
        strip = torch.cat(list(frames), dim=2).permute(1, 2, 0).numpy()
        with store.writer() as add:
            add(keys[0], strip)
    return strip

"""Which videos there are: files, folders of frames or arrays of features, and how long each lasts."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset

from project.core.errors import UnreadableError, UserError, require, some
from project.data.held import HELD, Held
from project.data.images import to_array, write_image
from project.data.index import Index
from project.data.loader import make_loader
from project.data.module import DataModule
from project.data.store import Entries, Store, file_identity, make_key
from project.data.survey import survey_pixels
from project.spec import DataSpec
from project.tasks.video.decoding import Timing
from project.tasks.video.features import features_width
from project.tasks.video.frame_folders import frame_files, open_middle_frame, warn_of_numbered_series
from project.tasks.video.steps import DEFAULT_FPS, is_features, is_video_file, timing_of

log = logging.getLogger(__name__)
MEASURED = 100  # videos that are looked at for their usual length and width
VIDEOS_PER_WORKER = 16


@dataclass(frozen=True)
class Videos:
    """An index's rows, with the data module's arguments that say how they are read."""

    index: Index
    fps: float | None
    frame_rate: float | None
    transposed: bool
    white_level: int | None
    timings: Entries | None  # of the video files, in `fit`
    in_memory: Mapping[Path | Held, float | None]  # a `Predictor`'s arrays, held or written, and their rates

    def is_array(self, row: int) -> bool:
        if HELD in self.index.columns:
            return is_features(self.index.content(row))
        return self.index.name(row).lower().endswith(".npy")

    def given_rate(self, row: int) -> float | None:
        """Of an input in memory. Features that were learned without a rate are taken row by row."""
        counts = self.in_memory and (self.fps or not self.is_array(row))
        return self.in_memory.get(self.index.content(row)) if counts else None

    def cached_timing(self, row: int) -> Timing | None:
        return self.timings.get(row) if self.timings else None

    def timing(self, row: int, fps: float) -> Timing:
        if (timing := self.cached_timing(row)) is not None:
            return timing
        rate = self.given_rate(row)
        return timing_of(self.index.content(row), rate or fps, rate or self.frame_rate, self.transposed)

    def with_width(self, spec: DataSpec, unreadable: Mapping[int, str]) -> DataSpec:
        """That of the features, if the videos are arrays of them."""
        arrays = list(filter(self.is_array, range(len(self.index))))
        require(len(arrays) in (0, len(self.index)), f"{self.index.roots[0]} mixes videos and .npy features.")
        if not arrays:
            return spec
        readable = [row for row in arrays if row not in unreadable] or arrays
        paths = [self.index.path(row) for row in readable[:: len(readable) // MEASURED + 1]]
        return replace(spec, encoded=True, channels=features_width(paths, self.transposed))

    def usual_seconds(self) -> float | None:
        rows, lengths = self.index.rows("train"), []
        for row in rows[:: len(rows) // MEASURED + 1].tolist():
            with suppress(UnreadableError):
                lengths.append(self.timing(row, self.fps or DEFAULT_FPS)[-1, 0])
        return float(np.median(lengths)) if lengths else None

    def check_folders(self) -> list[int]:
        """Warn of folders that may not be one video each. Return the rows of all folders."""
        contents = enumerate(map(self.index.content, range(len(self.index))))
        rows = [row for row, content in contents if isinstance(content, Path) and content.is_dir()]
        if 0 < len(rows) < len(self.index):
            names = some([self.index.name(row) for row in rows])
            log.warning(f"Beside video files, these folders of images count as videos: {names}.")
        warn_of_numbered_series([self.index.path(row) for row in rows])
        return rows

    def survey_frames(self, folders: list[int]) -> None:
        survey_pixels(lambda row: open_middle_frame(self.index.path(row), self.white_level), folders)

    def warn_of_assumed_rate(self, encoded: bool, models_fps: float | None) -> None:
        if encoded and not self.fps:
            if any(self.in_memory.values()):
                log.warning("fps= is ignored: the model has learned its features without data.fps.")
        elif not all(self.in_memory.values()):
            rate = self.fps if encoded else self.frame_rate or models_fps
            log.warning(
                f"An array has no rate, so {rate or 1:g} frames a second are assumed. "
                "Name its true rate with fps=, as in predictor(frames, fps=25)."
            )

    def keyed(self, *parts: object) -> tuple[object, ...]:
        """For the key of what is made from frames."""
        return (*parts, self.white_level) if self.white_level else parts

    def identity(self, row: int) -> object:
        path = self.index.path(row)
        return [file_identity(file) for file in frame_files(path)] if path.is_dir() else file_identity(path)


def as_array(sample: object) -> np.ndarray | Tensor:
    if not isinstance(sample, np.ndarray | Tensor) or sample.ndim not in (2, 4):
        raise UserError("A video is a path, a file's bytes, (T, H, W, C) frames or (T, D) features.")
    return sample


def write_array(sample: np.ndarray | Tensor, stem: Path, transposed: bool, white_level: int | None) -> Path:
    if sample.ndim == 2:
        features = to_array(sample) if isinstance(sample, Tensor) else sample
        np.save(path := stem.with_suffix(".npy"), features.T if transposed else features)
        return path
    stem.mkdir()
    for number, frame in enumerate(sample):
        write_image(frame, stem / str(number), white_level)
    return stem


def cached_timings(data: DataModule, videos: Videos) -> Entries:
    """The timing of each row that is a video file. Any row that cannot be read is reported."""
    index, store = data.index, Store(data.cache_dir / "timing", np.float64)

    def read(rows: list[int]) -> Iterator[Timing | None]:
        files = sum(is_video_file(index.path(row)) for row in rows)
        if files > 200:
            log.info(f"Reading the timing of {files:,} videos, once.")
        workers = min(data.delivery.idle_workers(files // VIDEOS_PER_WORKER), files)
        for row, found in zip(rows, make_loader(_Timings(index), rows, workers), strict=True):
            if isinstance(found, str):
                data.note_unreadable(row, found)
            # That of frame folders and features is quickly found, and depends on settings.
            yield found if not isinstance(found, str) and is_video_file(index.path(row)) else None

    return store.fill(np.array([make_key(videos.identity(row)) for row in range(len(index))], "S16"), read)


@dataclass
class _Timings(Dataset[Timing | str]):
    """A row's timing, or why it has none."""

    index: Index

    def __getitem__(self, row: int) -> Timing | str:
        try:
            return timing_of(self.index.path(row), 1, None)
        except UnreadableError as error:
            return str(error)

import logging
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

from project.core.errors import UnreadableError, UserError, require, require_range, some
from project.core.roles import Roles
from project.core.text import plain_label
from project.data import formats
from project.data.encoder import Encoder
from project.data.images import to_array, write_image
from project.data.index import Index, Rows
from project.data.loader import Sample, stack
from project.data.module import DataModule
from project.data.record import hashes
from project.data.sampler import Draw
from project.data.sources.layouts import shared_layouts
from project.data.sources.manifest import read_inputs
from project.data.sources.source import Source, TableSettings, recognise
from project.data.store import CacheJob, Entries
from project.data.survey import survey_pixels
from project.spec import BLANK, Batch, DataSpec, InputSpec, LabelKind, height_and_width
from project.tasks.video import segments, tagged
from project.tasks.video.cache import CachedVideos, cached_strip, cached_timings
from project.tasks.video.decoding import Timing, frames_shown
from project.tasks.video.features import features_width, load_features
from project.tasks.video.frame_folders import open_middle_frame, warn_of_numbered_series
from project.tasks.video.sampling import StepSampler
from project.tasks.video.step_labels import StepLabelFiles
from project.tasks.video.steps import DEFAULT_FPS, VIDEOS, Steps, timing_of

log = logging.getLogger(__name__)
StepLabels = NDArray[np.signedinteger]  # (T) classes or (T, K) tags
MEASURED = 100  # videos that are looked at for their usual length and width
STREAM_ABOVE = 256  # frames; a shorter video is decoded whole, in a worker


class VideoData(DataModule):
    """Videos, folders of frames or `.npy` features: in class folders, or in a CSV file with or without times.

    Args:
        image_size: A number, or height and width. Unset, it is the extractor's own.
        whole_picture: Resize whole frames instead of cutting out their centres.
        fps: Frames taken from each second; for `.npy` files, their rows a second. Unset, the model decides.
        frame_rate: The rate of the frames in a frame folder. Unset, every frame is taken.
        window: Steps that the head sees at once. A longer video trains in random windows.
        background: A class name for the gaps between segments. Unset, they are unlabelled.
        augment: `Augment`, or your own transform from uint8 (N, C, H, W) frames to others.
        cache_features: Encode each video once, if the extractor is frozen. `augment` needs `cache_views`.
        source: Your own layout of video files. Unset, it is recognised.
        label_kind: Each sample has one `class`, any number of `tags`, or `numbers` to estimate.
        path_column: The heading of a table's file names. Unset, it is recognised.
        label_columns: The heading of its labels, or several headings. Unset, they are recognised.
        file_root: The folder at which its file names start. Unset, it is the table's, or one beside it.
        white_level: The value that is white in a frame folder's images of more than 8 bits.
        time_crop: The least share of its video that a training sample covers.
        speeds: The slowest and the fastest speed at which a training sample is played, as in [0.7, 1.4].
        cache_views: Augmented views of each training video whose features are cached beside the plain one.
        transposed: The `.npy` features are (width, steps).
        demo: The generated data that is used while `root` is unset.
        group_column: The heading of the ids, such as patients', whose samples are never divided by a split.
        tag_values: What other cells of a table of tags mean, as in `{'': false, -1: true}`.
    """

    argument_roles: ClassVar[Roles] = {
        **dict.fromkeys(("fps", "frame_rate", "window", "background"), ("fixed",)),
        **dict.fromkeys(("group_column", "tag_values"), ("fixed",)),
        **dict.fromkeys(("time_crop", "speeds", "cache_views"), ("training",)),
    }

    def __init__(
        self,
        image_size: int | list[int] | None = None,
        whole_picture: bool = False,
        fps: float | None = None,
        frame_rate: float | None = None,
        window: int = 128,
        background: str | None = None,
        augment: Callable | None = None,
        cache_features: bool = True,
        batch_size: int = 4,
        source: Source | None = None,
        label_kind: LabelKind = "class",
        path_column: str | None = None,
        label_columns: str | list[str | int] | None = None,
        file_root: str | None = None,
        white_level: int | None = None,
        time_crop: float = 1.0,
        speeds: tuple[float, float] | None = None,
        cache_views: int = 0,
        transposed: bool = False,
        demo: Literal["timelines", "clips"] = "timelines",
        group_column: str | None = None,
        tag_values: dict[str, bool | int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(batch_size=batch_size, **kwargs)
        require_range("data.fps", fps, 0.001, 1000)
        require_range("data.frame_rate", frame_rate, 0.001, 10000)
        require_range("data.cache_views", cache_views, 0, 1000)
        require(
            augment or not cache_views, "data.cache_views needs an augmentation. Add --data.augment Augment."
        )
        require_range("data.white_level", white_level, 1)
        self.label_kind = label_kind
        self.tables = TableSettings.of(
            label_kind, path_column, label_columns, file_root, group_column, tag_values
        )
        self.size = height_and_width(image_size, "data.image_size")
        self.whole_picture, self.fps, self.frame_rate, self.window = whole_picture, fps, frame_rate, window
        self.background = background and plain_label(background)
        self.augment, self.cache_features, self.source = augment, cache_features, source
        self.white_level, self.cache_views, self.transposed = white_level, cache_views, transposed
        self.demo, self.demo_name = demo, {"timelines": "discs-1", "clips": "disc-clips-1"}[demo]
        self.sampler = StepSampler(window, time_crop, speeds)
        self.timings: Entries | None = None
        self.cache: CachedVideos | None = None
        self._in_memory: frozenset[Path] = frozenset()  # where inputs were written that are at `input_fps`
        self.eval_batch_size = 1  # videos are scored whole, and each by itself

    @property
    def has_segments(self) -> bool:
        return "spans" in self.index.columns

    def read(self, root: Path) -> Index:
        tables = replace(self.tables, report_missing=self._note_missing, records=self._records)
        timed = segments.SegmentTable(self.background, tables, self.frame_rate)
        known = [StepLabelFiles(self.fps), timed, *shared_layouts(VIDEOS, tables)]
        index = (source := self.source or recognise(root, known)).read(root)
        if isinstance(source, StepLabelFiles):
            self.transposed = self._arguments["transposed"] = source.transposed  # for `predict` too
            if "background" in index.classes and self.label_kind == "class":  # that field does not score it
                self.background = self.background or "background"
        if index.values is None and "spans" not in index.columns and root.is_file():
            require(not formats.hold_times(index.classes), formats.TIMES.refusal(root))
        return index

    def _note_missing(self, reason: str) -> None:
        self.note_unreadable(-1 - len(self.unreadable), reason)  # it has no row

    def as_kind(self, index: Index) -> Index:
        if "spans" not in index.columns or self.label_kind == "class":
            return super().as_kind(index)
        require(
            self.label_kind == "tags",
            "Timed segments are classes or tags. Set data.label_kind to one of them.",
        )
        require(not self.background, "Among tags, a gap has none. Unset data.background.")
        return tagged.as_tags(index)

    def read_inputs(self, path: Path) -> Index:
        return read_inputs(path, VIDEOS, self.tables)

    def write_input(self, sample: object, stem: Path) -> Path:
        """A video file's bytes, (T, D) features, or frames: a (T, H, W, C) array or (T, C, H, W) tensor."""
        if isinstance(sample, bytes | bytearray):
            stem.with_suffix(".mp4").write_bytes(sample)  # FFmpeg tells the container by its content
            return stem.with_suffix(".mp4")
        if not isinstance(sample, np.ndarray | Tensor) or sample.ndim not in (2, 4):
            raise UserError("A video is a path, a file's bytes, (T, H, W, C) frames or (T, D) features.")
        require_range("fps", self.input_fps, 0.001, 10000)
        if sample.ndim == 2:
            features = to_array(sample) if isinstance(sample, Tensor) else sample
            np.save(path := stem.with_suffix(".npy"), features.T if self.transposed else features)
        else:
            (path := stem).mkdir()
            for number, frame in enumerate(sample):
                write_image(frame, path / str(number), self.white_level)
        self._in_memory |= {path}
        return path

    def _given_rate(self, row: int) -> float | None:
        """Of an input in memory. Features that were learned without a rate are taken row by row."""
        counts = self.input_fps and (self.fps or not self._is_array(row))
        return self.input_fps if counts and self.index.path(row) in self._in_memory else None

    def _warn_of_assumed_rate(self) -> None:
        if self.model_spec.encoded and not self.fps:
            if self.input_fps:
                log.warning("fps= is ignored: the model has learned its features without data.fps.")
        elif not self.input_fps:
            rate = self.fps if self.model_spec.encoded else self.frame_rate or self.input_spec.fps
            log.warning(
                f"An array has no rate, so {rate or 1:g} frames a second are assumed. "
                "Name its true rate with fps=, as in predictor(frames, fps=25)."
            )

    def configured_spec(self) -> dict[str, Any]:
        return {
            "size": self.size,
            "whole_picture": self.whole_picture,
            "fps": self.fps,
            "window": self.window,
        }

    def make_spec(self) -> DataSpec:
        spec, dense = super().make_spec(), self.has_segments
        arrays = [row for row in range(len(self.index)) if self._is_array(row)]
        require(len(arrays) in (0, len(self.index)), f"{self.index.roots[0]} mixes videos and .npy features.")
        if arrays:
            readable = [row for row in arrays if row not in self.unreadable] or arrays
            paths = [self.index.path(row) for row in readable[:: len(readable) // MEASURED + 1]]
            spec = replace(spec, encoded=True, channels=features_width(paths, self.transposed))
        if not dense:
            spec = replace(spec, clip_seconds=self._usual_seconds())
        background = spec.classes.index(self.background) if dense and self.background else None
        if dense and spec.samples:  # in the unit of `count_classes`
            spec = replace(spec, samples=round(10 * sum(map(self._seconds, self.index.rows("train")))))
        return replace(spec, dense=dense, background=background)

    def _usual_seconds(self) -> float | None:
        rows, lengths = self.index.rows("train"), []
        for row in rows[:: len(rows) // MEASURED + 1].tolist():
            with suppress(UnreadableError):
                lengths.append(self._timing(row, self.fps or DEFAULT_FPS)[-1, 0])
        return float(np.median(lengths)) if lengths else None

    def _cached_timing(self, row: int) -> Timing | None:
        return self.timings.get(row) if self.timings else None

    def _timing(self, row: int, fps: float) -> Timing:
        if (timing := self._cached_timing(row)) is not None:
            return timing
        rate = self._given_rate(row)
        return timing_of(self.index.path(row), rate or fps, rate or self.frame_rate, self.transposed)

    def _seconds(self, row: int) -> float:
        timing = self._cached_timing(row)
        ends = [span.end for span in self.index.columns["spans"][row]] if timing is None else timing[-1:, 0]
        return float(max(ends, default=0))

    def count_classes(self, rows: Rows) -> Rows:
        """For timelines, in tenths of a second."""
        if not self.has_segments:
            return super().count_classes(rows)
        seconds: Counter[str] = Counter()
        for row in rows.tolist():
            own = segments.seconds_by_label(self.index.columns["spans"][row])
            seconds.update(own)
            if self.background and (timing := self._cached_timing(row)) is not None:
                seconds[self.background] += max(timing[-1, 0] - own.total(), 0)
        return np.array([math.ceil(10 * seconds[name]) for name in self.index.classes])

    def label_hashes(self) -> Rows:
        if not self.has_segments:
            return super().label_hashes()
        return hashes([repr(spans).encode() for spans in self.index.columns["spans"]])

    def write_demo(self, folder: Path) -> None:
        from project.tasks.video.demo import write_clips, write_discs

        (write_clips if self.demo == "clips" else write_discs)(folder)

    def demo_root(self, folder: Path) -> Path:
        return folder if self.demo == "clips" else folder / "segments.csv"

    def probe(self, stage: str) -> None:
        rows = range(len(self.index))
        folders = {row: self.index.name(row) for row in rows if self.index.path(row).is_dir()}
        if 0 < len(folders) < len(rows):
            log.warning(
                f"Beside video files, these folders of images count as videos: {some([*folders.values()])}."
            )
        warn_of_numbered_series([self.index.path(row) for row in folders])
        if self.has_segments:  # times mean nothing without the true rate
            require(self.frame_rate or not folders, "Timed segments of frame folders need data.frame_rate.")
            require(self.fps or not self._is_array(0), "Timed segments of .npy features need data.fps.")
        self.timings = cached_timings(self) if stage == "fit" else None
        if stage == "fit":
            self.tables.unused_ids.review(self.index, self.tables.group_column)
            survey_pixels(lambda row: open_middle_frame(self.index.path(row), self.white_level), [*folders])

    def serve(self, model_spec: DataSpec, input_spec: InputSpec) -> None:
        super().serve(model_spec, input_spec)
        self.cache, self.loads_quickly = None, False  # it may be of another model, or of other rows
        self._labels: dict[int, StepLabels] = {}
        self._array_timings: dict[int, Timing] = {}
        self._ids = dict(zip(self.index.classes, self.class_ids.tolist(), strict=False))
        if self._in_memory:
            self._warn_of_assumed_rate()
        if not len(self.index.rows("predict")):
            kinds = ("one label for each video", "timed segments")
            require(
                self.has_segments == model_spec.dense,
                f"The model learned {kinds[model_spec.dense]}, "
                f"and {self.index.roots[0]} has {kinds[self.has_segments]}.",
            )

    def _is_array(self, row: int) -> bool:
        return self.index.name(row).lower().endswith(".npy")

    def steps(self, row: int) -> Steps:
        path, spec = self.index.path(row), self.input_spec
        if self._is_array(row) != self.model_spec.encoded:
            raise UnreadableError(
                f"{path}: this model takes {'videos' if self._is_array(row) else '.npy features'}."
            )
        if (timing := self._array_timings.get(row)) is None:
            timing = self._timing(row, spec.fps or 1)
            if self._is_array(row):  # opening one takes as long as reading it
                self._array_timings[row] = timing
        return Steps(path, timing, spec, self.white_level)

    def step_labels(self, row: int, steps: Steps) -> StepLabels:
        """A step has the class, or the tags, of its middle frame."""
        spans = self.index.columns["spans"][row]
        if self.label_kind == "tags":
            return tagged.tag_steps(spans, steps.middles(), self._ids, len(self.model_spec.classes))
        gap = BLANK if self.model_spec.background is None else self.model_spec.background
        return segments.label_steps(spans, steps.middles(), self._ids, gap)

    def train_rows(self) -> Rows:
        """A video stands once for each window that its labelled steps would fill."""
        rows = self.index.rows("train")
        if not self.has_segments:
            return rows
        if not hasattr(self, "_windows"):
            self._windows = self._survey_segments()
        return np.repeat(rows, self._windows[rows])

    def _survey_segments(self) -> Rows:
        windows, found = np.zeros(len(self.index), np.int64), Counter[str]()
        for row, spans in enumerate(self.index.columns["spans"]):
            try:
                steps = self.steps(row)
            except UnreadableError as error:
                self.note_unreadable(row, str(error))
                continue
            found += segments.oddities(spans, steps.middles(), steps.duration)
            windows[row] = math.ceil(len(_labelled(self.step_labels(row, steps))) / self.window)
        if self.label_kind == "tags":
            del found["gap"], found["overlap"]
        segments.report_oddities(self.index.roots[0], found, self.background)
        return windows

    def load(self, row: int, training: bool) -> Sample:
        steps = self.steps(row)
        labels = self.step_labels(row, steps) if self.has_segments else None
        chosen, view = self._draw(len(steps), labels) if training else (np.arange(len(steps)), 0)
        return {
            "input": self._input(row, steps, chosen, view, training),
            "target": self.target(row) if labels is None else torch.from_numpy(labels[chosen]),
            "length": len(chosen),
            "duration": steps.duration,
        }

    def _draw(self, length: int, labels: StepLabels | None) -> tuple[Rows, int]:
        """A training sample's steps, and its cached view."""
        chosen = self.sampler.choose(length, None if labels is None else _labelled(labels))
        return chosen, random.randint(0, self.cache_views) if self.cache and self.cache_views else 0

    def load_batch(self, rows: Rows, draw: Draw) -> Batch | None:
        if not self.cache or (places := self.cache.places[rows]).min() < 0:
            return None
        labels = [self._kept_labels(row) for row in draw.rows] if self.has_segments else []
        chosen = [np.arange(length) for length in self.cache.lengths[places]]
        for at, seed in enumerate(draw.sample_seeds or ()):
            if self.cache_views or not self.sampler.keeps_whole(len(chosen[at])):
                random.seed(seed)  # for what `load` would draw
                chosen[at], view = self._draw(len(chosen[at]), labels[at] if labels else None)
                places[at] += view
        if not self.cache.features.holds(places):
            return None
        windows = [torch.from_numpy(own[steps]) for own, steps in zip(labels, chosen, strict=False)]
        lengths = np.array([len(steps) for steps in chosen])
        return {
            "input": self.cache.gather(places, chosen),
            "target": pad_sequence(windows, True, BLANK) if labels else self.targets(rows),
            "length": torch.tensor(lengths),
            "host_length": lengths,
            "duration": self.cache.durations[places],
        }

    def _kept_labels(self, row: int) -> StepLabels:
        if row not in self._labels:
            self._labels[row] = self.step_labels(row, self.steps(row))
        return self._labels[row]

    def _input(self, row: int, steps: Steps, chosen: Rows, view: int, training: bool) -> Tensor | Steps:
        if self.model_spec.encoded:
            if self._given_rate(row):
                chosen = frames_shown(steps.timing[:-1, 0], steps.times(chosen)[:, 0])
            return load_features(steps.path, chosen, self.model_spec.channels, self.transposed)
        if self.cache and (cached := self.cache.get(row, view)) is not None:
            return torch.tensor(cached[chosen])
        if not training and steps.frame_count > STREAM_ABOVE:
            return steps
        return steps.augmented(chosen, self.augment if training else None)

    def collate(self, samples: list[Sample]) -> Batch:
        inputs, targets, durations = (
            [sample.pop(key) for sample in samples] for key in ("input", "target", "duration")
        )
        dense = self.model_spec.dense and isinstance(targets[0], Tensor)
        return stack(samples) | {
            "input": inputs if isinstance(inputs[0], Steps) else pad_sequence(inputs, batch_first=True),
            "target": pad_sequence(targets, True, BLANK) if dense else default_collate(targets),
            # No tensor, so that it is neither rounded with the inputs nor sent to a device without float64.
            "duration": np.array(durations),
            "host_length": np.array([sample["length"] for sample in samples]),  # reading `length` would wait
        }

    def cache_jobs(self, rows: Rows, encoder: Encoder | None) -> Iterator[CacheJob]:
        self.cache, self.loads_quickly = None, self.model_spec.encoded
        if self.cache_features and encoder is not None and (self.augment is None or self.cache_views):
            self.cache = CachedVideos(self, rows, self.steps, self.augment, self.cache_views)
            self.loads_quickly = True
            yield self.cache.job(encoder, self.frame_rate, self.white_level)

    def embed(self, rows: Rows) -> Tensor | None:
        if not (self.cache or self.model_spec.encoded):
            return None
        videos = ((row, self.steps(row)) for row in rows.tolist())
        inputs = (self._input(row, own, np.arange(len(own)), 0, training=False) for row, own in videos)
        return torch.stack([cast(Tensor, features).mean(0) for features in inputs])

    def loading_remedies(self) -> list[str]:
        decodes = not (self.cache or self.model_spec.encoded)
        caching = "--data.cache_features true with --model.freeze true and, to augment, --data.cache_views 4"
        return super().loading_remedies() + ([caching] if decodes else [])

    def strip(self, row: int, count: int = 8, height: int = 90) -> NDArray[np.uint8] | None:
        return None if self.model_spec.encoded else cached_strip(self, self.steps(row), row, count, height)

    def inspect(self, row: int) -> tuple[dict[str, float], Tensor | None]:
        steps = self.steps(row)
        if self.model_spec.encoded:
            self.load(row, training=False)
            return {"seconds": steps.duration}, None
        for _ in steps:
            pass
        middle = np.array([steps.duration / 2])
        height, width = next(steps.frames(middle, lambda height, width: (height, width))).shape[1:]
        return {"width": width, "height": height, "seconds": steps.duration}, next(steps.plain_frames(middle))


def _labelled(labels: StepLabels) -> Rows:
    return np.flatnonzero(labels.reshape(len(labels), -1)[:, 0] != BLANK)

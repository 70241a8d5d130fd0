import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from project.core.errors import require, require_range
from project.core.roles import Roles
from project.core.text import plain_label
from project.data import formats
from project.data.encoder import Encoder
from project.data.held import Held
from project.data.index import Index, Rows
from project.data.loader import Sample
from project.data.module import DataModule
from project.data.record import hashes
from project.data.sampler import Draw
from project.data.sources.layouts import shared_layouts
from project.data.sources.manifest import read_inputs
from project.data.sources.source import Source, TableSettings, choose_source
from project.data.store import CacheJob, Entries, Store, make_key
from project.spec import Batch, DataSpec, InputSpec, LabelKind, height_and_width
from project.tasks.video import labels
from project.tasks.video.batches import StepLoader, take_steps
from project.tasks.video.sampling import StepSampler
from project.tasks.video.segments import SegmentTable
from project.tasks.video.step_labels import StepLabelFiles
from project.tasks.video.steps import VIDEOS, Steps
from project.tasks.video.videos import Videos, as_array, cached_timings, write_array

if TYPE_CHECKING:
    from project.tasks.video.live import Live

log = logging.getLogger(__name__)


class VideoData(DataModule):
    """Videos, folders of frames or `.npy` features: in class folders, or in a CSV file with or without times.

    A batch of N videos is a dict. T counts the steps of the longest, and the others are padded to it.

    - `input`: uint8 frames (N, T, 3, H, W) or clips (N, T, 3, L, H, W), or float32 features (N, T, D). In
      evaluation N is 1, and a long video comes as a list of one iterable, which decodes it in pieces.
    - `target`: (N) int64 classes, or (N, K) float32 tags or numbers; absent with `label_kind: none`. Timed
      segments give (N, T) int64 classes or (N, T, K) int8 tags, which are `BLANK` where a step has no label.
    - `length`, `index`: each video's (N) steps, and its row.
    - `host_length`, `duration`: its steps again, and its seconds, as (N) NumPy arrays.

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
        label_kind: Each sample has one `class`, any number of `tags`, `numbers` to estimate, or `none`.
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
        super().__init__(batch_size=batch_size, label_kind=label_kind, **kwargs)
        require_range("data.fps", fps, 0.001, 1000)
        require_range("data.frame_rate", frame_rate, 0.001, 10000)
        require_range("data.cache_views", cache_views, 0, 1000)
        require(
            augment or not cache_views, "data.cache_views needs an augmentation. Add --data.augment Augment."
        )
        require_range("data.white_level", white_level, 1)
        self.tables = TableSettings.of(
            self.label_kind, path_column, label_columns, file_root, group_column, tag_values
        )
        self.size = height_and_width(image_size, "data.image_size")
        self.whole_picture, self.fps, self.frame_rate, self.window = whole_picture, fps, frame_rate, window
        self.background = background and plain_label(background)
        self.augment, self.cache_features, self.source = augment, cache_features, source
        self.white_level, self.cache_views, self.transposed = white_level, cache_views, transposed
        self.demo, self.demo_name = demo, {"timelines": "discs-1", "clips": "disc-clips-1"}[demo]
        self.sampler = StepSampler(window, time_crop, speeds)
        self.timings: Entries | None = None
        self._windows: Rows | None = None
        self._in_memory: dict[Path | Held, float | None] = {}  # never changed in place, since copies share it
        self.eval_batch_size = 1  # videos are scored whole, and each by itself

    @property
    def has_segments(self) -> bool:
        return "spans" in self.index.columns

    @property
    def _videos(self) -> Videos:
        arguments = self.fps, self.frame_rate, self.transposed, self.white_level
        return Videos(self.index, *arguments, self.timings, self._in_memory)

    @cached_property
    def _loader(self) -> StepLoader:
        """Dropped whenever the rows or the model change, so that no copy of this module shares its state."""
        ids = dict(zip(self.index.classes, self.class_ids.tolist(), strict=False))
        specs, timed_ids = (self.model_spec, self.input_spec), ids if self.has_segments else None
        return StepLoader(self._videos, *specs, timed_ids, self.sampler, self.augment, self.cache_views)

    def read(self, root: Path) -> Index:
        tables = self.catalogue.inform(self.tables)
        timed = SegmentTable(self.background, tables, self.frame_rate)
        known = [StepLabelFiles(self.fps), timed, *shared_layouts(VIDEOS, tables)]
        source, read = choose_source(root, self.source, known)
        index = read()
        if (transposed := getattr(source, "found_transposed", None)) is not None:  # by a label for each step
            self.transposed = self._arguments["transposed"] = transposed  # for `predict` too
            if "background" in index.classes and self.label_kind == "class":  # that field does not score it
                self.background = self.background or "background"
        if index.values is None and "spans" not in index.columns and root.is_file():
            require(not formats.hold_times(index.classes), formats.TIMES.refusal(root))
        return index

    def as_kind(self, index: Index) -> Index:
        if "spans" not in index.columns or self.label_kind == "class":
            return super().as_kind(index)
        require(
            self.label_kind == "tags",
            "Timed segments are classes or tags. Set data.label_kind to one of them.",
        )
        require(not self.background, "Among tags, a gap has none. Unset data.background.")
        return labels.as_tags(index)

    def read_inputs(self, path: Path) -> Index:
        return read_inputs(path, VIDEOS, self.tables)

    def write_input(self, sample: object, stem: Path) -> Path:
        """A video file's bytes, (T, D) features, or frames: a (T, H, W, C) array or (T, C, H, W) tensor."""
        if isinstance(sample, bytes | bytearray):
            stem.with_suffix(".mp4").write_bytes(sample)  # FFmpeg tells the container by its content
            return stem.with_suffix(".mp4")
        require_range("fps", self.input_fps, 0.001, 10000)
        path = write_array(as_array(sample), stem, self.transposed, self.white_level)
        self._in_memory = self._in_memory | {path: self.input_fps}
        return path

    def hold_input(self, held: Held) -> Index | None:
        if not isinstance(held.sample, bytes | bytearray):
            as_array(held.sample)
            self._in_memory = self._in_memory | {held: self.input_fps}
        return Index.holding(held)

    def live(self, models: Sequence[object], fps: float) -> "Live":
        """For `Predictor.live`."""
        from project.tasks.video.live import Live

        if type(self).load is not VideoData.load:
            log.warning(f"live does not call {type(self).__name__}.load. Make its changes before you push.")
        return Live(models, fps, self.white_level)

    def configured_spec(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("size", "whole_picture", "fps", "window")}

    def make_spec(self) -> DataSpec:
        spec = self._videos.with_width(super().make_spec(), self.unreadable)
        if self.has_segments:
            return labels.as_timelines(spec, self._videos, self.background)
        return replace(spec, clip_seconds=self._videos.usual_seconds())

    def count_classes(self, rows: Rows) -> Rows:
        if not self.has_segments:
            return super().count_classes(rows)
        return labels.count_tenths(self._videos, rows, self.background)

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
        folders = self._videos.check_folders()
        if self.has_segments:  # times mean nothing without the true rate
            require(self.frame_rate or not folders, "Timed segments of frame folders need data.frame_rate.")
            require(
                self.fps or not self._videos.is_array(0), "Timed segments of .npy features need data.fps."
            )
        self.timings, self._windows = cached_timings(self, self._videos) if stage == "fit" else None, None
        vars(self).pop("_loader", None)
        if stage == "fit":
            self.tables.unused_ids.review(self.index, self.tables.group_column)
            self._videos.survey_frames(folders)

    def serve(self, model_spec: DataSpec, input_spec: InputSpec) -> None:
        super().serve(model_spec, input_spec)
        vars(self).pop("_loader", None)
        self.loads_quickly = False
        self._videos.warn_of_assumed_rate(model_spec.encoded, input_spec.fps)
        if not len(self.index.rows("predict")):
            kinds = ("one label for each video", "timed segments")
            require(
                self.has_segments == model_spec.dense,
                f"The model learned {kinds[model_spec.dense]}, "
                f"and {self.index.roots[0]} has {kinds[self.has_segments]}.",
            )

    def steps(self, row: int) -> Steps:
        return self._loader.steps(row)

    def train_rows(self) -> Rows:
        """A video stands once for each window that its labelled steps would fill."""
        rows = self.index.rows("train")
        if not self.has_segments:
            return rows
        if self._windows is None:
            windows, oddities = self._loader.survey(self.note_unreadable)
            labels.report_oddities(self.index.roots[0], oddities, self.background)
            self._windows = windows
        return np.repeat(rows, self._windows[rows])

    @property
    def _has_one_label(self) -> bool:
        return not self.has_segments and self.model_spec.label_kind != "none"

    def load(self, row: int, training: bool) -> Sample:
        sample = self._loader.load(row, training)
        return sample | {"target": self.target(row)} if self._has_one_label else sample

    def load_batch(self, rows: Rows, draw: Draw) -> Batch | None:
        batch = self._loader.gather(rows, draw.sample_seeds)
        return batch | {"target": self.targets(rows)} if batch and self._has_one_label else batch

    def collate(self, samples: list[Sample]) -> Batch:
        return take_steps(samples, self.model_spec.dense) | super().collate(samples)

    def cache_jobs(self, rows: Rows, encoder: Encoder | None) -> Iterator[CacheJob]:
        self._loader.cache = None
        if self.cache_features and encoder is not None and (self.augment is None or self.cache_views):
            yield self._loader.cache_job(self, rows, encoder)
        self.loads_quickly = not self._loader.decodes

    def embed(self, rows: Rows) -> Tensor | None:
        return (
            None if self._loader.decodes else torch.stack([*map(self._loader.mean_features, rows.tolist())])
        )

    def loading_remedies(self) -> list[str]:
        caching = "--data.cache_features true with --model.freeze true and, to augment, --data.cache_views 4"
        return super().loading_remedies() + ([caching] if self._loader.decodes else [])

    def strip(self, row: int, count: int = 8, height: int = 90) -> NDArray[np.uint8] | None:
        if self.model_spec.encoded:
            return None
        store = Store(self.cache_dir / "strips", np.uint8, count, height)
        keys = np.array([make_key(*self._videos.keyed(self._videos.identity(row)))], "S16")
        return store.fill(keys, lambda _: [self.steps(row).strip(count, height)]).get(0)

    def inspect(self, row: int) -> tuple[dict[str, float], Tensor | None]:
        if self.model_spec.encoded:
            return {"seconds": self.load(row, training=False)["duration"]}, None
        return self.steps(row).inspect()

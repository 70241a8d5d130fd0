import hashlib
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar, Literal, cast

import numpy as np
import torch
from torch import Tensor

from project.core.batches import send
from project.core.errors import UnreadableError, UserError, require_range, summarise
from project.core.exports import optional
from project.core.roles import Roles
from project.data.augment import Augment, apply_augment, crops_at_random, takes_whole_picture
from project.data.encoder import Encoder
from project.data.folders import suffix_of
from project.data.held import Held
from project.data.images import (
    HEIC_SUFFIXES,
    IMAGES,
    ImageFile,
    enable_heic,
    evaluation_view,
    open_image,
    resize,
    stack_pixels,
    to_tensor,
    write_image,
)
from project.data.index import Index, Rows
from project.data.loader import Sample
from project.data.module import DataModule
from project.data.sampler import Draw
from project.data.sources.layouts import shared_layouts
from project.data.sources.manifest import read_inputs
from project.data.sources.source import Source, TableSettings, choose_source
from project.data.splits import TRAIN
from project.data.store import CacheJob
from project.data.survey import survey_pixels
from project.spec import Batch, DataSpec, InputSpec, LabelKind, height_and_width
from project.tasks.image.cache import CachedFeatures, CachedPixels, ImageCache
from project.tasks.image.drafts import draft
from project.tasks.image.on_device import augment_images, on_canvas, require_batch_transform

log = logging.getLogger(__name__)
PROBED_FILES = 2000


class ImageData(DataModule):
    """Images with a class, tags, numbers or no label: in folders, listed in a table, or packed in shards.

    A batch of N images is a dict. Its `input` is (N, 3, H, W) uint8 pixels, or (N, D) cached features, and
    its `index` is their (N) rows. Its `target` is (N) int64 classes, or (N, K) float32 tags or numbers. With
    `label_kind: none` it has no `target`.

    Args:
        image_size: A number, or height and width. Unset, it is the backbone's own.
        whole_picture: In evaluation, resize the whole image instead of cutting out its centre.
        augment: `Augment`, or your own transform from a uint8 (C, H, W) tensor to another.
        cache_features: While the backbone is frozen, work out each image's features once.
        cache_views: Augmented views of each training image whose features are cached too.
        cache_pixels: Decode each image once, and keep its pixels at the size that training needs.
        label_offset: The number of the first class in TFRecord shards. ImageNet's count from 1.
        source: Your own layout or format. Unset, it is recognised.
        augment_on: `workers` augment images one by one; the `device` does it by the batch.
        label_kind: Each sample has one `class`, any number of `tags`, `numbers` to estimate, or `none`.
        path_column: The heading of a table's file names. Unset, it is recognised.
        label_columns: The heading of its labels, or several headings. Unset, they are recognised.
        file_root: The folder at which its file names start. Unset, it is the table's, or one beside it.
        white_level: The value that is white in images of more than 8 bits, such as 4095 for 12.
        group_column: The heading of the ids, such as patients', whose samples are never divided by a split.
        tag_values: What other cells of a table of tags mean, as in `{'': false, -1: true}`.
        min_epoch_samples: A smaller training split is repeated within each epoch, to give it enough steps.
    """

    demo_name = "digits-1"
    argument_roles: ClassVar[Roles] = {"group_column": ["fixed"], "tag_values": ["fixed"]}

    def __init__(
        self,
        image_size: int | list[int] | None = None,
        whole_picture: bool = False,
        augment: Callable | None = None,
        cache_features: bool = False,
        cache_views: int = 0,
        cache_pixels: bool = False,
        label_offset: int = 0,
        source: Source | None = None,
        augment_on: Literal["workers", "device"] = "workers",
        label_kind: LabelKind = "class",
        path_column: str | None = None,
        label_columns: str | list[str | int] | None = None,
        file_root: str | None = None,
        white_level: int | None = None,
        group_column: str | None = None,
        tag_values: dict[str, bool | int] | None = None,
        min_epoch_samples: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(label_kind=label_kind, **kwargs)
        require_range("data.cache_views", cache_views, 0, 1000)
        require_range("data.white_level", white_level, 1)
        require_range("data.min_epoch_samples", min_epoch_samples, 0, 10**7)
        self.tables = TableSettings.of(
            self.label_kind, path_column, label_columns, file_root, group_column, tag_values
        )
        self.size = height_and_width(image_size, "data.image_size")
        self.whole_picture = whole_picture
        self.augment, self.augment_on = augment, augment_on
        if augment_on == "device":
            require_batch_transform(augment)
        self.cache_features = cache_features
        self.cache_views = cache_views
        self.cache_pixels = cache_pixels
        self.label_offset = label_offset
        self.white_level = white_level
        self.min_epoch_samples = min_epoch_samples
        self.chosen_source, self.source = source, source or Source()
        self.cache: ImageCache | None = None

    def sources(self) -> list[Source]:
        """The formats that pack many images in a file. They are tried before the layouts of single files."""
        packed: list[Source] = []
        with optional():
            from project.data.sources.tfrecord import TFRecordShards

            packed.append(TFRecordShards(self.label_offset, self.cache_dir, self.catalogue.note_missing))
        with optional():
            from project.data.sources.tar_shards import TarShards

            packed.append(TarShards(self.tables, self.cache_dir, self.catalogue.note_missing))
        return packed

    def read(self, root: Path) -> Index:
        known = self.sources() + shared_layouts(IMAGES, self.catalogue.inform(self.tables))
        self.source, read = choose_source(root, self.chosen_source, known)
        return read()

    def read_inputs(self, path: Path) -> Index:
        packed = [self.chosen_source] if self.chosen_source else self.sources()
        if source := next((source for source in packed if source.recognises(path)), None):
            self.source = source
            return source.read_inputs(path)
        self.source = Source()
        return read_inputs(path, IMAGES, self.tables)

    def write_input(self, sample: object, stem: Path) -> Path:
        return write_image(sample, stem, self.white_level)

    def hold_input(self, held: Held) -> Index | None:
        if self.chosen_source and type(self.chosen_source).open is not Source.open:
            return None  # it may recognise the file, and read it in a way of its own
        self.source = Source()
        return Index.holding(held)

    def configured_spec(self) -> dict[str, Any]:
        return {"size": self.size, "whole_picture": self.whole_picture}

    def train_rows(self) -> Rows:
        rows = super().train_rows()
        return rows.repeat(max(math.ceil(self.min_epoch_samples / max(len(rows), 1)), 1))

    def write_demo(self, folder: Path) -> None:
        from project.tasks.image.demo import write_digits

        write_digits(folder)

    def probe(self, stage: str) -> None:
        if any(suffix_of(self.index.name(row)) in HEIC_SUFFIXES for row in range(len(self.index))):
            enable_heic()
        if stage == "fit":
            self.tables.unused_ids.review(self.index, self.tables.group_column)
            rows = self.stage_rows(stage)
            self._read_headers(rows[:: len(rows) // PROBED_FILES + 1].tolist())
            survey_pixels(self.open, rows)

    def _read_headers(self, rows: list[int]) -> None:
        reasons = {}
        for row in rows:
            try:
                with self.open(row):
                    pass
            except UnreadableError as error:
                reasons[row] = str(error)
        if reasons and len(reasons) == len(rows):  # then skipping them is no remedy
            raise UserError("\n".join(summarise(reasons.values())))
        for row, reason in reasons.items():
            self.note_unreadable(row, reason)

    def serve(self, model_spec: DataSpec, input_spec: InputSpec) -> None:
        super().serve(model_spec, input_spec)
        self.cache, self.loads_quickly = None, False  # it may be of another model, or of other rows

    def open(self, row: int) -> AbstractContextManager[ImageFile]:
        """A sample's file, not yet decoded. It has the upright image's `width` and `height`."""
        named = self.index.content(row)
        content = named if isinstance(named, Held) else self.source.open(self.index, row)
        return open_image(content, named, self.white_level)

    def digest(self, row: int) -> bytes | None:
        content = self.source.open(self.index, row)
        return hashlib.blake2b(content).digest() if isinstance(content, bytes) else super().digest(row)

    def load(self, row: int, training: bool) -> Sample:
        sample = self.cache.get(row, training) if self.cache else None
        return (sample or self._uncached(row, training)) | self._labelling(row)

    def _labelling(self, row: int) -> Sample:
        return {} if self.model_spec.label_kind == "none" else {"target": self.target(row)}

    def _uncached(self, row: int, training: bool) -> Sample:
        if not (training and self.augment_on == "device"):
            return {"input": self.pixels(row, training)}
        if not takes_whole_picture(self.augment):
            return {"input": self.pixels(row)}
        assert self.input_spec.size is not None
        with self.open(row) as opened:
            return on_canvas(opened, self.input_spec.size)

    def load_batch(self, rows: Rows, draw: Draw) -> Batch | None:
        batch = self.cache.gather(rows, draw.sample_seeds) if self.cache else None
        is_labelled = self.model_spec.label_kind != "none"
        return batch | {"target": self.targets(rows)} if batch and is_labelled else batch

    def augment_batch(self, batch: Batch, device: torch.device) -> Batch:
        if self.augment is None or batch["input"].is_floating_point():  # cached features
            return batch
        assert self.input_spec.size is not None
        pixels, shapes = send(batch["input"], device), batch.pop("shape", None)
        pixels = augment_images(self.augment, pixels, shapes, self.input_spec.size)
        return batch | {"input": pixels.contiguous(memory_format=torch.channels_last)}

    def embed(self, rows: Rows) -> Tensor | None:
        return self.cache.embed(rows) if isinstance(self.cache, CachedFeatures) else None

    def loading_remedies(self) -> list[str]:
        if type(self).load is not ImageData.load:  # a subclass's own may never look into a cache
            return super().loading_remedies()
        remedies = [] if self.cache else ["--data.cache_pixels true"]
        if self.augment and self.augment_on == "workers" and not isinstance(self.cache, CachedFeatures):
            remedies.append("--data.augment_on device")
        return remedies + super().loading_remedies()

    def collate(self, samples: list[Sample]) -> Batch:
        first, *others = {getattr(sample["input"], "shape", ()) for sample in samples}
        if others or len(first) != 3:
            return super().collate(samples)
        pixels = stack_pixels([sample.pop("input") for sample in samples])
        return super().collate(samples) | {"input": pixels}

    def pixels(self, row: int, training: bool = False) -> Tensor:
        """An image as the backbone sees it: (3, H, W) uint8."""
        augment, size = self.augment if training else None, self.input_spec.size
        assert size is not None
        with self.open(row) as opened:
            if isinstance(augment, Augment) and crops_at_random(augment):
                box = augment.choose_box(opened.height, opened.width, size)
                across, down = (box[2] - box[0]) * opened.width, (box[3] - box[1]) * opened.height
                shrink = min(down / size[0], across / size[1])
                return augment(resize(to_tensor(draft(opened, shrink, box)), size))
            image = opened.rgb()
        pixels = to_tensor(image) if takes_whole_picture(augment) else evaluation_view(image, self.input_spec)
        return apply_augment(augment, pixels, size)

    def inspect(self, row: int) -> tuple[dict[str, float], Tensor]:
        with self.open(row) as opened:
            sizes = {"width": float(opened.width), "height": float(opened.height)}
        training = self.index.splits[row] == TRAIN
        own = None if type(self).load is ImageData.load else self.load(row, training)["input"]
        is_picture = isinstance(own, Tensor) and own.dtype == torch.uint8 and own.ndim == 3
        return sizes, cast(Tensor, own) if is_picture else self.pixels(row, training)

    def cache_jobs(self, rows: Rows, encoder: Encoder | None) -> Iterator[CacheJob]:
        self.cache, self.loads_quickly = None, False
        if self.cache_features and encoder is not None:
            if self.augment and not self.cache_views and np.isin(rows, self.index.rows("train")).any():
                log.info(
                    "Cached features are not augmented. Set data.cache_views to cache augmented ones too."
                )
            self.cache, self.loads_quickly = CachedFeatures(self, rows, encoder), True
        elif self.cache_pixels:
            self.cache = CachedPixels(self, rows)
        if self.cache:
            yield self.cache.job()

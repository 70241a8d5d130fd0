"""Which images there are, and how one of them becomes a sample."""

import logging
import math
import os
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from detection.demo import write_shapes
from detection.formats import Box, read_scenes
from project import data
from project.core.errors import require
from project.data import CacheJob, DataModule, Encoder, FeatureCache, ImageData, Index, Sample

log = logging.getLogger(__name__)


class BoxData(DataModule):
    """Images with boxes, in Pascal VOC's layout or in COCO's.

    A batch's `input` is (B, 3, H, W) uint8 pixels, or their cached features. `extent` is (B, 4): each file's
    width and height, twice. `target` lists each image's `boxes`, in its own pixels, `labels` and `iscrowd`.
    """

    label_kind = "none"  # the targets are our own business
    demo_name = "boxes-1"
    features: FeatureCache | None = None

    def read(self, root: Path) -> Index:
        scenes, folder = read_scenes(root), root.parent if root.is_file() else root
        names = [os.path.relpath(scene.image, folder) for scene in scenes]
        for name, count in Counter(names).most_common(1):
            require(count == 1, f"{root} lists {name} twice. Keep one file of boxes for each image.")
        boxes = [list(filter(has_area, scene.boxes)) for scene in scenes]
        if skipped := sum(len(scene.boxes) for scene in scenes) - sum(map(len, boxes)):
            log.warning(f"{root}: boxes without area are skipped. There are {skipped:,}.")
        classes = sorted({box.label for own in boxes for box in own})
        sizes, splits = [scene.size for scene in scenes], [scene.split for scene in scenes]
        return Index.of(root, names, splits=splits, classes=classes, boxes=boxes, size=sizes)

    def probe(self, stage: str) -> None:
        rows = self.index.rows("val")
        require(not len(rows) or self.count_classes(rows).any(), "No validation image has a box. Add some.")

    def load(self, row: int, training: bool) -> Sample:
        cached = self.features.get(row) if self.features else None  # only `fit` has a cache
        extent = torch.tensor(self.size(row) * 2, dtype=torch.float32)
        sample: Sample = {"input": self.pixels(row) if cached is None else cached, "extent": extent}
        if "boxes" not in self.index.columns:  # the images to predict have none
            return sample
        boxes, classes = self.index.columns["boxes"][row], self.model_spec.classes
        corners = torch.tensor([box.corners for box in boxes], dtype=torch.float32).view(-1, 4)
        labels = torch.tensor([classes.index(box.label) for box in boxes], dtype=torch.int64)
        ignored = torch.tensor([box.ignored for box in boxes], dtype=torch.int64)
        return sample | {"target": {"boxes": corners, "labels": labels, "iscrowd": ignored}}

    def pixels(self, row: int, view: int = 0) -> Tensor:
        """The whole image, at the size that the model's `build` has asked for."""
        assert self.input_spec.size
        return data.resize(data.read_image(self.index.path(row)), self.input_spec.size)

    def size(self, row: int) -> tuple[int, int]:
        """Boxes that were drawn before an image was scaled or turned would lie beside their objects."""
        with data.open_image(path := self.index.path(row)) as image:  # it decodes nothing
            size = image.width, image.height
        drawn = self.index.columns["size"][row] if "size" in self.index.columns else size
        if all(drawn) and drawn != size:
            raise data.UnreadableError(f"{path} has the size {size}, but its boxes are for {drawn}.")
        return size

    def cache_jobs(self, rows: NDArray[np.int64], encoder: Encoder | None) -> Iterator[CacheJob]:
        if encoder:
            self.features = FeatureCache(self, rows, encoder, self.pixels, half=True)
            yield self.features.job()

    def count_classes(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """With these, the library notices classes that training lacks, or that the model does not know."""
        counts = Counter(box.label for row in rows for box in self.index.columns["boxes"][row])
        return np.array([counts[name] for name in self.index.classes], np.int64)

    def label_hashes(self) -> NDArray[np.int64]:
        """With these, a run that is continued notices boxes that have changed."""
        return np.array([zlib.crc32(ascii(own).encode()) for own in self.index.columns["boxes"]], np.int64)

    def read_inputs(self, path: Path) -> Index:
        return ImageData().read_inputs(path)  # a file, a folder or a table

    def write_input(self, sample: object, stem: Path) -> Path:
        return ImageData().write_input(sample, stem)  # for `Predictor`, which also takes arrays

    def write_demo(self, folder: Path) -> None:
        write_shapes(folder)


def has_area(box: Box) -> bool:
    x0, y0, x1, y1 = box.corners
    return 0 < x1 - x0 < math.inf and 0 < y1 - y0 < math.inf

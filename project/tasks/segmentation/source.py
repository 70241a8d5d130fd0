"""What the segmenter's data module asks of a layout or file format."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor

from project.core.errors import complain
from project.core.files import default_cache_dir
from project.data.images import IMAGES, read_image
from project.data.index import Index, Rows
from project.data.sources.source import Source
from project.tasks.segmentation.mask_classes import MaskValues
from project.tasks.segmentation.mask_files import Mask, read_mask, read_nodata, read_palette


class DenseSource(Source):
    """Reads inputs, and their masks as the numbers that the files hold.

    Where both are image files, `read` is enough: its index names each mask's file in the column `mask`.
    """

    kind = IMAGES
    surveyed = 1000  # masks that are read to find the classes and their frequencies
    masks_as_stored = False
    # These three are the data module's.
    white_level: int | None = None
    cache_dir: Path = default_cache_dir()
    report_missing: Callable[[str], None] = staticmethod(complain)  # hears of each sample that is left out
    mask_values: ClassVar[MaskValues | None] = None  # the default of `data.mask_values`

    def load_input(self, index: Index, row: int) -> Tensor:
        """(C, H, W): uint8 pixels, or float32 fields."""
        return read_image(index.content(row), self.white_level)

    def load_mask(self, index: Index, row: int, training: bool = False, colours: bool = False) -> Mask:
        """(H, W). With `colours`, a palette's colours are wanted instead of its indices."""
        return read_mask(_mask_path(index, row), index.path(row), self.masks_as_stored, colours)

    def class_names(self, index: Index) -> list[str] | None:
        """Of the masks' values from 0, if the source numbers them itself. `BLANK` then marks no class."""
        return None

    def surveyed_rows(self, index: Index) -> list[int]:
        return list(range(0, len(index), len(index) // self.surveyed + 1))

    def load_palette(self, index: Index, row: int) -> Mask | None:
        """The packed colour of each of a mask's values, if it has a palette."""
        return read_palette(_mask_path(index, row)) if self._reads_files() else None

    def load_nodata(self, index: Index, row: int) -> float | None:
        """The value that a mask declares to be unlabelled, if it does."""
        return read_nodata(_mask_path(index, row)) if self._reads_files() else None

    def _reads_files(self) -> bool:
        return type(self).load_mask is DenseSource.load_mask

    def describe_input(self, index: Index, rows: Rows, cache_dir: Path) -> dict[str, Any]:
        """The spec's `channels`, `mean` and `std`, where they are not those of images."""
        return {}

    def downsample(self, image: Tensor, target: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """There is a target in training only: evaluation scores all labels, at their full size."""
        return image, target


def _mask_path(index: Index, row: int) -> Path:
    return index.roots[index.origins[row]] / os.fsdecode(index.columns["mask"][row])

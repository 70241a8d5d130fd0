"""What the segmenter's data module asks of a file format."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from project.data.folders import FileKind
from project.data.index import Index, Rows
from project.data.sources.source import Source

Mask = NDArray[np.integer[Any]]
COLOUR = 1 << 24  # added to a mask's colours, packed as 0xRRGGBB, to tell them from its numbers


class DenseSource(Source):
    """Reads inputs, and their masks as the numbers that the files hold."""

    kind: FileKind
    surveyed = 1000  # masks that are read to find the classes and their frequencies

    def load_input(self, index: Index, row: int) -> Tensor:
        """(C, H, W): uint8 pixels, or float32 fields."""
        raise NotImplementedError

    def load_mask(self, index: Index, row: int, training: bool = False, colours: bool = False) -> Mask:
        """(H, W). With `colours`, a palette's colours are wanted instead of its indices."""
        raise NotImplementedError

    def describe_input(self, index: Index, rows: Rows, cache_dir: Path) -> dict[str, Any]:
        """The spec's `channels`, `mean` and `std`, where they are not those of images."""
        return {}

    def downsample(self, image: Tensor, target: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """There is a target in training only: evaluation scores all labels, at their full size."""
        return image, target

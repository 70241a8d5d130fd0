"""How images and masks are listed and augmented. As it stands, this does just what the library does."""

from pathlib import Path
from typing import Any

from project import data
from project.data import Index


class SegmentationData(data.SegmentationData):
    """Batches hold `input`, pixels of shape (B, C, H, W), and `target`, a class for each pixel: (B, H, W)."""

    def read(self, root: Path) -> Index:
        """List the pairs of images and masks under `root`.

        To leave samples out, return `index.take(rows)`. For a layout of your own, write a `DenseSource`.
        """
        return super().read(root)

    def load(self, row: int, training: bool) -> dict[str, Any]:
        """One sample, after the config's crop, flip and colour jitter.

        Change it further here if `training`. Whatever moves the pixels of `input` must move `target` too.
        With `cache_features`, a training sample has `features` in place of `input`.
        """
        return super().load(row, training)

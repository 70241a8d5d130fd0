"""How images are listed and augmented. As they stand, these classes do just what the library's do."""

from pathlib import Path
from typing import Any

from project import data
from project.data import Index


class ImageData(data.ImageData):
    """Batches hold `input`, (B, 3, H, W) uint8 pixels, and `target`: (B) classes, or (B, K) values."""

    def read(self, root: Path) -> Index:
        """List the images under `root`. The library knows class folders, tables and shards.

        For a layout of your own, return `Index.of(root, names, labels)`, where each name is a file's path
        from `root`. To leave samples out, return `index.take(rows)`.
        """
        return super().read(root)


class Augment(data.Augment):
    """Training images get a random crop and a flip, and then each of `changes` in turn."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # Add transforms of uint8 pixels here, such as torchvision's v2.RandomRotation(15).
        self.changes += []

"""How videos are listed and augmented. As they stand, these classes do just what the library's do."""

from pathlib import Path
from typing import Any

from project import data
from project.data import Index


class VideoData(data.VideoData):
    """Batches hold the steps of each video under `input`, and their labels under `target`."""

    def read(self, root: Path) -> Index:
        """List the videos under `root`. The library knows class folders, and tables of clips or segments.

        To leave videos out, return `index.take(rows)`. For a layout of your own, write a `Source`.
        """
        return super().read(root)


class Augment(data.Augment):
    """All frames of a clip get the same random crop and a flip, and then each of `changes` in turn."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # Add transforms of uint8 pixels here, such as torchvision's v2.RandomRotation(15).
        self.changes += []

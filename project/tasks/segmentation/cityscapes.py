"""The folders and classes of Cityscapes."""

from pathlib import Path
from typing import ClassVar

from project.core.errors import require
from project.data.index import Index
from project.tasks.segmentation import pairs
from project.tasks.segmentation.mask_classes import MaskValues
from project.tasks.segmentation.source import DenseSource

SUFFIX = "_gtFine_labelIds"  # the download has these; labelTrainIds are made from them by a script
SCORED = {
    7: "road",
    8: "sidewalk",
    11: "building",
    12: "wall",
    13: "fence",
    17: "pole",
    19: "traffic light",
    20: "traffic sign",
    21: "vegetation",
    22: "terrain",
    23: "sky",
    24: "person",
    25: "rider",
    26: "car",
    27: "truck",
    28: "bus",
    31: "train",
    32: "motorcycle",
    33: "bicycle",
}


class Cityscapes(DenseSource):
    """`leftImg8bit` and the `labelIds` files of `gtFine`. Of their 34 ids, the benchmark's 19 are classes."""

    mask_values: ClassVar[MaskValues] = {str(value): SCORED.get(value) for value in range(34)}

    def recognises(self, root: Path) -> bool:
        return bool(_folders(root))

    def read(self, root: Path) -> Index:
        require(folders := _folders(root), f"{root} lacks leftImg8bit, or gtFine with *{SUFFIX}.png.")
        images, masks = (pairs.by_stem(root, folder) for folder in folders)
        # The published test masks hold none of the scored classes.
        images = {stem: name for stem, name in images.items() if not stem.startswith("test/")}
        found = pairs.pair(root, images, masks, SUFFIX, "Cityscapes")
        pairs.warn_of_unread(root, folders)
        return pairs.index_of(root, found, "Cityscapes, without its unlabelled test split")


def _folders(root: Path) -> list[Path]:
    """Of the images and the masks, if both are there. Each may still lie in its archive's folder."""
    top = pairs.unwrapped(root)
    places = [[*top.glob(name), *sorted(top.glob(f"{name}?*/{name}"))] for name in ("leftImg8bit", "gtFine")]
    is_whole = all(places) and any(places[1][-1].rglob(f"*{SUFFIX}.png"))
    return [found[-1] for found in places] if is_whole else []

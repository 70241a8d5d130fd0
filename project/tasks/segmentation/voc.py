"""The folders of Pascal VOC, which many annotation tools also write."""

import logging
import unicodedata
from pathlib import Path

from project.core.errors import require, some
from project.core.files import read_text
from project.data.index import Index
from project.tasks.segmentation import pairs
from project.tasks.segmentation.source import DenseSource

log = logging.getLogger(__name__)
FOLDERS = ("JPEGImages", "SegmentationClass")
LISTS = {"trainval": "train", "train": "train", "val": "val", "test": "test"}  # a later one overrules


class PascalVOC(DenseSource):
    """`JPEGImages` and `SegmentationClass`, with the splits that `ImageSets/Segmentation` lists.

    Args:
        masks_as_stored: As for `MaskFolders`.
    """

    def __init__(self, masks_as_stored: bool = False) -> None:
        self.masks_as_stored = masks_as_stored

    def recognises(self, root: Path) -> bool:
        top = pairs.unwrapped(root)
        return all((top / name).is_dir() for name in FOLDERS)

    def read(self, root: Path) -> Index:
        top = pairs.unwrapped(root)
        images, masks = (pairs.by_stem(root, top / name) for name in FOLDERS)
        found = pairs.pair(root, images, masks, "", "PascalVOC")
        lists = [path for name in LISTS if (path := top / f"ImageSets/Segmentation/{name}.txt").is_file()]
        pairs.warn_of_unread(root, [*lists, *(top / name for name in FOLDERS)])
        if not lists:
            return pairs.index_of(root, found, "Pascal VOC without lists")

        listed = {stem: LISTS[path.stem] for path in lists for stem in _stems(path)}
        splits = {name: listed[stem] for stem, name in images.items() if stem in listed and name in found}
        require(splits, f"The lists in {lists[0].parent} name no image that has a mask. A line is a stem.")
        if missing := [stem for stem in listed if images.get(stem) not in found]:
            log.warning(
                f"{root}: skipped {len(missing):,} listed names that have no pair: {some(missing, 3)}."
            )
        if unlisted := [name for name in found if name not in splits]:
            log.warning(f"{root}: skipped {len(unlisted):,} pairs that are in no list: {some(unlisted, 3)}.")
        return pairs.index_of(root, {name: found[name] for name in splits}, "Pascal VOC", [*splits.values()])


def _stems(path: Path) -> list[str]:
    lines = unicodedata.normalize("NFC", read_text(path, 1 << 28)).splitlines()
    return [line.strip() for line in lines if line.strip()]

"""Masks that lie among their images."""

import os
import re
from collections import Counter
from functools import partial
from pathlib import Path

from project.data.folders import subfolders, suffix_of, warn_of_others
from project.data.index import Index
from project.data.sources.source import Reader
from project.tasks.segmentation import pairs
from project.tasks.segmentation.source import DenseSource


class MasksBeside(DenseSource):
    """`x.jpg`, `x_sat.jpg` or `img_x.jpg` with `x_mask.png`, `mask_x.png` or `x.png`, at any depth.

    Args:
        masks_as_stored: As for `MaskFolders`.
        mask_suffix: What a mask adds to its image's stem. Unset, it is a word such as `_mask` or `_seg`.
    """

    def __init__(self, masks_as_stored: bool = False, mask_suffix: str | None = None) -> None:
        self.masks_as_stored, self.mask_suffix = masks_as_stored, mask_suffix

    def recognises(self, root: Path) -> bool:
        return self.reader_for(root) is not None

    def reader_for(self, root: Path) -> Reader | None:
        names, others = pairs.find_images(root, root) if root.is_dir() else ([], Counter())
        images, masks = ({_stem(name): name for name in side} for side in self._divide(names))
        return partial(self._pair, root, names, others) if pairs.by_suffix(images, masks) else None

    def read(self, root: Path) -> Index:
        return self._pair(root, *pairs.find_images(root, root))

    def _pair(self, root: Path, names: list[str], others: Counter[str]) -> Index:
        warn_of_others(root, self.kind, others)
        images, masks = (pairs.by_stem(root, root, side) for side in self._divide(names))
        found = pairs.pair(root, images, masks, self.mask_suffix, "MasksBeside")
        pairs.warn_of_unread(root, subfolders(root))
        return pairs.index_of(root, found, "masks beside their images")

    def _divide(self, names: list[str]) -> tuple[list[str], list[str]]:
        """Into images and masks."""
        # A digit may follow, so that a second mask of an image is noticed.
        ending = re.escape(self.mask_suffix or "") or rf"(?i)[-_. ]({pairs.MASK_WORD}_?\d?|L)"
        masks = [name for name in names if re.search(f"{ending}$", _stem(name))]
        if not masks:
            photos = {_stem(name) for name in names if suffix_of(name) in (".jpg", ".jpeg")}
            masks = [name for name in names if suffix_of(name) == ".png" and _stem(name) in photos]
        masks = masks or [name for name in names if pairs.MASK_PREFIX.search(_stem(name))]
        taken = set(masks)
        return [name for name in names if name not in taken], masks


def _stem(name: str) -> str:
    return os.path.splitext(name)[0]

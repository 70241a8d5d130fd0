"""Images and their masks, in folders side by side."""

import re
from collections import Counter
from functools import partial
from itertools import product
from pathlib import Path

from project.core.errors import require, some
from project.data.folders import subfolders, walk
from project.data.index import Index
from project.data.sources.source import Reader
from project.tasks.segmentation import pairs
from project.tasks.segmentation.pairs import IMAGE_WORD, MASK_WORD, split_of, unwrapped
from project.tasks.segmentation.source import DenseSource


class MaskFolders(DenseSource):
    """`root/[split/]images` and `root/[split/]masks`, or like names. The split folders may also be inside.

    Args:
        masks_as_stored: For images that an EXIF tag turns, masks without a tag match the pixels as they are
            stored, not the upright image. Where the sizes tell which it is, they decide.
        images: The images' folder, in the root or in each split folder; or a pattern, such as `*_hq`.
        masks: The masks' folder, likewise.
        mask_suffix: What a mask adds to its image's stem. Or a prefix, as in `mask_*`.
    """

    def __init__(
        self,
        masks_as_stored: bool = False,
        images: str | None = None,
        masks: str | None = None,
        mask_suffix: str | None = None,
    ) -> None:
        for pattern in filter(None, (images, masks)):
            require(Path(pattern).parts and not Path(pattern).anchor, f"{pattern} is no folder in data.root.")
        self.masks_as_stored = masks_as_stored
        self.images, self.masks, self.mask_suffix = images, masks, mask_suffix

    def recognises(self, root: Path) -> bool:
        return self.reader_for(root) is not None

    def reader_for(self, root: Path) -> Reader | None:
        folders = self._folders(root) if root.is_dir() else []
        return partial(self._pair, root, folders) if folders else None

    def read(self, root: Path) -> Index:
        require(root.is_dir(), f"{root} is no folder. Segmentation data is root/[split/]images and masks.")
        folders, top = self._folders(root), unwrapped(root)
        require(
            folders,
            f"{top} has no folders of images and masks, and no polygons of COCO, YOLO or LabelMe. Its "
            f"folders are: {some([child.name for child in subfolders(top)], 10) or 'none'}. If one holds the "
            "data set, make it data.root. Otherwise set --data.source MaskFolders --data.source.images "
            "FOLDER --data.source.masks FOLDER; or, for masks among their images, --data.source MasksBeside "
            "--data.source.mask_suffix SUFFIX.",
        )
        return self._pair(root, folders)

    def _pair(self, root: Path, folders: list[tuple[Path, Path]]) -> Index:
        found: pairs.Pairs = {}
        for both in folders:
            images, masks = (pairs.by_stem(root, folder) for folder in both)
            found |= pairs.pair(root, images, masks, self.mask_suffix, "MaskFolders")
        example = next(iter(images.values()), "its folder")
        require(found, f"{root / example} has no mask of its stem, with or without a suffix, in {both[1]}.")
        pairs.warn_of_unread(root, [folder for both in folders for folder in both])
        return pairs.index_of(root, found, "folders of images and masks")

    def _folders(self, root: Path) -> list[tuple[Path, Path]]:
        top = unwrapped(root)
        splits = [child for child in subfolders(top) if split_of(child.name)]
        inside = {child: self._side_by_side(unwrapped(child)) for child in splits}
        in_splits = [both for found in inside.values() for both in found]
        has_train = any(found and split_of(child.name) == "train" for child, found in inside.items())
        return in_splits if has_train else self._side_by_side(top) or in_splits

    def _side_by_side(self, folder: Path) -> list[tuple[Path, Path]]:
        """One pair of folders, or one for each split, as with `train` and `train_masks`."""
        children = subfolders(folder)
        masks = [child for child in children if re.search(MASK_WORD, child.name.lower())]
        images = [c for c in children if re.search(IMAGE_WORD, c.name.lower()) or split_of(c.name)]
        masks = self._narrow(folder, masks, self.masks, "masks")
        images = self._narrow(folder, [c for c in images if c not in masks], self.images, "images")
        if len(images) == len(masks) == 1:
            return [(images[0], masks[0])]
        found = [both for both in product(images, masks) if _split(both[0].name) == _split(both[1].name)]
        for key, side in (("images", 0), ("masks", 1)):
            chosen = sorted({both[side].name for both in found})
            require(
                len(chosen) == len(set(map(_split, chosen))),
                f"{folder} has several folders that may hold the {key}: {some(chosen)}. Choose with "
                f"--data.source MaskFolders --data.source.{key} FOLDER, where * may stand for a split.",
            )
        return found

    def _narrow(self, folder: Path, likely: list[Path], pattern: str | None, usual: str) -> list[Path]:
        if pattern:
            return sorted(path for path in folder.glob(pattern) if path.is_dir())
        exact = [child for child in likely if child.name.lower() == usual]
        return exact[:1] or [child for child in likely if any(walk(child, self.kind, Counter(), (folder,)))]


def _split(name: str) -> str | None:
    """The split that any word of a folder's name gives, as in `train_hq`."""
    return split_of(re.sub("[-_ ]", "/", name))

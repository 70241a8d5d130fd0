"""Images and their masks, in folders side by side."""

import logging
import os
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
from torch import Tensor

from project.core.errors import UserError, complain, require, some
from project.data.folders import SPLIT_NAMES, split_folders, subfolders, walk, warn_of_others
from project.data.images import IMAGES, open_image, to_tensor, turn
from project.data.index import Index
from project.tasks.segmentation.source import COLOUR, DenseSource, Mask

log = logging.getLogger(__name__)


class MaskFolders(DenseSource):
    """`root/[split/]images` and `root/[split/]masks`, paired by stem. The split folders may also be inside.

    Args:
        masks_as_stored: For images that an EXIF tag turns, masks without a tag match the pixels as they are
            stored, not the upright image. Where the sizes tell which it is, they decide.
    """

    kind = IMAGES

    def __init__(self, masks_as_stored: bool = False) -> None:
        self.masks_as_stored = masks_as_stored

    def read(self, root: Path) -> Index:
        require(root.is_dir(), f"{root} is no folder. Segmentation data is root/[split/]images and masks.")
        names, masks, splits = [], [], []
        for split, folder in split_folders(root):
            images, labels = (self._by_stem(root, _child(folder, name)) for name in ("images", "masks"))
            for stem, name in images.items():
                if stem not in labels:
                    complain(f"{root / name} has no mask of the same stem in {_child(folder, 'masks')}.")
                    continue
                names.append(name)
                masks.append(os.fsencode(labels[stem]))
                splits.append(split or SPLIT_NAMES.get(stem.partition("/")[0].lower() if "/" in stem else ""))
            if spare := [name for stem, name in labels.items() if stem not in images]:
                log.warning(f"{root}: skipped {len(spare)} masks that have no image: {some(spare, 3)}.")
        require(names, f"{root} holds no images with masks.")
        return Index.of(root, names, splits=splits, mask=np.array(masks))

    def _by_stem(self, root: Path, folder: Path) -> dict[str, str]:
        found: dict[str, str] = {}
        others: Counter[str] = Counter()
        for name in walk(folder, IMAGES, others, (root,)):
            stem = unicodedata.normalize("NFC", os.path.splitext(name)[0])
            if stem in found:
                complain(f"{folder / name} and {root / found[stem]} have the same stem. Rename one.")
            found[stem] = f"{folder.relative_to(root).as_posix()}/{name}"
        warn_of_others(folder, IMAGES, others)
        return found

    def load_input(self, index: Index, row: int) -> Tensor:
        with open_image(index.path(row)) as opened:
            return to_tensor(opened.rgb())

    def load_mask(self, index: Index, row: int, training: bool = False, colours: bool = False) -> Mask:
        with open_image(index.path(row)) as image:
            orientation, size = image.orientation, (image.width, image.height)
        with open_image(index.roots[index.origins[row]] / os.fsdecode(index.columns["mask"][row])) as opened:
            mask = opened.upright()
            sizes_tell = orientation > 4 and size[0] != size[1]
            if opened.orientation == 1 and (mask.size != size if sizes_tell else self.masks_as_stored):
                mask = turn(mask, orientation)
            if mask.size != size:
                raise ValueError(f"it is {mask.width}×{mask.height}, and its image is {size[0]}×{size[1]}")
            if mask.mode == "F":
                raise ValueError("it holds fractions, not class numbers")
            if len(mask.getbands()) < 3 and not (colours and mask.mode in ("P", "L")):
                return np.asarray(mask.getchannel(0) if mask.mode in ("LA", "PA") else mask).astype(np.int32)
            red, green, blue = np.asarray(mask.convert("RGB")).astype(np.int32).transpose(2, 0, 1)
        is_grey = not colours and (red == green).all() and (green == blue).all()
        return red if is_grey else COLOUR + (red << 16) + (green << 8) + blue


def _child(folder: Path, name: str) -> Path:
    for child in subfolders(folder):
        if child.name.lower() == name:
            return child
    raise UserError(f"{folder} has no {name} folder. Segmentation data is root/[split/]images and masks.")

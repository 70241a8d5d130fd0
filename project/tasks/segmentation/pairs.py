"""Pairing images with their masks by name, and saying what is left over."""

import logging
import os
import re
import shlex
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from project.core.errors import complain, require, some
from project.data.folders import SPLIT_NAMES, entries, subfolders, suffix_of, walk, warn_of_others
from project.data.images import IMAGES
from project.data.index import Index
from project.data.table import TABLE_SUFFIXES

log = logging.getLogger(__name__)
IMAGE_WORD = "(?:image|img|photo|input|frame|rgb|sat|leftimg8bit)s?(?![a-z])"
MASK_WORD = "(?:mask|label|annotation|annot|ann|segmentation|seg|ground.?truth|gt|trimap)s?(?![a-z])"
PREFIX = "(?i)(?<![^/]){}[-_. ]?(?=[^/]+$)"  # of a path's last part
MASK_PREFIX = re.compile(PREFIX.format(MASK_WORD))
IMAGE_AFFIXES = (re.compile(PREFIX.format(IMAGE_WORD)), re.compile(f"(?i)[-_. ]{IMAGE_WORD}$"))
LEGEND_NAME = re.compile(
    "(?i)(?!.*(?:weight|count|freq|stats)).*(?:class|label|legend|categor|colou?r|palette|object)"
)
MAX_LEGEND_BYTES = 1 << 20
Pairs = dict[str, str]  # from an image's path to its mask's, both from the root


def unwrapped(folder: Path) -> Path:
    """Below the folders that hold nothing but one other, as archives make them."""
    inner = subfolders(folder) if folder.is_dir() else []
    is_wrapper = len(inner) == 1 and not any(suffix_of(e.name) in IMAGES.suffixes for e in entries(folder))
    return unwrapped(inner[0]) if is_wrapper else folder


def split_of(path: str) -> str | None:
    """The split that the first such folder of a path names, as `val`, `val2017` and `val_images` do."""
    for folder in path.lower().split("/"):
        if split := SPLIT_NAMES.get(re.sub(rf"{IMAGE_WORD}|{MASK_WORD}|data|set|20\d\d|[-_ ]", "", folder)):
            return split
    return None


def legend_files(root: Path) -> list[Path]:
    """The small tables that are named like legends, at the top of a data set and in its split folders."""
    top = unwrapped(root)
    splits = [child for child in subfolders(top) if split_of(child.name)] if top.is_dir() else []
    folders = [root, top, *splits, *([root.parent] if split_of(root.name) else [])]
    return [
        path
        for folder in dict.fromkeys(folders)
        for path in sorted(folder.glob("[!.]*"))
        if suffix_of(path.name) in TABLE_SUFFIXES
        and LEGEND_NAME.match(path.name)
        and path.is_file()
        and path.stat().st_size <= MAX_LEGEND_BYTES
    ]


def find_images(root: Path, folder: Path) -> tuple[list[str], Counter[str]]:
    """At any depth below `folder`, by their paths from the root. Other files are counted by suffix."""
    others: Counter[str] = Counter()
    kind = replace(
        IMAGES, except_names=frozenset({"classes.txt", *(path.name for path in legend_files(root))})
    )
    start = PurePosixPath(folder.relative_to(root))
    return [str(start / name) for name in walk(folder, kind, others, (root,))], others


def by_stem(root: Path, folder: Path, names: Iterable[str] | None = None) -> dict[str, str]:
    """A folder's images by what they share with their partners: the path from there, without an extension."""
    found: dict[str, str] = {}
    depth = len(folder.relative_to(root).parts)
    if names is None:
        names, others = find_images(root, folder)
        warn_of_others(folder, IMAGES, others)
    for name in names:
        *between, last = os.path.splitext(name)[0].split("/")[depth:]
        # As in train/train and annotations/trimaps, these are on one side only.
        between = [part for part in between if part != folder.name and not re.fullmatch(MASK_WORD, part)]
        stem = unicodedata.normalize("NFC", "/".join([*between, last]))
        if stem in found:
            complain(f"{root / name} and {root / found[stem]} have the same stem. Rename one.")
        found[stem] = name
    return found


def by_suffix(images: dict[str, str], masks: dict[str, str]) -> dict[str, Pairs]:
    """The pairs for each suffix that masks add to their images' stems; a prefix is written as in `mask_*`."""
    owners = _owners(images)
    found: dict[str, Pairs] = defaultdict(dict)
    for stem in sorted(masks, key=len):  # for `img_1`, the mask `img_1` comes later than `1`, and wins
        readings = [("", stem)]
        if prefix := MASK_PREFIX.search(stem):
            readings.append((f"{prefix[0]}*", MASK_PREFIX.sub("", stem)))
        for start, rest in readings:
            cuts = [separator.start() for separator in re.finditer("[-_. ]|$", rest)]
            if cut := max((cut for cut in cuts if rest[:cut] in owners), default=0):
                found[start + rest[cut:]][owners[rest[:cut]]] = masks[stem]
                break
    return dict(found)


def _owners(images: dict[str, str]) -> dict[str, str]:
    """By their stems, and by `x` for `x_sat` or `img_x` where that leaves no doubt."""
    short = {(affix.sub("", stem), name) for stem, name in images.items() for affix in IMAGE_AFFIXES}
    uses = Counter(stem for stem, _ in short)
    return {stem: name for stem, name in short if uses[stem] == 1} | images


def pair(root: Path, images: dict[str, str], masks: dict[str, str], suffix: str | None, source: str) -> Pairs:
    """In the images' order. An unset `suffix` is none if any stems are equal, or else the only one."""
    found = by_suffix(images, masks)
    if suffix is None:
        suffix = "" if "" in found else min(found, default="")
        require(
            not suffix or len(found) == 1,
            f"{root} has several kinds of masks, named with {some(sorted(found))}. "
            f"Choose one, as with --data.source {source} --data.source.mask_suffix={shlex.quote(suffix)}.",
        )
        if spare := sorted(set(masks.values()) - set(found.get(suffix, {}).values())):
            log.warning(f"{root}: skipped {len(spare):,} masks that have no image: {some(spare, 3)}.")
    chosen = found.get(suffix, {})
    if bare := [name for name in images.values() if name not in chosen]:
        log.warning(f"{root}: skipped {len(bare):,} images that have no mask: {some(bare, 3)}.")
    return {name: chosen[name] for name in images.values() if name in chosen}


def index_of(root: Path, pairs: Pairs, layout: str, splits: Sequence[str | None] | None = None) -> Index:
    """Unless `splits` are given, the images' folders name them."""
    require(pairs, f"{root} is laid out as {layout}, but no image has a mask that is named after it.")
    image, mask = next(iter(pairs.items()))
    log.info(f"{root} is read as {layout}: {len(pairs):,} pairs, such as {image} with {mask}.")
    splits = splits or [split_of(os.path.dirname(name)) for name in pairs]
    return Index.of(root, list(pairs), splits=splits, mask=np.array(list(map(os.fsencode, pairs.values()))))


def warn_of_unread(root: Path, read: Sequence[Path]) -> None:
    """Name the folders, tables and lists that lie beside what was `read`, or beside the way there."""
    above = {root} | {parent for path in read for parent in path.parents if parent.is_relative_to(root)}
    endings = (*TABLE_SUFFIXES, ".json", ".jsonl", ".xlsx")
    tables = [Path(e.path) for folder in above for e in entries(folder) if suffix_of(e.name) in endings]
    folders = [child for folder in above for child in subfolders(folder)]
    known = {*read, *above, *legend_files(root)}  # whoever tries the legends says which are none
    for paths, kind in ((tables, "tables and lists"), (folders, "folders")):
        unread = [path for path in paths if path not in known and path.name != "classes.txt"]
        if names := sorted(path.relative_to(root).as_posix() for path in unread):
            log.warning(f"{root}: these {kind} are not read: {some(names, 10)}.")

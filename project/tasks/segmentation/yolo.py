"""YOLO's text files: a line for each shape, with its class's number and its points as shares of the image."""

import logging
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from project.core.errors import UserError, require, some
from project.core.files import read_text
from project.data.folders import SPLIT_NAMES, suffix_of
from project.tasks.segmentation.shapes import Drawing, Notes, Shape, class_name

log = logging.getLogger(__name__)
NAME_LISTS = ("classes.txt", "obj.names")
MAX_BYTES = 1 << 28
_IMAGES_FOLDER = re.compile(r"(?i)^(.*/|)images(?=/)")


class Yolo:
    """`images/…/x.jpg` with `labels/…/x.txt`, or with `x.txt` beside it. `files` are paths from the root."""

    def __init__(self, root: Path, images: Sequence[str], files: Sequence[str]) -> None:
        self.root, self.images = root, images
        self.texts = {name.lower(): name for name in files if suffix_of(name) == ".txt"}
        self.pairs = {image: text for image in images if (text := self._text_of(image))}
        self._files = sorted(files, key=lambda name: name.count("/"))

    def _places(self, image: str) -> list[str]:
        stem = posixpath.splitext(image)[0].lower()
        return [_IMAGES_FOLDER.sub(r"\1labels", stem) + ".txt", stem + ".txt"]

    def _text_of(self, image: str) -> str | None:
        return next(filter(None, map(self.texts.get, self._places(image))), None)

    def settings(self) -> tuple[dict[int, str], dict[str, str]]:
        """The classes by their numbers, if a file names them; and the splits of listed images, by stem."""
        for path in (self.root / name for name in self._files if suffix_of(name) in (".yaml", ".yml")):
            try:
                found = yaml.load(read_text(path, MAX_BYTES), yaml.BaseLoader)  # a class `no` stays text
                if isinstance(found, dict) and (names := found.get("names")):
                    require("kpt_shape" not in found, f"{path} describes keypoints, not polygons.")
                    numbered = names.items() if isinstance(names, dict) else enumerate(names)
                    return {int(number): class_name(name) for number, name in numbered}, _listed(path, found)
            except (yaml.YAMLError, ValueError) as error:
                raise UserError(f"{path} cannot be read: {' '.join(str(error).split())}") from error
        lists = [self.root / name for name in self._files if posixpath.basename(name) in NAME_LISTS]
        lines = read_text(lists[0], MAX_BYTES).strip().splitlines() if lists else []
        return {number: line.strip() for number, line in enumerate(lines) if line.strip()}, {}

    def drawings(self, names: dict[int, str], notes: Notes) -> Iterator[tuple[str, Drawing]]:
        """Each with its file. An image without one shows only background, if its neighbours have theirs."""
        folders, paired = {posixpath.dirname(image) for image in self.pairs}, set(self.pairs.values())
        beside = {posixpath.dirname(text) for text in paired} - {""}
        spare = [t for t in self.texts.values() if t not in paired and posixpath.dirname(t) in beside]
        if spare := [text for text in spare if posixpath.basename(text) not in NAME_LISTS]:
            log.warning(
                f"{self.root}: skipped {len(spare):,} text files that have no image: {some(spare, 3)}."
            )
        if bare := [i for i in self.images if i not in self.pairs and posixpath.dirname(i) in folders]:
            log.warning(
                f"{self.root}: {len(bare):,} images have no text file, so they show only background: "
                f"{some(bare, 3)}."
            )
        yield from ((image, Drawing(image, None, [])) for image in bare)
        for image, text in self.pairs.items():
            try:
                yield (
                    text,
                    Drawing(image, None, list(_shapes(self.root / text, names, notes)), in_shares=True),
                )
            except ValueError as error:
                notes.faults.append(str(error))


def _listed(path: Path, settings: dict[str, object]) -> dict[str, str]:
    lists = {
        split: path.parent / Path(str(settings.get(key))).name
        for key, split in SPLIT_NAMES.items()
        if key in settings
    }
    return {
        Path(line.strip().replace("\\", "/")).stem: split
        for split, own in reversed(lists.items())  # training beats a list that names the same images
        if own.suffix == ".txt" and own.is_file()
        for line in read_text(own, MAX_BYTES).splitlines()
    }


def _shapes(path: Path, names: dict[int, str], notes: Notes) -> Iterator[Shape]:
    for number, line in enumerate(read_text(path, MAX_BYTES).splitlines(), start=1):
        if not (words := line.split()):
            continue
        where = f"{path}, row {number}"
        try:
            kind, *points = map(float, words)
        except ValueError:
            raise ValueError(f"{where} is not a class's number followed by points.") from None
        if not (kind in names if names else kind >= 0 and kind.is_integer()):
            raise ValueError(
                f"{where}: the class {words[0]} is not declared among {some([*names.values()])}."
            )
        if not all(-0.5 <= share <= 1.5 for share in points):
            raise ValueError(f"{where}: points must be shares of the image's sides, from 0 to 1.")
        if len(points) == 4:
            notes.boxes.append(where)
            x, y, width, height = points
            yield Shape(None, "box", [x - width / 2, y - height / 2, x + width / 2, y + height / 2])
        elif notes.has_corners(points, where):
            notes.outlines += 1
            yield Shape(names.get(int(kind), f"class {kind:g}"), "polygon", points)

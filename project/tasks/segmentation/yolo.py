"""YOLO's text files: a line for each shape, with its class's number and its points as shares of the image."""

import logging
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from project.core.errors import some
from project.core.files import read_text
from project.data.folders import suffix_of
from project.tasks.segmentation.shapes import Drawing, Notes, Shape
from project.tasks.segmentation.yolo_settings import MAX_BYTES, NAME_LISTS, Names, YoloSettings

log = logging.getLogger(__name__)
_IMAGES_FOLDER = re.compile(r"(?i)^(.*/|)images(?=/)")


class Yolo:
    """`images/…/x.jpg` with `labels/…/x.txt`, or with `x.txt` beside it. `files` are paths from the root."""

    def __init__(self, root: Path, images: Sequence[str], files: Sequence[str]) -> None:
        self.root, self.images = root, images
        self.texts = {name.lower(): name for name in files if suffix_of(name) == ".txt"}
        self.pairs = {image: text for image in images if (text := self._text_of(image))}

    def _places(self, image: str) -> list[str]:
        stem = posixpath.splitext(image)[0].lower()
        return [_IMAGES_FOLDER.sub(r"\1labels", stem) + ".txt", stem + ".txt"]

    def _text_of(self, image: str) -> str | None:
        return next(filter(None, map(self.texts.get, self._places(image))), None)

    def drawings(self, settings: YoloSettings, notes: Notes) -> Iterator[tuple[str, Drawing]]:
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
        settings.warn_of_unlisted([*self.pairs, *bare])
        yield from ((image, Drawing(image, None, [])) for image in bare)
        for image, text in self.pairs.items():
            try:
                shapes = list(_shapes(self.root / text, settings.names_for(text, image), notes))
                yield text, Drawing(image, None, shapes, in_shares=True)
            except ValueError as error:
                notes.faults.append(str(error))


def _shapes(path: Path, names: Names, notes: Notes) -> Iterator[Shape]:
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

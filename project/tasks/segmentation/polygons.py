"""The shapes that people draw in labelling programs, as a source of masks."""

import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image

from project.core.errors import UnreadableError, mention, require, some
from project.core.text import natural_order, plain_label
from project.data.images import open_image, turn
from project.data.index import Index, Rows
from project.data.sources.source import Reader
from project.data.splits import TRAIN
from project.data.store import Entries, Store
from project.tasks.segmentation.mask_files import Mask
from project.tasks.segmentation.shape_files import Found, ShapeFiles
from project.tasks.segmentation.shapes import BACKGROUND, Drawing, Shape, draw
from project.tasks.segmentation.source import DenseSource

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Packed:
    """All drawings of one root, as text in one mapped file. Workers share it, however they are started."""

    text: Entries
    ends: Rows  # of each drawing in the text, after a 0
    declared: list[str]  # classes
    places: dict[str, Rows]  # of the drawings that show each class

    def unpack(self, place: int) -> tuple[str, Drawing]:
        self.text.require_not_deleted(0)
        start, stop = self.ends[place : place + 2]
        file, (image, size, shapes, *rest) = json.loads(np.asarray(self.text.get(0))[start:stop].tobytes())
        return file, Drawing(image, size and tuple(size), [Shape(*shape) for shape in shapes], *rest)


class Polygons(DenseSource):
    """Images with the files of COCO, YOLO or LabelMe, at any depth. Where no shape lies is `background`.

    Args:
        annotations: A pattern for the files to read, such as `*_fixed.json`. Unset, all are read.
        masks_as_stored: For images that an EXIF tag turns, the points are those of the pixels as they are
            stored, not of the upright image. Where the sizes tell which it is, they decide.
    """

    def __init__(self, annotations: str | None = None, masks_as_stored: bool = False) -> None:
        self.annotations, self.masks_as_stored = annotations, masks_as_stored

    def recognises(self, root: Path) -> bool:
        return self.reader_for(root) is not None

    def reader_for(self, root: Path) -> Reader | None:
        files = ShapeFiles(root, self.annotations)
        found = files.drawings()
        if (first := next(found, None)) is None and not files.notes.faults:
            return None
        return partial(self._list, root, files, chain([first] if first else [], found))

    def read(self, root: Path) -> Index:
        reader = self.reader_for(root)
        require(reader, f"{root} has no images with files of COCO, YOLO or LabelMe that data.source names.")
        assert reader
        return reader()

    def _list(self, root: Path, files: ShapeFiles, found: Iterator[Found]) -> Index:
        text, ends, splits = bytearray(), [0], dict[str, str | None]()
        places = defaultdict(list)
        for place, (image, split, file, drawing) in enumerate(found):
            text += json.dumps([file, drawing], separators=(",", ":")).encode()
            ends.append(len(text))
            splits[image] = split
            for name in {shape.label for shape in drawing.shapes if shape.label is not None}:
                places[name].append(place)
        self._report(root, files, list(splits))
        key = np.array([hashlib.blake2b(text, digest_size=16).digest()], "S16")
        entries = Store(self.cache_dir / "shapes", np.uint8).fill(
            key, lambda _: [np.frombuffer(text, np.uint8)]
        )
        by_class = {name: np.array(own) for name, own in places.items()}
        packed = Packed(entries, np.array(ends), [*files.declared], by_class)
        columns = {"packed": [packed] * len(splits), "place": np.arange(len(splits))}
        index = Index.of(root, list(splits), splits=list(splits.values()), **columns)  # type: ignore[arg-type]
        return index.take(np.array(sorted(range(len(index)), key=lambda row: natural_order(index.name(row)))))

    def _report(self, root: Path, files: ShapeFiles, images: list[str]) -> None:
        notes = files.notes
        for fault in notes.faults:
            self.report_missing(fault)
        require(images, f"{root}: no image has shapes that can be read.")
        require(
            notes.outlines or not (notes.boxes or notes.rectangles),
            f"{root} has boxes alone, in {files.format}'s format, and a segmenter learns from outlines. "
            "Export the labels as polygons or masks. To find boxes, see the template's examples/detection.",
        )
        log.info(f"{root} is read as {files.format}: {len(images):,} images, such as {images[0]}.")
        for message in notes.skipped:
            mention(message)
        if notes.boxes:
            log.warning(
                f"{len(notes.boxes):,} objects have a box but no outline. What no other shape covers in "
                f"their boxes is ignored: {some(list(dict.fromkeys(notes.boxes)), 3)}."
            )
        if bare := files.images_without(images):
            log.warning(f"{root}: skipped {len(bare):,} images that no file describes: {some(bare, 3)}.")

    def class_names(self, index: Index) -> list[str]:
        """Those that are declared, and then those that these rows show. Several roots are matched by name."""
        declared = [name for packed in dict.fromkeys(index.columns["packed"]) for name in packed.declared]
        shown = sorted((name for name, _ in _rows_by_class(index)), key=natural_order)
        named = {name: _class_of(name) for name in (*declared, *shown)}
        classes = list(dict.fromkeys([BACKGROUND, *named.values()]))
        self._numbers = {name: classes.index(own) for name, own in named.items()}
        return classes

    def surveyed_rows(self, index: Index) -> list[int]:
        """With a row of each class that the sample would miss: a training row, if there is one."""
        sample = set(super().surveyed_rows(index))
        for _, rows in _rows_by_class(index):
            if sample.isdisjoint(best := rows[index.splits[rows] == TRAIN].tolist() or rows.tolist()):
                sample.add(best[0])
        return sorted(sample)

    def load_mask(self, index: Index, row: int, training: bool = False, colours: bool = False) -> Mask:
        if not hasattr(self, "_numbers"):
            self.class_names(index)
        file, drawing = index.columns["packed"][row].unpack(index.columns["place"][row])
        with open_image(path := index.path(row)) as opened:
            upright, stored, orientation = (
                (opened.width, opened.height),
                opened.image.size,
                opened.orientation,
            )
        sizes_tell = drawing.size and upright != stored
        as_stored = drawing.size == stored if sizes_tell else self.masks_as_stored
        if (size := drawing.size or (stored if as_stored else upright)) not in (upright, stored):
            raise UnreadableError(
                f"{path} is {upright[0]}×{upright[1]}, but its shapes in {index.folder(row) / file} were "
                f"drawn on an image of {size[0]}×{size[1]}."
            )
        try:
            mask = draw(drawing, size, self._numbers)
        except (ValueError, TypeError, OSError) as error:
            raise UnreadableError(f"{path} has a shape in {file} that cannot be drawn: {error}") from error
        return np.asarray(turn(Image.fromarray(mask), orientation)) if as_stored else mask


def _rows_by_class(index: Index) -> Iterator[tuple[str, Rows]]:
    """Root by root. A run that is continued has left out the rows that are new to it."""
    for packed in dict.fromkeys(index.columns["packed"]):
        own = np.flatnonzero(index.columns["packed"] == packed)
        row_at = np.full(len(packed.ends), -1)
        row_at[index.columns["place"][own]] = own
        for name, places in packed.places.items():
            rows = row_at[places]
            if len(kept := rows[rows >= 0]):
                yield name, kept


def _class_of(name: str) -> str:
    name = plain_label(name).strip()
    return BACKGROUND if name.strip("_").lower() == BACKGROUND else name

"""What an even sample of the masks tells: their classes, and how common each is."""

import logging
from collections.abc import Callable

import numpy as np

from project.core.errors import UnreadableError, require
from project.data.index import Index, Rows
from project.spec import BLANK
from project.tasks.segmentation.mask_classes import MaskClasses, MaskValues, example_mapping, parse_value
from project.tasks.segmentation.mask_files import COLOUR, GREY, Mask
from project.tasks.segmentation.source import DenseSource

log = logging.getLogger(__name__)


class Survey:
    def __init__(
        self,
        source: DenseSource,
        index: Index,
        mapping: MaskValues | None,
        listed: list[str] | None,
        ignored: int | None,
        note_unreadable: Callable[[int, str], None],
    ) -> None:
        self.root = index.roots[0]
        self.values: dict[int, Mask] = {}  # the distinct ones, by row
        self.pixels: dict[int, Rows] = {}  # of each value
        self.colours: dict[int, Mask] = {}  # of each value, where a palette tells them apart
        self.numbers: dict[int, Rows] = {}  # each value's class

        mapped = MaskClasses.mapped(mapping, listed, ignored) if mapping else None
        for row in range(0, len(index), len(index) // source.surveyed + 1):
            try:
                self._read(source, index, row, in_colour=bool(mapped and mapped.in_colour))
            except UnreadableError as error:
                note_unreadable(row, str(error))
        if by_grey := self._means_greys(set(map(parse_value, mapping or ()))):
            self.values |= {row: colours // GREY for row, colours in self.colours.items()}
        found = sorted({value for values in self.values.values() for value in values.tolist()})
        classes = mapped or MaskClasses.indexed(found, listed, ignored, self.root)
        self.classes = classes.with_greys() if by_grey else classes
        for row, values in self.values.items():
            try:
                self.numbers[row] = self.classes.translate(values, index.path(row))
            except UnreadableError as error:
                note_unreadable(row, str(error))
        if ignored is not None and ignored in found:
            self._report(ignored)

    def count_classes(self, rows: Rows) -> Rows:
        """In pixels of the masks that were sampled."""
        counts = np.zeros(len(self.classes.names) + 1, np.int64)  # the last is BLANK's
        for row in self.numbers.keys() & set(rows.tolist()):
            np.add.at(counts, self.numbers[row], self.pixels[row])
        return counts[:-1]

    def _read(self, source: DenseSource, index: Index, row: int, in_colour: bool) -> None:
        values, pixels = np.unique(source.load_mask(index, row, colours=in_colour), return_counts=True)
        palette = None if in_colour else source.load_palette(index, row)
        self.values[row], self.pixels[row] = values, pixels
        if palette is not None and len(set(palette[values])) == len(values):
            self.colours[row] = palette[values]

    def _means_greys(self, mapped: set[int]) -> bool:
        """Whether the palettes' greys are the masks' values, as when a GIF has numbered them anew."""
        shown = {
            pair for row, own in self.colours.items() for pair in zip(self.values[row], own, strict=True)
        }
        indices, colours = {index for index, _ in shown}, {colour for _, colour in shown}
        differ = len(shown) > len(indices)
        if any(colour % GREY for colour in colours):
            require(
                mapped or not differ,
                f"The masks of {self.root} have different palettes, so one index stands for several colours. "
                f"If the colours are the classes, set {example_mapping({COLOUR + c for c in colours})}. "
                f"If the indices are, set {example_mapping(indices)}.",
            )
            return False
        plain = {value for row in self.values.keys() - self.colours.keys() for value in self.values[row]}
        differ |= any(index * GREY != colour and {index, colour // GREY} & plain for index, colour in shown)
        if mapped:
            return {colour // GREY for colour in colours} <= mapped and (differ or not indices <= mapped)
        return differ

    def _report(self, ignored: int) -> None:
        """The value that is usually ignored may be an object, so say what became of it."""
        held = {row: values == ignored for row, values in self.values.items() if ignored in values}
        pixels = sum(self.pixels[row][place].sum() for row, place in held.items())
        share = pixels / sum(map(np.sum, self.pixels.values()))
        number = self.classes.numbers[ignored]
        meaning = "ignored" if number == BLANK else f"the class {self.classes.names[number]}"
        log.info(f"The masks' value {ignored}, in {share:.1%} of the pixels, is {meaning}.")
        if number == BLANK and {tuple(self.values[row]) for row in held} - {(255,)} == {(0, 255)}:
            log.warning(
                f"The masks of {self.root} that hold 255 hold no class but 0. If 255 marks the object there, "
                "set --data.mask_values '{0: background, 1: object, 255: object}'."
            )

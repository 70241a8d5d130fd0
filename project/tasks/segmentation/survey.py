"""What an even sample of the masks holds, and how common each value is."""

from collections.abc import Callable

import numpy as np

from project.core.errors import UnreadableError, require
from project.data.index import Index, Rows
from project.tasks.segmentation.mask_classes import MaskClasses, example_mapping
from project.tasks.segmentation.mask_files import COLOUR, GREY, Mask
from project.tasks.segmentation.source import DenseSource

GREYS = np.arange(256) * GREY  # the palette of a mask that has none


class Survey:
    def __init__(
        self, source: DenseSource, index: Index, in_colour: bool, note_unreadable: Callable[[int, str], None]
    ) -> None:
        self.root = index.roots[0]
        self.values: dict[int, Mask] = {}  # the distinct ones, by row
        self.pixels: dict[int, Rows] = {}  # of each value
        self.palettes: dict[int, Mask] = {}
        self.nodata: set[int] = set()  # what a mask holds, and declares to be no value
        self.numbers: dict[int, Rows] = {}  # each value's class
        for row in source.surveyed_rows(index):
            try:
                self._read(source, index, row, in_colour)
            except UnreadableError as error:
                note_unreadable(row, str(error))

    def _read(self, source: DenseSource, index: Index, row: int, in_colour: bool) -> None:
        values, pixels = np.unique(source.load_mask(index, row, colours=in_colour), return_counts=True)
        if not in_colour and (palette := source.load_palette(index, row)) is not None:
            self.palettes[row] = palette
        if (nodata := source.load_nodata(index, row)) is not None and nodata in values:
            self.nodata.add(int(nodata))
        self.values[row], self.pixels[row] = values, pixels

    def shares(self, in_colour: bool = False) -> dict[int, float]:
        """Of all pixels, for each value or for each colour that is shown, in ascending order."""
        if not self.values:
            return {}
        held = np.concatenate([self._shown(row) if in_colour else own for row, own in self.values.items()])
        values, places = np.unique(held, return_inverse=True)
        pixels = np.bincount(places, np.concatenate(list(self.pixels.values())))
        return dict(zip(values.tolist(), (pixels / pixels.sum()).tolist(), strict=True))

    def shared_palette(self) -> list[int]:
        """The colour of each value, if that is the same in all masks."""
        palettes = {tuple(self.palettes.get(row, GREYS).tolist()) for row in self.values}
        is_shared = len(palettes) == 1 and max(self.shares()) < 256
        return [COLOUR + colour for colour in palettes.pop()] if is_shared else []

    def use_colours(self) -> None:
        self.values = {row: self._shown(row) for row in self.values}

    def _shown(self, row: int) -> Mask:
        values, palette = self.values[row], self.palettes.get(row, GREYS)
        return np.where((values >= 0) & (values < 256), COLOUR + palette.take(values, mode="clip"), values)

    def use_greys(self, mapped: set[int]) -> bool:
        """Take the palettes' greys as the masks' values, where a GIF, say, has numbered them anew."""
        colours = {row: palette[self.values[row]] for row, palette in self.palettes.items()}
        colours = {row: own for row, own in colours.items() if len(set(own)) == len(own)}
        if means_greys := self._means_greys(colours, mapped):
            self.values |= {row: own // GREY for row, own in colours.items()}
        return means_greys

    def _means_greys(self, by_row: dict[int, Mask], mapped: set[int]) -> bool:
        shown = {pair for row, own in by_row.items() for pair in zip(self.values[row], own, strict=True)}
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
        plain = {value for row in self.values.keys() - by_row.keys() for value in self.values[row]}
        differ |= any(index * GREY != colour and {index, colour // GREY} & plain for index, colour in shown)
        if mapped:
            return {colour // GREY for colour in colours} <= mapped and (differ or not indices <= mapped)
        return differ

    def classify(
        self, classes: MaskClasses, index: Index, note_unreadable: Callable[[int, str], None]
    ) -> None:
        self.classes = classes
        for row, values in self.values.items():
            try:
                self.numbers[row] = classes.translate(values, index.path(row))
            except UnreadableError as error:
                note_unreadable(row, str(error))

    def count_classes(self, rows: Rows) -> Rows:
        """In pixels of the masks that were sampled."""
        counts = np.zeros(len(self.classes.names) + 1, np.int64)  # the last is BLANK's
        for row in self.numbers.keys() & set(rows.tolist()):
            np.add.at(counts, self.numbers[row], self.pixels[row])
        return counts[:-1]

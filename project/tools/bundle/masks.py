"""A class for each pixel of an image of any size, worked out a tile at a time."""

import math
from collections.abc import Callable
from itertools import pairwise, product

import numpy as np
from numpy.typing import NDArray

from project.tools.bundle.pixels import Pixels

AT_ONCE = 2**20  # enlarged logits
Logits = NDArray[np.float32]  # (K, H, W)


def segment(
    net: Callable[[Pixels], Logits], pixels: Pixels, tile: int | None, size: tuple[int, int]
) -> NDArray[np.uint16]:
    """Class numbers of this height and width. Each tile sees a margin, which is cut from its result."""
    labels = np.empty(size, np.uint16)
    spans = [_spans(pixels.shape[axis], tile or pixels.shape[axis], size[axis]) for axis in (0, 1)]
    for (seen_rows, kept_rows, rows), (seen_columns, kept_columns, columns) in product(*spans):
        logits, part = net(pixels[seen_rows, seen_columns])[:, kept_rows, kept_columns], labels[rows, columns]
        down, across = map(_places, logits.shape[1:], part.shape)
        step = max(AT_ONCE // (len(logits) * part.shape[1]), 1)
        for band in (slice(top, top + step) for top in range(0, len(part), step)):
            is_whole = logits.shape[1:] == part.shape
            own = logits[:, band] if is_whole else _between(_between(logits, down[band], 1), across, 2)
            part[band] = own.argmax(0)
    return labels


def _spans(length: int, tile: int, wanted: int) -> list[tuple[slice, slice, slice]]:
    """Along one side, for each tile: what it sees, what it keeps of that, and where that goes."""
    margin, spans = tile // 8, []
    count = 1 if length <= tile else math.ceil(length / (tile - 2 * margin))
    for start, stop in pairwise(length * number // count for number in range(count + 1)):
        first, place = max(start - margin, 0), slice(start * wanted // length, stop * wanted // length)
        if place.stop > place.start:
            spans.append((slice(first, stop + margin), slice(start - first, stop - first), place))
    return spans


def _places(length: int, wanted: int) -> NDArray[np.float64]:
    """Where the centres of the wanted pixels lie among the given ones."""
    return ((np.arange(wanted) + 0.5) * length / wanted - 0.5).clip(0, length - 1)


def _between(logits: Logits, places: NDArray[np.float64], axis: int) -> Logits:
    """Linear interpolation along one axis."""
    before, after = (logits.take(ends.astype(int), axis) for ends in (np.floor(places), np.ceil(places)))
    shares = (places % 1).astype(np.float32)
    return before + (after - before) * (shares[:, None] if axis == 1 else shares)

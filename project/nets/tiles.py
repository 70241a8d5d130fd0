"""Running a network on an image that is too large for it, a tile at a time."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise, product

import torch.nn.functional as F
from torch import Tensor


def tiled(
    net: Callable[[Tensor], Tensor],
    images: Tensor,
    tile: int,
    size: tuple[int, int],
    patch: tuple[int, int] = (1, 1),
) -> Iterator[tuple[slice, slice, Tensor]]:
    """The rows and columns that each tile fills in an output of `size`, and its logits there.

    A tile sees a margin of context, which is cut from its result. The net gives one place for each `patch`.
    """
    sides = zip(images.shape[-2:], size, patch, strict=True)
    spans = [_spans(length // step, tile // step, wanted, step) for length, wanted, step in sides]
    for (seen_rows, kept_rows, rows), (seen_columns, kept_columns, columns) in product(*spans):
        logits = net(images[..., seen_rows, seen_columns])[..., kept_rows, kept_columns].float()
        shape = (rows.stop - rows.start, columns.stop - columns.start)
        if logits.shape[-2:] != shape:
            logits = F.interpolate(logits, shape, mode="bilinear")
        yield rows, columns, logits


def _spans(length: int, tile: int, wanted: int, step: int) -> list[tuple[slice, slice, slice]]:
    """Along one side, for each tile: what it sees, what it keeps of that, and where that goes."""
    margin = tile // 8
    count = 1 if length <= tile else math.ceil(length / (tile - 2 * margin))
    spans = []
    for start, stop in pairwise(length * number // count for number in range(count + 1)):
        first = max(start - margin, 0)
        place = slice(start * wanted // length, stop * wanted // length)
        if place.stop > place.start:
            seen = slice(first * step, (stop + margin) * step)
            spans.append((seen, slice(start - first, stop - first), place))
    return spans

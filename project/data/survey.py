"""A look at a few images before training, for values that would be read wrongly without an error."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress

import numpy as np

from project.core.errors import UnreadableError, complain
from project.data.depth import FULL, clear_or_opaque
from project.data.images import ImageFile
from project.data.index import Rows

log = logging.getLogger(__name__)
SURVEYED_FILES = 16
USUAL_LEVELS = (255, 1023, 4095, 16383)
MAX_CLIPPED = 0.05
OpenRow = Callable[[int], AbstractContextManager[ImageFile]]


def survey_pixels(open_row: OpenRow, rows: Rows | Sequence[int]) -> None:
    """Warn of a white level that does not fit, and of transparency that may be infrared."""
    peaks, clipped, doubtful, lacks_white = [], [], 0, False
    for row in rows[:: len(rows) // SURVEYED_FILES + 1]:
        with suppress(UnreadableError), open_row(row) as opened:  # whoever reads it reports why
            depth = opened.depth
            if not (depth.has_deep_grey or depth.has_deep_colour or depth.may_hold_infrared):
                continue
            lacks_white |= bool(depth.usual_whites and not opened.white_level)
            values = np.atleast_3d(depth.values())
            colours, white = values[..., :3], depth.white(values, opened.white_level)
            doubtful += depth.may_hold_infrared and clear_or_opaque(values[..., 3], white) < 0.5
            if opened.white_level:
                clipped.append((colours > white).mean())
            elif white == depth.maxval == FULL:
                peaks.append(np.quantile(colours, 0.999))  # a sensor may have a few hot pixels
    if lacks_white:
        _require_one_scale(open_row, rows)
    if peaks and (fitting := [level for level in USUAL_LEVELS if level >= max(peaks)]):
        log.warning(
            f"The deep images that were looked at reach about {max(peaks):.0f} of {FULL}, so they are read "
            f"as very dark. Set --data.white_level {fitting[0]}."
        )
    if clipped and np.mean(clipped) > MAX_CLIPPED:
        log.warning(
            f"About {np.mean(clipped):.0%} of the values are above data.white_level, and read as white."
        )
    if doubtful:
        log.warning(
            "Some TIFF files have a fourth band that is tagged as alpha, but may be infrared. It is left out "
            "where hardly a pixel is wholly clear or opaque, and counts as transparency elsewhere. "
            "To be sure, save the first three bands as RGB, or true transparency as PNG."
        )


def _require_one_scale(open_row: OpenRow, rows: Rows | Sequence[int]) -> None:
    """Each image of floats or of 32 bits gets its white from its own values, so all must agree."""
    log.info(
        "Reading all images, to see that they have one scale. With data.white_level, that is not needed."
    )
    seen: dict[tuple[int, int], dict[float, str]] = {}  # for each type of value, an image with each white
    for row in rows:
        with suppress(UnreadableError), open_row(row) as opened:
            depth = opened.depth
            if depth.usual_whites and (values := depth.values()).any():  # black is black on any scale
                seen.setdefault(depth.usual_whites, {}).setdefault(depth.white(values, None), opened.name)
    for (low, high), examples in seen.items():
        if len(examples) > 1:
            complain(
                f"{examples[low]} stays within {low}, and {examples[high]} goes beyond it, so they would be "
                f"read on two scales. Say what is white in all images, as with --data.white_level {high}."
            )
        elif high in examples:
            log.warning(
                f"White is taken to be {high}, but an image to predict that stays within {low} would be "
                f"stretched. To rule that out, train with --data.white_level {high}."
            )

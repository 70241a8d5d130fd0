"""Decoding no more of a JPEG than a training crop needs. Evaluation never comes here."""

import io
import math
from typing import Any

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from project.data.augment import Box, pixel_box
from project.data.images import ImageFile, to_rgb, turn

BASELINE_FRAME = 0xC0


def draft(opened: ImageFile, shrink: float, box: Box = (0, 0, 1, 1)) -> Image.Image:
    """The box of the upright image. From a JPEG it may come out up to `shrink` times smaller."""
    image: Any = opened.depth.eight_bits(opened.white_level)  # the whole image decides how, not the box
    scale = 1
    if image.format in ("JPEG", "MPO"):
        if opened.orientation == 1:
            image = _top_rows(image, math.ceil(box[3] * image.height) + 8)
        if shrink >= 2:
            image.draft(None, tuple(math.ceil(side / shrink) for side in image.size))
        scale = (image.decoderconfig or [1])[0]
        image.decoderconfig = (scale, True)  # libjpeg's quicker, slightly coarser arithmetic
    image.load()
    whole = math.ceil(opened.height / scale), math.ceil(opened.width / scale)
    image, region = turn(image, opened.orientation), pixel_box(box, *whole)
    return to_rgb(image if region == (0, 0, *image.size) else image.crop(region))


def _top_rows(image: Any, rows: int) -> Any:
    """The same file, with a header that claims fewer rows. The decoder then passes over the rest."""
    if rows > 0.95 * image.height:
        return image
    image.fp.seek(0)
    content, place = bytearray(image.fp.read()), 2
    while place + 7 < len(content) and content[place] == 0xFF:  # from one segment to the next
        if content[place + 1] == BASELINE_FRAME:
            content[place + 5 : place + 7] = rows.to_bytes(2)
            return JpegImageFile(io.BytesIO(content))
        place += 2 + int.from_bytes(content[place + 2 : place + 4])
    return image

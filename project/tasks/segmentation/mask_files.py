"""Decoding a mask's file into numbers or colours."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from project.core.errors import require
from project.data.images import ImageFile, open_image, turn
from project.data.tiff import NODATA_TAG

Mask = NDArray[np.integer[Any]]
COLOUR = 1 << 24  # added to a mask's colours, packed as 0xRRGGBB, to tell them from its numbers
GREY = 0x010101  # a packed grey is this times its level
RINGING = 32  # how far JPEG moves black or white, except in single pixels at an edge


def read_mask(path: Path, image_path: Path, as_stored: bool, colours: bool) -> Mask:
    """(H, W), turned like its upright image. With `colours`, a palette's colours instead of its indices."""
    with open_image(image_path) as image:
        orientation, size = image.orientation, (image.width, image.height)
    with open_image(path) as opened:
        mask = _two_tones(opened.upright(), path) if _is_jpeg(opened) else opened.upright()
        sizes_tell = orientation > 4 and size[0] != size[1]
        if opened.orientation == 1 and (mask.size != size if sizes_tell else as_stored):
            mask = turn(mask, orientation)
        if mask.size != size:
            raise ValueError(f"it is {mask.width}×{mask.height}, and its image is {size[0]}×{size[1]}")
        if mask.mode == "F":
            raise ValueError("it holds fractions, not class numbers")
        if len(mask.getbands()) < 3 and not (colours and mask.mode in ("P", "L")):
            return np.asarray(mask.getchannel(0) if mask.mode in ("LA", "PA") else mask).astype(np.int32)
        red, green, blue = np.asarray(mask.convert("RGB")).astype(np.int32).transpose(2, 0, 1)
    is_grey = not colours and (red == green).all() and (green == blue).all()
    return red if is_grey else COLOUR + (red << 16) + (green << 8) + blue


def read_palette(path: Path) -> Mask | None:
    """The packed colour of each index, if `read_mask` gives indices into a palette."""
    with open_image(path) as opened:
        if _is_jpeg(opened):
            return np.array([0, 255 * GREY])
        if opened.image.mode != "P":
            return None
        channels = bytes(opened.image.getpalette() or ()).ljust(3 * 256, b"\0")
    return np.frombuffer(channels, np.uint8).reshape(256, 3) @ np.array([1 << 16, 1 << 8, 1])


def read_nodata(path: Path) -> float | None:
    """The value that a GeoTIFF declares to be none."""
    with open_image(path) as opened, suppress(ValueError):
        return float(opened.depth.tags.get(NODATA_TAG, ""))
    return None


def _is_jpeg(opened: ImageFile) -> bool:
    return opened.image.format in ("JPEG", "MPO")


def _two_tones(jpeg: Image.Image, path: Path) -> Image.Image:
    """Black and white, as the indices 0 and 1. No other values can be told from JPEG's ringing."""
    channels = np.stack([np.asarray(band) for band in jpeg.convert("RGB").split()])
    darkest, brightest = channels.min(0), channels.max(0)
    is_neither = (brightest > RINGING) & (darkest < 255 - RINGING)
    has_third_tone = (np.asarray(Image.fromarray(is_neither).convert("L").reduce(4)) == 255).any()
    require(
        not has_third_tone and not 0 < brightest.max() < 128,
        f"{path} is a JPEG mask that is not black and white. JPEG has changed its values, so its classes "
        "cannot be told apart. Export the masks again, as PNG.",
    )
    mask = Image.fromarray((brightest >= 128).astype(np.uint8))
    mask.putpalette([0, 0, 0, 255, 255, 255])
    return mask

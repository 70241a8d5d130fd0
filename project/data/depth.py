"""From the values that an image file stores to eight bits.

A bundle gets a copy of this file, so it imports only NumPy and Pillow.
"""

import re

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import TiffImageFile

FULL = 65535
# What a TIFF's tags may say.
REDUCED_OR_MASK = 0b101  # flags of a page that only accompanies another
WHITE_IS_ZERO, BLACK_IS_ZERO = GREY = (0, 1)  # photometric interpretations
ALPHA = ((1,), (2,))  # extra samples
PLANES = 2  # the planar configuration in which each band lies by itself
GEO_KEYS_TAG = 34735
Values = NDArray[np.integer | np.floating]  # (H, W), or (H, W, C) with three or four bands


class Depth:
    """What an image's header says of its values. Pillow forgets some of that when it loads them."""

    def __init__(self, image: Image.Image) -> None:
        self.image, self.file = image, getattr(image, "fp", None)
        self.tags, self.tiles = getattr(image, "tag_v2", {}), getattr(image, "tile", [])
        self.maxval = FULL  # the white that a PGM or PPM file states; its values are stretched to FULL
        match image.format, self.tiles:
            case "PPM", [(codec, _, _, (_, maxval))]:
                self.maxval, has_16_bits = maxval, codec == "ppm" and maxval > 255
            case "PNG", [(_, _, _, layout)]:
                has_16_bits = ";16" in layout
            case _:
                has_16_bits = bool(self.tiles) and 16 in self.tags.get(Tag.BitsPerSample, ())
        self.has_deep_grey = image.mode.startswith(("I", "F"))
        self.has_deep_colour = image.mode.startswith("RGB") and has_16_bits
        self.bits = self.tags.get(Tag.BitsPerSample, [16])[0]
        # Pillow inverts only those of up to 8 bits.
        self.is_inverted = (
            self.has_deep_grey and self.tags.get(Tag.PhotometricInterpretation) == WHITE_IS_ZERO
        )
        # Floats and wide integers have no white of their own. It is usually one of these two.
        self.usual_whites = (1, 255) if image.mode == "F" else (255, FULL) if self.bits >= 32 else None
        self.may_hold_infrared = image.format == "TIFF" and image.mode == "RGBA"

    def eight_bits(self, white_level: int | None) -> Image.Image:
        """The image itself, wherever Pillow's own conversion is right."""
        needs_scaling = self.has_deep_grey or (self.has_deep_colour and bool(white_level))
        if self.has_deep_colour and self.tags.get(Tag.PlanarConfiguration) == PLANES:
            if self.tiles[0].codec_name == "raw":
                needs_scaling = True  # Pillow would take these planes for 8 bits
            elif white_level:
                raise ValueError("only 8 bits of its compressed planes can be read. Interleave its bands")
        if not (needs_scaling or self.may_hold_infrared):
            return self.image
        values = self.values()
        white = self.white(values, white_level)
        least = 0.9 if GEO_KEYS_TAG in self.tags else 0.005  # a map's alpha only marks where it ends
        if self.may_hold_infrared and clear_or_opaque(values[..., 3], white) < least:
            return scaled(values[..., :3], white)
        if np.isnan(values.min()):
            raise ValueError("some of its values are NaN. Replace them with numbers")
        if values.min() < 0 or not (white_level or values.max() <= white):
            remedy = ". Set --data.white_level to the value that is white" if values.min() >= 0 else ""
            raise ValueError(
                f"its values run from {values.min():g} to {values.max():g}, not from 0 to {white:g}{remedy}"
            )
        if self.is_inverted:
            return ImageOps.invert(scaled(values, white))
        return scaled(values, white) if needs_scaling else self.image

    def white(self, values: Values, white_level: int | None) -> float:
        """Unless told, up to 16 bits are taken to be used in full. No image fills 32, so the values tell."""
        if values.dtype == np.uint8:
            return 255
        if white_level:
            return white_level if self.maxval == FULL else min(white_level / self.maxval, 1) * FULL
        return _likely_white(values, *self.usual_whites) if self.usual_whites else 2**self.bits - 1

    def values(self) -> Values:
        if not self.has_deep_colour:
            return self._decode_as("{}") if self.may_hold_infrared and self.tiles else np.asarray(self.image)
        if self.tiles[0].args == "LA;16B":  # grey and alpha, in four bytes
            return self._decode_as("RGBA").view(">u2")[..., [0, 0, 0, 1]]
        # Pillow keeps one byte of each colour value, so it is asked for the first and then for the second.
        pairs = np.stack([self._decode_as("{};16B"), self._decode_as("{};16L")], axis=-1)
        order = "<" if getattr(self.tags, "prefix", None) == b"II" else ">"
        values = pairs.view("=u2" if self.tiles[0].codec_name == "libtiff" else f"{order}u2")[..., 0]
        return values if self.maxval == FULL else (values * (FULL / self.maxval)).clip(max=FULL)

    def _decode_as(self, layout: str) -> NDArray[np.uint8]:
        """Decode the file again, with another of Pillow's raw modes. `{}` stands for its bands."""
        assert self.file is not None
        self.file.seek(0)
        image = Image.open(self.file, formats=[str(self.image.format)])
        image.seek(self.image.tell())
        for place, tile in enumerate(image.tile):
            own, *rest = tile.args if isinstance(tile.args, tuple) else [tile.args]
            wanted = layout.format(str(own).partition(";")[0].upper())  # a small a would divide by alpha
            codec, rest = ("raw", []) if tile.codec_name == "ppm" else (tile.codec_name, rest)
            image.tile[place] = tile._replace(codec_name=codec, args=(wanted, *rest))
        return np.asarray(image)


def mend_byte_order(tiff: TiffImageFile) -> TiffImageFile:
    """libtiff puts the bytes in this machine's order, and Pillow would swap them again."""
    match tiff.tile:
        case [("libtiff", _, _, (str(layout), *rest)) as tile]:
            tiff.tile = [tile._replace(args=(re.sub("B(?=[FS]$)", "N", layout), *rest))]
    return tiff


def _likely_white(values: Values, low: int, high: int) -> int:
    """An overshoot or a few hot pixels must not turn an image black."""
    if not (peak := values.max()) > low:
        return low
    if np.count_nonzero(values > 2 * low) < 0.01 * np.count_nonzero(values):
        raise ValueError(
            f"its values reach {peak:g}, but hardly any is far above {low}, so white may be {low} or {high}. "
            f"Say which, as with --data.white_level {low}"
        )
    return high


def scaled(values: Values, white: float) -> Image.Image:
    """Values above `white` are white too."""
    if values.shape[2:] == (3,) and white == FULL:
        return Image.fromarray((values // 256).astype(np.uint8))  # as Pillow reads a file of them
    whites = [white, white, white, _opaque(values[..., 3], white)] if values.shape[2:] == (4,) else [white]
    levels = np.multiply(values, np.divide(255, whites), dtype=np.float32)
    return Image.fromarray(levels.round().clip(max=255).astype(np.uint8))


def clear_or_opaque(alpha: Values, white: float) -> float:
    """The share of such pixels: most in a cut-out, and hardly any in a band that was measured."""
    return float(((alpha == 0) | (alpha == _opaque(alpha, white))).mean())


def _opaque(alpha: Values, white: float) -> float:
    return white if alpha.max() == white or alpha.dtype == np.uint8 else FULL

"""From the values that an image file stores to eight bits."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.ExifTags import Base as Tag

FULL = 65535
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
        self.may_hold_infrared = image.format == "TIFF" and image.mode == "RGBA"

    def eight_bits(self, white_level: int | None) -> Image.Image:
        """The image itself, wherever Pillow's own conversion is right."""
        needs_scaling = self.has_deep_grey or (self.has_deep_colour and bool(white_level))
        if self.has_deep_colour and self.tags.get(Tag.PlanarConfiguration) == 2:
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
        if not values.min() >= 0 or not (white_level or values.max() <= white):
            remedy = ". Set --data.white_level to the value that is white" if values.min() >= 0 else ""
            raise ValueError(
                f"its values run from {values.min():g} to {values.max():g}, not from 0 to {white:g}{remedy}"
            )
        return scaled(values, white) if needs_scaling else self.image

    def white(self, values: Values, white_level: int | None) -> float:
        """Unless told, 16 bits are taken to be used in full. No image fills 32, so the values must tell."""
        if values.dtype == np.uint8:
            return 255
        if white_level:
            return white_level if self.maxval == FULL else min(white_level / self.maxval, 1) * FULL
        if self.image.mode == "F":
            return 1 if values.max() <= 1 else 255
        return 255 if self.tags.get(Tag.BitsPerSample) == (32,) and values.max() <= 255 else FULL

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

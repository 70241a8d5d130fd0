"""From an image file to the very pixels that the model was scored on. What could be misread is refused."""

import math
from contextlib import suppress
from typing import IO, TypedDict

import numpy as np
from numpy.typing import NDArray
from PIL import Image, TiffImagePlugin, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from project.data.depth import ALPHA, GREY, PLANES, REDUCED_OR_MASK, Depth, mend_byte_order

with suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener()

MAX_PIXELS = Image.MAX_IMAGE_PIXELS = 250_000_000
MAX_TIFF_PAGES = 64  # thumbnails, or the levels of a pyramid
# Only these are tried: some of Pillow's other readers start outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "PPM", "AVIF", "HEIF")
TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
Pixels = NDArray[np.uint8]  # (H, W, 3)


class Preprocessing(TypedDict):
    input_size: list[int] | None  # height and width
    crop: float | None  # the central share that is kept; None resizes the whole image
    crop_mode: str  # an image fits by its shorter side (`center`), its longer (`border`) or both (`squash`)
    interpolation: str
    mean: list[float]  # the colour of a border
    white_level: int | None  # of images with more than 8 bits


class UnreadableError(Exception):
    """The message says what is wrong with the image."""


class UnknownFormatError(UnreadableError):
    pass


class TooLargeError(UnreadableError):
    pass


def read(file: IO[bytes], white_level: int | None = None, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Upright RGB of 8 bits, with white behind what is transparent."""
    try:
        image = _open(file)
        if image.width * image.height > max_pixels:
            raise Image.DecompressionBombError
        depth, orientation = Depth(image), 1
        if image.format != "TIFF":  # Pillow turns those by itself
            with suppress(SyntaxError, ValueError, TypeError):  # damaged notes on a whole image
                orientation = int(image.getexif().get(Tag.Orientation, 1))
        image = depth.eight_bits(white_level)
        image.load()
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise TooLargeError(f"it has more than {max_pixels:,} pixels") from error
    except (UnreadableError, MemoryError):
        raise
    except Exception as error:  # damaged files make the decoders raise errors of many kinds
        reason = str(error).replace("--data.white_level", "export's --data.white_level")
        raise UnreadableError(reason or "it is damaged") from error
    if orientation in TURNS:
        image = image.transpose(TURNS[orientation])
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _open(file: IO[bytes]) -> Image.Image:
    start = file.read(12)
    if start[:4] in TiffImagePlugin.PREFIXES:
        return _open_tiff(file, start)
    Image.init()
    try:
        return Image.open(file, formats=[kind for kind in FORMATS if kind in Image.OPEN])
    except UnidentifiedImageError as error:
        if start[4:] in (b"ftypheic", b"ftypheix", b"ftypmif1", b"ftyphevc") and "HEIF" not in Image.OPEN:
            raise UnknownFormatError("it is a HEIC image. Run: pip install pillow-heif") from error
        raise UnknownFormatError("it is not an image in a known format") from error


def _open_tiff(file: IO[bytes], start: bytes) -> Image.Image:
    """Pillow would show the first of several pages or bands, and misreads two rare layouts."""
    remedy = "which a bundle cannot read. Save it as PNG"
    if start.startswith(b"MM\0+"):
        raise UnknownFormatError(f"it is a big-endian BigTIFF, {remedy}")
    try:
        file.seek(0)
        pages = TiffImagePlugin.TiffImageFile(file)
        area = pages.width * pages.height
        with suppress(EOFError):
            for number in range(1, MAX_TIFF_PAGES + 1):
                pages.seek(number)
                is_flagged = pages.tag_v2.get(Tag.NewSubfileType, 0) & REDUCED_OR_MASK
                if number == MAX_TIFF_PAGES or (2 * pages.width * pages.height > area and not is_flagged):
                    raise UnknownFormatError("it is a TIFF of several pages. Save one page")
    except (SyntaxError, TypeError) as error:
        raise UnknownFormatError(f"it is a damaged or rare kind of TIFF, {remedy}") from error
    file.seek(0)
    image = TiffImagePlugin.TiffImageFile(file)
    tags, bands = image.tag_v2, image.tag_v2.get(Tag.SamplesPerPixel, 1)
    is_grey = tags.get(Tag.PhotometricInterpretation, GREY[0]) in GREY
    if bands > 1 and is_grey and tags.get(Tag.ExtraSamples) not in ALPHA:
        raise UnknownFormatError(f"it is a TIFF of {bands} bands that are not RGB. Save one, or three as RGB")
    if bands == 1 and tags.get(Tag.PlanarConfiguration) == PLANES and tags.get(Tag.Compression, 1) == 1:
        raise UnknownFormatError(f"it is a TIFF with one band stored as a plane, {remedy}")
    return mend_byte_order(image)


def view(image: Image.Image, about: Preprocessing) -> Pixels:
    """What a classifier sees. Keep the rounding, because half a pixel changes some labels."""
    assert about["input_size"]
    (height, width), crop, mode = about["input_size"], about["crop"], about["crop_mode"]
    method = Image.Resampling[about["interpolation"].upper()]
    goal, size = (np.array([width, height]) / (crop or 1)).astype(np.int64), np.array(image.size, np.int64)
    if crop and mode == "center":
        goal = np.maximum(goal, goal[::-1] * size // size[::-1])
    elif crop and mode == "border":
        goal = (size / max(size / goal)).round().clip(1).astype(np.int64)
    spare = goal - [width, height]
    left, top = np.where(spare < 0, -(-spare // 2), (spare / 2).round().astype(np.int64)).tolist()
    if mode != "border" and goal.prod() > 64 * width * height:  # whole, a thin strip would fill the memory
        region = np.array([left, top, left + width, top + height]) * np.tile(size / goal, 2)
        return np.asarray(image.resize((width, height), method, box=tuple(region)))
    canvas = Image.new("RGB", (width, height), tuple(round(255 * value) for value in about["mean"]))
    canvas.paste(image.resize(goal.tolist(), method), (-left, -top))
    return np.asarray(canvas)


def resize(pixels: Pixels, size: list[int]) -> Pixels:
    """For a segmenter: torch's antialiased bilinear resampling, whose rounding is not Pillow's."""
    for axis in (1, 0):
        if (length := pixels.shape[axis]) == size[axis]:
            continue
        scale = length / size[axis]
        reach, centres = max(scale, 1), (np.arange(size[axis]) + 0.5) * scale
        places = (centres - reach + 0.5).astype(int).clip(0) + np.arange(2 * math.ceil(reach) + 1)[:, None]
        weights = (1 - abs(places - centres + 0.5) / reach).clip(0) * (places < length)
        weights /= weights.sum(0)
        bits = max(own for own in range(23) if int(weights.max() * 2**own + 0.5) < 2**15)
        lines, total = np.moveaxis(pixels, axis, 0), np.array(2 ** (bits - 1), np.int32)
        for place, weight in zip(places, (weights * 2**bits + 0.5).astype(np.int32), strict=True):
            total = total + lines[place.clip(max=length - 1)] * weight[:, None, None]
        pixels = np.moveaxis((total >> bits).clip(0, 255).astype(np.uint8), 0, axis)
    return pixels

"""Decoding images: upright, RGB and eight bits, whatever the file holds."""

import functools
import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image, TiffImagePlugin, UnidentifiedImageError
from torch import Tensor
from torch.utils.data import default_collate
from torchvision.transforms.v2.functional import pad

from project.core.errors import UnreadableError, UserError, import_extra, require
from project.core.files import open_content, writing
from project.data.depth import FULL, Depth, scaled
from project.data.folders import FileKind
from project.data.formats import MAGIC_WITHIN, why_no_image
from project.data.held import Held
from project.data.tiff import open_tiff
from project.spec import InputSpec

MAX_PIXELS = 250_000_000  # above the 200 million of the largest phone cameras
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
HEIC_SUFFIXES = frozenset({".heic", ".heif"})
HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftypmif1", b"ftyphevc")
SUFFIXES = ".jpg .jpeg .jpe .jfif .mpo .png .gif .bmp .tif .tiff .webp .avif .ppm .pgm .pbm"
IMAGES = FileKind("images", frozenset(SUFFIXES.split()) | HEIC_SUFFIXES)
# Only these are tried: some of Pillow's other readers start outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "PPM", "AVIF", "HEIF")
ORIENTATION_TAG = 0x0112
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class ImageFile:
    """An opened file whose pixels are not decoded yet."""

    def __init__(self, image: Image.Image, white_level: int | None = None, name: str = "") -> None:
        self.image, self.depth, self.white_level, self.name = image, Depth(image), white_level, name
        try:  # Pillow turns a TIFF upright by itself
            self.orientation = 1 if image.format == "TIFF" else int(image.getexif().get(ORIENTATION_TAG, 1))
        except (SyntaxError, ValueError, TypeError):  # damaged notes on a whole image
            self.orientation = 1
        self.width, self.height = image.size[::-1] if self.orientation in (5, 6, 7, 8) else image.size

    def upright(self) -> Image.Image:
        self.image.load()
        return turn(self.image, self.orientation)

    def rgb(self) -> Image.Image:
        image = self.depth.eight_bits(self.white_level)
        image.load()
        return to_rgb(turn(image, self.orientation))


def turn(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(TURNS[orientation]) if orientation in TURNS else image


@functools.cache
def enable_heic() -> None:
    import_extra("pillow_heif", "heic", "Reading HEIC images").register_heif_opener()


@contextmanager
def open_image(
    source: Path | bytes | Held, name: object = None, white_level: int | None = None
) -> Iterator[ImageFile]:
    """Open a file, or an image in memory. Failing to decode it within the block raises `UnreadableError`."""
    name, start = str(name or ("An image" if isinstance(source, bytes) else source)), b""
    try:
        content = _as_image(source.sample, white_level) if isinstance(source, Held) else source
        if isinstance(content, Image.Image):
            yield _of_bearable_size(content, white_level, name)
            return
        with open_content(content) if isinstance(content, Path) else io.BytesIO(content) as file:
            if (start := file.read(MAGIC_WITHIN))[4:12] in HEIC_BRANDS:
                enable_heic()
            Image.init()
            formats = [kind for kind in FORMATS if kind in Image.OPEN]
            is_tiff = start[:4] in TiffImagePlugin.PREFIXES
            image = open_tiff(file, MAX_PIXELS) if is_tiff else Image.open(file, formats=formats)
            yield _of_bearable_size(image, white_level, name)
    except UserError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UnreadableError(f"{name} has more than {MAX_PIXELS:,} pixels.") from error
    except UnidentifiedImageError as error:
        raise UnreadableError(why_no_image(name, start)) from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UnreadableError(f"{name} cannot be read: {reason}.") from error


def _of_bearable_size(image: Image.Image, white_level: int | None, name: str) -> ImageFile:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return ImageFile(image, white_level, name)


def read_image(source: str | Path | bytes | Held, white_level: int | None = None) -> Tensor:
    """A file's upright pixels at their own size: (3, H, W) uint8. A bad file raises `UnreadableError`."""
    if isinstance(source, Held) and isinstance(array := source.sample, np.ndarray):
        is_ready = array.dtype == np.uint8 and array.shape[2:] == (3,) and 0 < array.size <= 3 * MAX_PIXELS
        if is_ready:  # the way through Pillow takes three copies
            return torch.from_numpy(np.array(array, order="C")).permute(2, 0, 1)
    with open_image(Path(source) if isinstance(source, str) else source, white_level=white_level) as opened:
        return to_tensor(opened.rgb())


def to_rgb(image: Image.Image) -> Image.Image:
    """From eight bits."""
    if image.has_transparency_data:  # as a viewer shows it: the colours under clear pixels are arbitrary
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def to_tensor(image: Image.Image) -> Tensor:
    """(C, H, W) uint8, with its channels last in memory."""
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def to_array(tensor: Tensor) -> NDArray[np.generic]:
    """From any device, with or without gradients. NumPy lacks some of torch's short floats."""
    is_short_float = tensor.is_floating_point() and tensor.itemsize < 4
    return (tensor.float() if is_short_float else tensor).numpy(force=True)


def resize(pixels: Tensor, size: tuple[int, int], interpolation: str = "bilinear") -> Tensor:
    """Resize (..., C, H, W) with torch's vectorised, antialiased kernels."""
    if pixels.shape[-2:] == size:
        return pixels
    mode = "bicubic" if interpolation == "bicubic" else "bilinear"
    # Reshaped with the channels last: only then does torch see that they lie so, and take its fastest path.
    batch = pixels.movedim(-3, -1).reshape(-1, *pixels.shape[-2:], pixels.shape[-3]).permute(0, 3, 1, 2)
    return F.interpolate(batch, size, mode=mode, antialias=True).reshape(*pixels.shape[:-2], *size)


def stack_pixels(images: list[Tensor]) -> Tensor:
    """(N, C, H, W), with the channels still last in memory."""
    return default_collate([image.permute(1, 2, 0) for image in images]).permute(0, 3, 1, 2)


def covering_size(height: int, width: int, spec: InputSpec) -> tuple[int, int]:
    """The least size, in the image's proportions, that covers the view. The rounding is timm's."""
    assert spec.size is not None
    if spec.crop is None:
        return spec.size
    goal_height, goal_width = (math.floor(side / spec.crop) for side in spec.size)
    if goal_height * width >= goal_width * height:
        return goal_height, int(goal_height * width / height)
    return int(goal_width * height / width), goal_width


def fitted_size(height: int, width: int, spec: InputSpec) -> tuple[int, int]:
    """What evaluation resizes an image to, before `centre` cuts or pads it."""
    assert spec.size is not None
    if spec.crop is None or spec.crop_mode == "center":
        return covering_size(height, width, spec)
    goal_height, goal_width = (math.floor(side / spec.crop) for side in spec.size)
    if spec.crop_mode == "squash":
        return goal_height, goal_width
    ratio = max(height / goal_height, width / goal_width)
    return max(round(height / ratio), 1), max(round(width / ratio), 1)


def centre_offsets(height: int, width: int, size: tuple[int, int]) -> tuple[int, int]:
    return round((height - size[0]) / 2), round((width - size[1]) / 2)


def centre(pixels: Tensor, spec: InputSpec) -> Tensor:
    """The middle of (C, H, W) pixels, at the spec's size. A side that is too short gets a border."""
    assert spec.size is not None
    height, width = spec.size
    rows, columns = max(height - pixels.shape[1], 0), max(width - pixels.shape[2], 0)
    if rows or columns:
        margins = [columns // 2, rows // 2, columns - columns // 2, rows - rows // 2]
        pixels = pad(pixels, margins, fill=[round(255 * value) for value in spec.mean])
    top, left = centre_offsets(pixels.shape[1], pixels.shape[2], spec.size)
    return pixels[:, top : top + height, left : left + width]


def evaluation_view(image: Image.Image, spec: InputSpec) -> Tensor:
    """The backbone's own preprocessing, with Pillow's resampling, as its weights were scored."""
    assert spec.size is not None
    height, width = fitted_size(image.height, image.width, spec)
    method = Image.Resampling[spec.interpolation.upper()]
    if spec.crop_mode == "border":
        return centre(to_tensor(image.resize((width, height), method)), spec)
    top, left = centre_offsets(height, width, spec.size)
    box = (left, top, left + spec.size[1], top + spec.size[0])
    if height * width <= 64 * spec.size[0] * spec.size[1]:
        return to_tensor(image.resize((width, height), method).crop(box))
    # Scaled whole, a thin strip would fill the memory.
    across, down = image.width / width, image.height / height
    region = (box[0] * across, box[1] * down, box[2] * across, box[3] * down)
    return to_tensor(image.resize(spec.size[::-1], method, box=region))


def write_image(sample: object, stem: Path, white_level: int | None = None) -> Path:
    """Save an encoded file's bytes, a PIL image, an (H, W[, C]) array or a (C, H, W) tensor, without loss."""
    path = stem.with_suffix(".ppm")  # files are told by their content
    if isinstance(content := _as_image(sample, white_level), bytes):
        path.write_bytes(content)
        return path
    with open_image(Held(stem.name, content), white_level=white_level) as opened:
        image = opened.rgb()
    with writing(path):
        image.save(path)
    return path


def _as_image(sample: object, white_level: int | None) -> Image.Image | bytes:
    if isinstance(sample, Image.Image) and (depth := Depth(sample)).has_deep_colour and depth.file:
        depth.file.seek(0)
        return depth.file.read()  # Pillow would load half of each value
    if isinstance(sample, bytes | bytearray):
        return bytes(sample)
    if isinstance(sample, Tensor):
        sample = to_array(sample.movedim(0, -1) if sample.ndim == 3 else sample)
    if isinstance(sample, np.ndarray):
        return _from_array(sample, white_level)
    if not isinstance(sample, Image.Image):
        raise UserError(f"An image is a path, bytes, a PIL image or an array, not a {type(sample).__name__}.")
    if not sample.width * sample.height:
        raise UserError("An image has no pixels.")
    return sample


def _from_array(values: NDArray[np.generic], white_level: int | None) -> Image.Image:
    if values.dtype.kind in "bf" and values.size:
        shares = values.astype(np.float64)
        require(
            shares.min() >= 0 and shares.max() <= 1,
            f"An array of floats must run from 0 to 1, not from {shares.min():g} to {shares.max():g}. "
            "Scale or clip it. Do not normalise it: the model does that itself.",
        )
        values = (shares * 255).round().astype(np.uint8)
    has_image_shape = values.size and (values.ndim == 2 or values.shape[2:] in ((1,), (3,), (4,)))
    require(
        has_image_shape and values.dtype.kind == "u" and values.itemsize <= 2,
        "An array must be (H, W) or (H, W, C), and a tensor (C, H, W), of uint8, uint16, booleans or floats "
        f"from 0 to 1. This is {values.dtype}, with its channels last of shape {values.shape}.",
    )
    values = values[..., 0] if values.shape[2:] == (1,) else values
    if values.itemsize == 1:
        return Image.fromarray(values)
    return scaled(values.astype(np.uint16), white_level or FULL)

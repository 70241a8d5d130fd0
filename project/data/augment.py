import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torchvision.transforms import v2

from project.core.construct import Recorded, describe, is_plain, source_code
from project.core.errors import UserError, require, require_range
from project.data.images import resize
from project.data.index import Rows

SPARE = 0.7  # pixels kept for cropping are so large that this share of each side needs no enlarging
CHUNKS = 8  # of a batch on the device
Box = tuple[float, float, float, float]  # left, top, right and bottom, as shares of the image


class Augment(Recorded):
    """Random changes to training images. All frames of a clip get the same ones.

    Args:
        crop_scale: The least and the most of an image's area that a random crop keeps. Unset, images are
            cropped as in evaluation.
        flip: Mirror half of the images, left to right.
        color_jitter: How far brightness, contrast and saturation vary, as a share.
        trivial_augment: Apply one of TrivialAugment's operations.
    """

    def __init__(
        self,
        crop_scale: Sequence[float] | None = (0.35, 1.0),
        flip: bool = True,
        color_jitter: float = 0.0,
        trivial_augment: bool = False,
    ) -> None:
        require(
            crop_scale is None or (len(crop_scale) == 2 and 0 < crop_scale[0] <= crop_scale[1] <= 1),
            f"data.augment.crop_scale must be [least, most], above 0 and up to 1, not {crop_scale}.",
        )
        require_range("data.augment.color_jitter", color_jitter, 0, 1)
        self.crop_scale, self.flip = crop_scale, flip
        self.changes: list[Callable[[Tensor], Tensor]] = []
        if color_jitter:
            self.changes.append(v2.ColorJitter(color_jitter, color_jitter, color_jitter))
        if trivial_augment:
            self.changes.append(v2.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR))

    def choose_box(self, height: int, width: int, size: tuple[int, int]) -> Box:
        """A random resized crop's box. It is chosen before decoding, so that less need be decoded."""
        assert self.crop_scale is not None
        area = height * width * random.uniform(*self.crop_scale)
        aspect = size[1] / size[0] * math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        across = min(math.sqrt(area * aspect) / width, 1.0)
        down = min(math.sqrt(area / aspect) / height, 1.0)
        left, top = random.uniform(0, 1 - across), random.uniform(0, 1 - down)
        return left, top, left + across, top + down

    def choose_boxes(self, shapes: Rows, extents: Rows, size: tuple[int, int]) -> tuple[Rows, Rows]:
        """The same for (B, 2) heights and widths: the boxes' starts and lengths, in pixels of `extents`."""
        assert self.crop_scale is not None
        draws = torch.rand(4, len(shapes), dtype=torch.float64, device="cpu").numpy()
        area = shapes.prod(1) * np.interp(draws[0], (0, 1), self.crop_scale)
        aspect = size[1] / size[0] * (4 / 3) ** (2 * draws[1] - 1)
        shares = (np.sqrt([area / aspect, area * aspect]).T / shapes).clip(max=1)
        corners = draws[2:].T * (1 - shares)
        starts = np.minimum(corners * extents, extents - 1).astype(np.int64)
        return starts, (np.rint((corners + shares) * extents).astype(np.int64) - starts).clip(min=1)

    def __call__(self, pixels: Tensor) -> Tensor:
        """Everything but the crop, for (..., C, H, W) uint8 pixels."""
        if self.flip and random.random() < 0.5:
            pixels = pixels.flip(-1)
        for change in self.changes:
            pixels = change(pixels)
        return pixels


def pixel_box(box: Box, height: int, width: int) -> tuple[int, int, int, int]:
    left, top = min(int(box[0] * width), width - 1), min(int(box[1] * height), height - 1)
    return left, top, max(round(box[2] * width), left + 1), max(round(box[3] * height), top + 1)


def crops_at_random(augment: object) -> bool:
    return isinstance(augment, Augment) and augment.crop_scale is not None


def takes_whole_picture(augment: object) -> bool:
    """Whether it does its own cropping. The user's transform does."""
    return crops_at_random(augment) or not (augment is None or isinstance(augment, Augment))


def view_recipes(augment: object, count: int) -> list[object]:
    """What determines each of the augmented views that are cached, for their keys."""
    require(
        not count or is_plain(describe(augment)),
        "data.cache_views needs an augmentation whose settings are known: name it in the config.",
    )
    return [(view, describe(augment), source_code(augment)) for view in range(count)]


def apply_augment(
    augment: Callable[..., Any] | None, pixels: Tensor | NDArray[np.uint8], size: tuple[int, int]
) -> Tensor:
    """Crop and change decoded (..., C, H, W) pixels, and bring them to `size`. An array is only read."""
    if crops := isinstance(augment, Augment) and augment.crop_scale:
        height, width = pixels.shape[-2:]
        left, top, right, bottom = pixel_box(augment.choose_box(height, width, size), height, width)
        pixels = pixels[..., top:bottom, left:right]
    if not isinstance(pixels, Tensor):
        pixels = torch.from_numpy(pixels.copy("K"))
    pixels = resize(pixels, size) if crops else pixels
    if augment is not None:
        pixels = augment(pixels)
    return resize(_checked(pixels), size)


def _checked(pixels: object) -> Tensor:
    if not (isinstance(pixels, Tensor) and pixels.dtype == torch.uint8):
        raise UserError(
            "data.augment must return a uint8 tensor, as it was given. The model does the normalising."
        )
    return pixels


def in_chunks(change: Callable[[Tensor], Tensor], pixels: Tensor) -> list[Tensor]:
    """Transforms draw once for each call. So a batch is changed in a few parts, whatever its size."""
    return [_checked(change(chunk)) for chunk in pixels.chunk(CHUNKS)]


def coin_flips(count: int, wanted: bool) -> NDArray[np.bool_]:
    return (torch.rand(count, dtype=torch.float32, device="cpu").numpy() < 0.5) & wanted

import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torchvision.transforms import v2

from project.core.construct import Recorded
from project.core.errors import require, require_range
from project.data.images import resize

SPARE = 0.7  # pixels kept for cropping are so large that this share of each side needs no enlarging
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


def apply_augment(augment: Callable[..., Any] | None, pixels: Tensor, size: tuple[int, int]) -> Tensor:
    """Crop and change decoded (..., C, H, W) pixels, and bring them to `size`."""
    if isinstance(augment, Augment) and augment.crop_scale:
        height, width = pixels.shape[-2:]
        left, top, right, bottom = pixel_box(augment.choose_box(height, width, size), height, width)
        pixels = resize(pixels[..., top:bottom, left:right], size)
    if augment is not None:
        pixels = augment(pixels)
    require(
        isinstance(pixels, Tensor) and pixels.dtype == torch.uint8,
        "data.augment must return a uint8 tensor, as it was given. The model does the normalising.",
    )
    return resize(pixels, size)

"""Cropping, resizing and mirroring a whole batch, in a number of operations that does not grow with it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from project.core.batches import send
from project.data.images import resize, stack_pixels
from project.data.index import Rows
from project.spec import BLANK


class _Axis(NamedTuple):
    """The boxes along their rows or their columns. Each field is (B, 1), or (B, N) for the output's N."""

    start: Tensor
    length: Tensor
    size: Tensor
    place: Tensor  # of each output pixel within its sample, once that is mirrored or padded


@dataclass
class Crops:
    """A box in each image, and the size that it is brought to. The (B, 2) arrays hold rows, then columns.

    Samples of a smaller size than others are padded: images with their edge, and masks with `BLANK`.
    """

    starts: Rows
    lengths: Rows
    sizes: Rows
    mirrored: NDArray[np.bool_]

    def of_images(self, images: Tensor) -> Tensor:
        """(B, C, H, W) pixels or fields, with antialiased bilinear resampling."""
        return self.one_by_one(images) if images.is_cpu else self.by_products(images)

    def one_by_one(self, images: Tensor) -> Tensor:
        """What workers do. On a CPU it is many times quicker than the products."""
        (height, width), crops = self.sizes.max(0).tolist(), []
        boxes = np.hstack([self.starts, self.starts + self.lengths, self.sizes]).tolist()
        for image, (top, left, bottom, right, *size), flips in zip(images, boxes, self.mirrored, strict=True):
            crop = resize(image[:, top:bottom, left:right], (size[0], size[1]))
            crop, padding = crop.flip(-1) if flips else crop, (0, width - size[1], 0, height - size[0])
            crops.append(F.pad(crop, padding, "replicate") if any(padding) else crop)
        return stack_pixels(crops)

    def by_products(self, images: Tensor) -> Tensor:
        """`down @ image @ across.T`, with a pair of matrices for each sample."""
        bottom, right = (self.starts + self.lengths).max(0).tolist()
        rows, columns = self._axes(images.device)
        values = images[..., :bottom, :right].permute(0, 2, 3, 1).float()
        values = torch.einsum("bih,bhwc->biwc", _weights(rows, bottom), values)
        values = torch.einsum("bjw,biwc->bijc", _weights(columns, right), values)
        values = values if images.is_floating_point() else values.round_()
        return values.to(images.dtype).contiguous().permute(0, 3, 1, 2)

    def of_masks(self, masks: Tensor) -> Tensor:
        """(B, H, W) labels. Each pixel takes the one under its centre."""
        rows, columns = axes = self._axes(masks.device)
        down, across = (axis.start + (2 * axis.place + 1) * axis.length // (2 * axis.size) for axis in axes)
        samples = torch.arange(len(masks), device=masks.device)
        crops = masks[samples[:, None, None], down[:, :, None], across[:, None, :]].long()
        below = torch.arange(down.shape[1], device=masks.device) >= rows.size
        beside = torch.arange(across.shape[1], device=masks.device) >= columns.size
        return crops.masked_fill(below[:, :, None] | beside[:, None, :], BLANK)

    def _axes(self, device: torch.device) -> list[_Axis]:
        mirrored = np.stack([np.zeros_like(self.mirrored), self.mirrored], 1)
        numbers = send(np.stack([self.starts, self.lengths, self.sizes, mirrored]), device)
        axes = []
        for side, longest in enumerate(self.sizes.max(0).tolist()):
            start, length, size, flips = numbers[:, :, side, None]
            place = torch.arange(longest, device=device).minimum(size - 1)
            axes.append(_Axis(start, length, size, place.where(flips == 0, size - 1 - place)))
        return axes


def _weights(axis: _Axis, extent: int) -> Tensor:
    """(B, N, extent): a triangle around each output pixel's centre, within the box, that sums to 1."""
    step = axis.length.float() / axis.size
    pixels = torch.arange(extent, device=step.device) - axis.start
    distances = (pixels.float() + 0.5)[:, None, :] - (step * (axis.place.float() + 0.5))[:, :, None]
    weights = (1 - distances.abs() / step.clamp(min=1)[:, :, None]).clamp(min=0)
    weights *= ((pixels >= 0) & (pixels < axis.length))[:, None, :]
    return weights / weights.sum(2, keepdim=True)

"""`data.augment_on: device`: workers only decode, and a batch is cropped and changed as a whole."""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from project.core.batches import send
from project.core.errors import require
from project.data.augment import SPARE, Augment, coin_flips, in_chunks
from project.data.crops import Crops
from project.data.images import ImageFile, resize, to_tensor
from project.data.loader import Sample
from project.tasks.image.drafts import draft


def canvas_size(size: tuple[int, int]) -> tuple[int, int]:
    return math.floor(size[0] / SPARE), math.floor(size[1] / SPARE)


def on_canvas(opened: ImageFile, size: tuple[int, int]) -> Sample:
    """A whole image at a size that all share, with its true shape. A side is squeezed to fit, or padded."""
    room = canvas_size(size)
    height, width = min(opened.height, room[0]), min(opened.width, room[1])
    image = draft(opened, min(opened.height / height, opened.width / width))
    pixels = resize(to_tensor(image), (height, width))
    if (height, width) != room:
        padding = (0, 0, 0, room[1] - width, 0, room[0] - height)
        pixels = F.pad(pixels.permute(1, 2, 0), padding).permute(2, 0, 1)
    return {"input": pixels, "shape": torch.tensor([opened.height, opened.width])}


def require_batch_transform(augment: object) -> None:
    """The device takes an `Augment`'s settings and `changes`, and would pass over these two methods."""
    own = [getattr(type(augment), name, None) for name in ("__call__", "choose_box")]
    require(
        own == [Augment.__call__, Augment.choose_box] or not isinstance(augment, Augment),
        f"{type(augment).__name__} extends Augment for one image at a time. Set --data.augment_on workers.",
    )


def augment_images(
    augment: Callable[[Tensor], Tensor], pixels: Tensor, shapes: Tensor | None, size: tuple[int, int]
) -> Tensor:
    """From (B, C, H, W) canvases with their (B, 2) shapes, or in place from evaluation's views."""
    count = len(pixels)
    extents = np.minimum(pixels.shape[2:] if shapes is None else shapes.numpy(), pixels.shape[2:])
    if not isinstance(augment, Augment):
        height, width = extents.max(0).tolist()
        if (extents != (height, width)).any():
            largest = np.tile((height, width), (count, 1))
            pixels = Crops(np.zeros_like(extents), extents, largest, np.zeros(count, bool)).of_images(pixels)
        return torch.cat([_resized(part, size) for part in in_chunks(augment, pixels[..., :height, :width])])
    mirrored = coin_flips(count, augment.flip)
    if shapes is None:
        chosen, images = send(np.flatnonzero(mirrored), pixels.device), pixels.permute(0, 2, 3, 1)
        turned = images.index_select(0, chosen).permute(0, 3, 1, 2).flip(-1)
        images[chosen] = turned.permute(0, 2, 3, 1)
    else:
        starts, lengths = augment.choose_boxes(shapes.numpy(), extents, size)
        pixels = Crops(starts, lengths, np.tile(size, (count, 1)), mirrored).of_images(pixels)
    for change in augment.changes:
        pixels = torch.cat(in_chunks(change, pixels))
    return pixels


def _resized(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    if pixels.is_cpu or pixels.shape[2:] == size:
        return resize(pixels, size)
    return resize(pixels.float(), size).round_().byte()  # only a CPU resizes bytes

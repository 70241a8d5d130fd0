"""The colours of classes, the same in every image."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from numpy.typing import NDArray
from PIL import Image


def class_colours(count: int) -> NDArray[np.uint8]:
    """A colour for each class, and last a pale grey, so that BLANK can index it."""
    table = matplotlib.colormaps["tab20"](np.r_[0:20:2, 1:20:2])[:, :3]
    more = np.random.default_rng(0).uniform(0.1, 0.9, (max(count - 20, 0), 3))
    return (255 * np.vstack([np.vstack([table, more])[:count], [0.95] * 3])).astype(np.uint8)


def mask_image(labels: NDArray[Any], class_values: Sequence[int]) -> Image.Image:
    """An image that holds each class's value. Its palette makes them visible."""
    values = np.array(class_values)
    if values.max() > 255:
        return Image.fromarray(values.astype(np.uint16)[labels])
    palette = np.zeros((256, 3), np.uint8)
    palette[values] = class_colours(len(values))[:-1]
    mask = Image.fromarray(values.astype(np.uint8)[labels])
    mask.putpalette(palette.tobytes())
    return mask

"""The colours of classes, the same in every image."""

import matplotlib
import numpy as np
from numpy.typing import NDArray


def class_colours(count: int) -> NDArray[np.uint8]:
    """A colour for each class, and last a pale grey, so that BLANK can index it."""
    table = matplotlib.colormaps["tab20"](np.r_[0:20:2, 1:20:2])[:, :3]
    more = np.random.default_rng(0).uniform(0.1, 0.9, (max(count - 20, 0), 3))
    return (255 * np.vstack([np.vstack([table, more])[:count], [0.95] * 3])).astype(np.uint8)

"""The user's own features: a `.npy` file for each video."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from project.core.errors import UnreadableError, require
from project.data.held import Held
from project.data.images import to_array
from project.data.index import Rows


def read_features(path: Path | Held, transposed: bool = False) -> NDArray[np.floating]:
    """The user's own features as (T, D), memory-mapped."""
    try:
        if isinstance(path, Held):  # this is (T, D), however the files lie
            given, transposed = path.sample, False
            features = np.atleast_2d(to_array(given) if isinstance(given, Tensor) else np.asarray(given))
        else:
            features = np.atleast_2d(np.load(path, mmap_mode="r", allow_pickle=False))
    except (OSError, ValueError, EOFError) as error:
        raise UnreadableError(f"{path} is not a whole .npy array of numbers.") from error
    if features.ndim != 2 or not features.size or features.dtype.kind not in "fiu":
        raise UnreadableError(f"{path} holds {features.dtype} of shape {features.shape}, not (steps, width).")
    return features.T if transposed else features


def features_width(paths: list[Path], transposed: bool) -> int:
    lengths, widths = zip(*(read_features(path, transposed).shape for path in paths), strict=True)
    require(
        len(set(widths)) == 1 or len(set(lengths)) > 1 or widths.count(widths[0]) > len(widths) / 2 + 1,
        f"Arrays such as {paths[0]} all have {lengths[0]} steps, and differ in width. {_turn(transposed)}",
    )
    return widths[0]


def load_features(path: Path | Held, steps: Rows, width: int, transposed: bool) -> Tensor:
    stored = read_features(path, transposed)
    features = np.asarray(stored[steps], np.float32)
    if stored.shape[1] != width or not np.isfinite(features).all():
        remedy = "Transpose it." if isinstance(path, Held) else _turn(transposed)
        hint = f" {remedy}" if len(stored) == width != stored.shape[1] else ""
        raise UnreadableError(f"{path} must hold finite rows of {width} numbers.{hint}")
    return torch.from_numpy(features)


def _turn(transposed: bool) -> str:
    axes = "(steps, width)" if transposed else "(width, steps)"
    return f"For features that are {axes}, set --data.transposed {str(not transposed).lower()}."

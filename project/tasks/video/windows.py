"""Running a temporal model on a video of any length, in windows of the length that it was trained on."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

WINDOWS_AT_ONCE = 8
Classify = Callable[[Tensor], Tensor]


def join_steps(pieces: Iterable[Tensor], length: int) -> Tensor:
    """Like `torch.cat`, but keeps no piece: many small blocks among large frames would fragment the heap."""
    whole, done = torch.empty(0), 0
    for piece in pieces:
        if not done:
            whole = piece.new_empty(length, *piece.shape[1:])
        whole[done : done + len(piece)] = piece
        done += len(piece)
    return whole


def over_windows(
    classify: Classify, features: Tensor, window: int, pool: Callable[[Tensor], Tensor]
) -> Tensor:
    """From (T, D) features to (T, K) or (K) logits: the mean over half-overlapping windows."""
    window = min(window, len(features))
    starts, logits = _classify_windows(classify, features, window, window // 2)
    if logits.ndim == 2:  # one label for the video
        return pool(logits)
    return _overlap(starts, logits.mT, logits.new_ones(window, 1))


def slide_window(classify: Classify, features: Tensor, window: int) -> Tensor:
    """(T, K) logits from a model of whole clips. A window counts most for the steps in its middle."""
    window = min(window, len(features))
    starts, logits = _classify_windows(classify, features, window, window // 8)
    weights = torch.hann_window(window + 2, periodic=False, device=logits.device)[1:-1, None]
    return _overlap(starts, logits[:, None], weights)


def _classify_windows(
    classify: Classify, features: Tensor, window: int, stride: int
) -> tuple[list[int], Tensor]:
    last = len(features) - window
    starts = [*range(0, last, max(stride, 1)), last]
    groups = (starts[at : at + WINDOWS_AT_ONCE] for at in range(0, len(starts), WINDOWS_AT_ONCE))
    logits = [
        classify(torch.stack([features[start : start + window] for start in group])) for group in groups
    ]
    return starts, torch.cat(logits).float()


def _overlap(starts: list[int], logits: Tensor, weights: Tensor) -> Tensor:
    """Each step's weighted mean of the (windows, steps, K) logits."""
    window, length = len(weights), starts[-1] + len(weights)
    total, count = logits.new_zeros(length, logits.shape[2]), logits.new_zeros(length, 1)
    for start, own in zip(starts, logits, strict=True):
        total[start : start + window] += weights * own
        count[start : start + window] += weights
    return total / count

"""Running a temporal model on a video of any length, in windows of the length that it was trained on."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

WINDOWS_AT_ONCE = 8


def join(pieces: Iterable[Tensor], length: int) -> Tensor:
    """Like `torch.cat`, but keeps no piece: many small blocks among large frames would fragment the heap."""
    whole, done = torch.empty(0), 0
    for piece in pieces:
        if not done:
            whole = piece.new_empty(length, *piece.shape[1:])
        whole[done : done + len(piece)] = piece
        done += len(piece)
    return whole


def over_windows(
    classify: Callable[[Tensor], Tensor], features: Tensor, window: int, pool: Callable[[Tensor], Tensor]
) -> Tensor:
    """From (T, D) features to (T, K) or (K) logits: the mean over half-overlapping windows."""
    length = len(features)
    window = min(window, length)
    starts = [*range(0, length - window, max(window // 2, 1)), length - window]
    groups = (starts[at : at + WINDOWS_AT_ONCE] for at in range(0, len(starts), WINDOWS_AT_ONCE))
    logits = torch.cat(
        [classify(torch.stack([features[s : s + window] for s in group])) for group in groups]
    ).float()
    if logits.ndim == 2:  # one label for the video
        return pool(logits)
    total, count = logits.new_zeros(length, logits.shape[1]), logits.new_zeros(length, 1)
    for start, window_logits in zip(starts, logits, strict=True):
        total[start : start + window] += window_logits.T
        count[start : start + window] += 1
    return total / count

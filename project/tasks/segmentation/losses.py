"""Losses for (B, K, H, W) logits, in float32. Pixels whose target is `BLANK` add nothing."""

import torch
import torch.nn.functional as F
from torch import Tensor

from project.optim.losses import focus
from project.spec import BLANK


def pixel_weights(target: Tensor, class_weights: Tensor | None) -> Tensor:
    labelled = (target != BLANK).float()
    return labelled if class_weights is None else class_weights[target] * labelled


def sampled_weights(target: Tensor, num_classes: int, pixels_per_class: int) -> Tensor:
    """A random mask that keeps about so many pixels of each class in the batch."""
    places = target.flatten() - BLANK
    counts = places.new_zeros(num_classes + 1).scatter_add(0, places, torch.ones_like(places))
    chances = pixels_per_class / counts[target - BLANK].float()
    return ((torch.rand_like(chances) < chances) & (target != BLANK)).float()


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    """−log p, for each pixel."""
    return F.cross_entropy(logits.float(), target, ignore_index=BLANK, reduction="none")


def focal(logits: Tensor, target: Tensor, gamma: float = 2.0, alpha: float = 1.0) -> Tensor:
    """−α(1 − p)^γ log p, for each pixel."""
    return alpha * focus(cross_entropy(logits, target), gamma)


def dice(logits: Tensor, target: Tensor) -> Tensor:
    """1 minus the mean over classes of (2 Σ p·y + 1) / (Σ p + Σ y + 1), with sums over the whole batch."""
    classes = torch.arange(logits.shape[1], device=logits.device).view(1, -1, 1, 1)
    truth = target[:, None] == classes
    chances = logits.float().softmax(1) * (target != BLANK)[:, None]
    shared, said, true = (part.sum((0, 2, 3)) for part in (chances * truth, chances, truth))
    return 1 - ((2 * shared + 1) / (said + true + 1)).mean()

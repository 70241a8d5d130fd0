"""Losses for (B, K, H, W) logits, in float32. Pixels whose target is `BLANK` add nothing."""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from project.core.errors import require_range
from project.optim.losses import focus, safe_mean
from project.spec import BLANK


@dataclass(frozen=True)
class PixelLoss:
    """A segmenter's loss. `Segmenter` explains the settings."""

    kind: Literal["weighted", "weighted_mean", "focal", "dice"] = "weighted_mean"
    pixels_per_class: int | None = None
    dice: float = 0.0
    scale: float = 1.0
    gamma: float = 2.0
    alpha: float = 1.0

    def __post_init__(self) -> None:
        least = min(self.dice, self.scale, self.gamma, self.alpha)
        require_range("model.dice, loss_scale and the focal settings", least, 0)
        require_range("model.pixels_per_class", self.pixels_per_class, 1)

    @property
    def names(self) -> tuple[str, ...]:
        """Of the losses that are worth logging."""
        return ("loss", f"loss_{self.kind}", "loss_dice") if self.dice and self.kind != "dice" else ("loss",)

    def __call__(
        self, logits: Tensor, target: Tensor, class_weights: Tensor | None = None, training: bool = False
    ) -> dict[str, Tensor]:
        """The `loss` and its terms; and, where it is a mean over pixels, their number as `weight`."""
        if self.kind == "dice":
            return {"loss": self.scale * dice(logits, target)}
        if training and self.pixels_per_class:
            weights = sampled_weights(target, logits.shape[1], self.pixels_per_class)
        else:
            weights = pixel_weights(target, class_weights)
        if self.kind == "focal":
            loss = (weights * focal(logits, target, self.gamma, self.alpha)).sum()
        else:
            loss = (weights * cross_entropy(logits, target)).sum()
        terms = {}
        if self.kind != "weighted":
            terms["weight"] = weights.count_nonzero()
            loss = safe_mean(loss, terms["weight"])
        terms[f"loss_{self.kind}"] = loss
        if self.dice:
            terms["loss_dice"] = dice(logits, target)
            loss = loss + self.dice * terms["loss_dice"]
        return terms | {"loss": self.scale * loss}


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

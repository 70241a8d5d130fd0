"""Classification losses. Targets of `BLANK` add nothing, and a batch with no others has a loss of 0."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from project.core.construct import Recorded
from project.core.errors import require, require_range
from project.spec import BLANK, DataSpec

ClassWeights = Literal["balanced"] | list[float] | dict[str, float] | None


def resolve_class_weights(weights: ClassWeights, data: DataSpec) -> Tensor | None:
    """A weight for each class. `balanced` is the inverse frequency, scaled so that a sample averages 1."""
    values: Sequence[float]
    if weights is None:
        return None
    if weights == "balanced":
        counts = data.class_counts or [1] * len(data.classes)
        present = sum(count > 0 for count in counts)
        values = [sum(counts) / (present * count) if count else 1.0 for count in counts]
    elif isinstance(weights, dict):
        by_name = {str(name): weight for name, weight in weights.items()}
        unknown = sorted(set(by_name) - set(data.classes))
        require(not unknown, f"model.class_weights names classes that the data lacks: {', '.join(unknown)}.")
        values = [by_name.get(name, 1.0) for name in data.classes]
    else:
        values = list(weights)
    require(
        len(values) == len(data.classes),
        f"model.class_weights has {len(values)} numbers, but the data has {len(data.classes)} classes.",
    )
    require_range("Each of model.class_weights", min(values), 0)
    return torch.tensor(values, dtype=torch.float32)


def summed_cross_entropy(
    logits: Tensor, target: Tensor, class_weights: Tensor | None = None, label_smoothing: float = 0.0
) -> tuple[Tensor, Tensor]:
    """The summed loss of (B, K, ...) logits, and the summed weight by which to divide it for the mean.

    `target` holds class numbers (B, ...) or shares of each class (B, K).
    """
    soft = target.is_floating_point()
    target = target.float() if soft else target
    class_weights = None if class_weights is None else class_weights.float()
    total = F.cross_entropy(
        logits.float(),
        target,
        class_weights,
        ignore_index=-100 if soft else BLANK,
        reduction="none",  # on a GPU, torch's own sum over steps is not deterministic
        label_smoothing=label_smoothing,
    ).sum()
    if soft:
        return total, (target if class_weights is None else target * class_weights).sum()
    labelled = target != BLANK
    return total, (labelled if class_weights is None else class_weights[target] * labelled).sum()


def safe_mean(total: Tensor, weight: Tensor) -> Tensor:
    return total / weight.where(weight > 0, 1)


def beside(weights: Tensor | None, target: Tensor) -> Tensor | None:
    """The weights on the target's device. Keep the result, so that they move once."""
    if weights is None or weights.device == target.device:
        return weights
    with torch.inference_mode(False):  # training may follow a validation
        return weights.to(target.device)


def apply_loss(loss: nn.Module, logits: Tensor, target: Tensor) -> dict[str, Tensor]:
    """Any loss module's mean over N samples, with that weight."""
    with torch.autocast(logits.device.type, enabled=False):
        mean = loss(logits.float(), target).mean() if len(logits) else logits.sum()
    return {"loss": mean, "weight": torch.full([], len(logits), device=logits.device)}


class FocalLoss(Recorded, nn.Module):
    """−α(1 − p)^γ log p (Lin et al., 2017), where p is the probability of the true class or tag state.

    Args:
        gamma: How much less a sample counts for being easy. At 0 this is the cross-entropy.
        alpha: For tags, the weight of one that is present; an absent one has 1 − α. Unset, both have 1.
    """

    def __init__(self, gamma: float = 2.0, alpha: float | None = None) -> None:
        super().__init__()
        require_range("model.loss.gamma", gamma, 0)
        require_range("model.loss.alpha", alpha, 0, 1)
        self.gamma, self.alpha = gamma, alpha

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        if not target.is_floating_point():
            require(self.alpha is None, "model.loss.alpha is for tags. Unset it.")
            return focus(F.cross_entropy(logits, target, reduction="none"), self.gamma).mean()
        present, absent = (focus(F.softplus(sign * logits), self.gamma) for sign in (-1, 1))
        weights = (1, 1) if self.alpha is None else (self.alpha, 1 - self.alpha)
        return (weights[0] * target * present + weights[1] * (1 - target) * absent).mean()


def focus(entropy: Tensor, gamma: float) -> Tensor:
    """From −log p to −(1 − p)^γ log p."""
    missed = (-torch.expm1(-entropy)).clamp(min=1e-12)  # at 0, a γ below 1 has no finite slope
    return missed**gamma * entropy

"""Heads for one label a video. They sum up all of its steps, and give that summary at each step."""

import torch
from torch import Tensor, nn

from project.core.errors import require_range
from project.nets.normalize import Standardize


class Motion(nn.Module):
    """Sees how much the features change, beside their mean and the direction in which they drift.

    The mean mostly tells the scene, which a head learns by heart from few clips. Change carries over to
    other scenes. Leave `model.dropout` at 0, since dropped features would look like motion.

    Args:
        appearance: The weight of the mean, where that of change is 1.
        direction: The weight of the drift, which tells sitting down from standing up.
        attention: Learn which steps matter, for an action that fills only a part of its video.
        dropout: The share of the summary that is dropped.
    """

    sums_up = True

    def __init__(
        self,
        in_features: int,
        appearance: float = 0.3,
        direction: float = 0.3,
        attention: bool = False,
        dropout: float = 0.3,
    ) -> None:
        super().__init__()
        require_range("model.head.appearance and direction", min(appearance, direction), 0)
        require_range("model.head.dropout", dropout, 0, 1)
        self.out_features, self.shares = 4 * in_features, (appearance, direction, 1.0, 1.0)
        self.importance = _importance(2 * in_features) if attention else None
        self.scaler, self.dropout = Standardize(self.out_features), nn.Dropout(dropout)

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        values = features.float()
        real = torch.ones_like(values[..., :1]) if mask is None else mask[..., None].float()
        steps = real.cumsum(1) - 1
        change = values - _previous(values)
        jolt = change - _previous(change)  # which a steady pan of the camera lacks
        weights = real
        if self.importance is not None:
            weights = _softmax(self.importance(torch.cat([values, change.abs()], 2)), real)
        mean = _average(values, weights)
        time = steps / real.sum(1, keepdim=True)
        parts = [
            mean,
            _average((values - mean[:, None]) * time, weights),
            _average(change.abs(), weights * (steps > 0)),
            _average(jolt.abs(), weights * (steps > 1)),
        ]
        scaled = self.scaler(torch.cat(parts, 1)).chunk(4, 1)
        summary = torch.cat([part * share for part, share in zip(scaled, self.shares, strict=True)], 1)
        return self.dropout(summary).to(features.dtype)[:, None].expand(-1, features.shape[1], -1)


class AttentionPooling(nn.Module):
    """The mean of the features, with a learned weight for each step (Ilse et al., 2018)."""

    sums_up = True

    def __init__(self, in_features: int) -> None:
        super().__init__()
        self.importance, self.out_features = _importance(in_features), in_features

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        real = torch.ones_like(features[..., :1]) if mask is None else mask[..., None]
        weights = _softmax(self.importance(features), real)
        return _average(features, weights).to(features.dtype)[:, None].expand_as(features)


def _importance(width: int, hidden: int = 32) -> nn.Module:
    last = nn.Linear(hidden, 1, bias=False)
    nn.init.zeros_(last.weight)  # so that it starts as the plain mean
    return nn.Sequential(nn.Linear(width, hidden), nn.Tanh(), last)


def _softmax(scores: Tensor, real: Tensor) -> Tensor:
    return scores.float().masked_fill(real == 0, -torch.inf).softmax(1)


def _previous(values: Tensor) -> Tensor:
    """The first step is its own predecessor."""
    return torch.cat([values[:, :1], values], 1)[:, :-1]


def _average(values: Tensor, weights: Tensor) -> Tensor:
    """From (B, T, D) to (B, D). It is 0 where nothing has weight."""
    return (values * weights).sum(1) / weights.sum(1).clamp(min=1e-12)

"""Temporal heads: from (B, T, in_features) to (B, T, out_features).

`mask` is (B, T) and true at real steps; padding follows them. No real step's output depends on the padding.
"""

from typing import Literal, Protocol, runtime_checkable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import rnn

from project.core.errors import require, require_range
from project.models.objectives import Objective
from project.spec import DataSpec


@runtime_checkable
class SupervisedHead(Protocol):
    """A head that is told the classes before training, and has a loss of its own."""

    def build(self, data: DataSpec) -> None: ...
    def training_loss(self, logits: Tensor, target: Tensor, objective: Objective) -> Tensor: ...


class PerStep(nn.Module):
    """Sees one step at a time. It is the baseline that shows what time adds."""

    def __init__(self, in_features: int) -> None:
        super().__init__()
        self.out_features = in_features

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        return features


class Pooling(nn.Module):
    """The mean and the deviation of the features around each step.

    Args:
        span: An odd number of steps; or `null` for all, which suits only labels for whole videos.
    """

    def __init__(self, in_features: int, span: int | None = 15) -> None:
        super().__init__()
        require(span is None or (span > 0 and span % 2), f"model.head.span must be odd, not {span}.")
        self.span, self.out_features = span, 2 * in_features

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        real = torch.ones_like(features[..., :1]) if mask is None else mask[..., None].to(features.dtype)
        values, share = features.float() * real, self._average(real.float()).clamp(min=1e-6)
        mean = self._average(values) / share
        variance = self._average(values.square()) / share - mean.square()
        return torch.cat([mean, (variance.clamp(min=0) + 1e-4).sqrt()], dim=2).to(features.dtype)

    def _average(self, values: Tensor) -> Tensor:
        if self.span is None:
            return values.mean(1, keepdim=True).expand_as(values)
        return F.avg_pool1d(F.pad(values.mT, (self.span // 2,) * 2), self.span, stride=1).mT


class Recurrent(nn.Module):
    """A bidirectional GRU or LSTM.

    Args:
        hidden: Units in each direction.
        input_dropout: The share of inputs that is dropped, the same ones at every step.
        recurrent_dropout: The share of the state that is kept out of the recurrence, for a whole batch.
    """

    def __init__(
        self,
        in_features: int,
        cell: Literal["gru", "lstm"] = "gru",
        hidden: int = 128,
        layers: int = 1,
        input_dropout: float = 0.2,
        recurrent_dropout: float = 0.1,
    ) -> None:
        super().__init__()
        require_range("model.head.hidden and layers", min(hidden, layers), 1)
        require_range("model.head.input_dropout", input_dropout, 0, 1)
        require_range("model.head.recurrent_dropout", recurrent_dropout, 0, 1)
        kind = nn.GRU if cell == "gru" else nn.LSTM
        self.rnn = kind(in_features, hidden, layers, batch_first=True, bidirectional=True)
        self.input_dropout = nn.Dropout1d(input_dropout)
        self.recurrent_dropout, self.out_features = recurrent_dropout, 2 * hidden

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        features = self.input_dropout(features.mT).mT
        if mask is None:
            return self._run(features)
        packed = rnn.pack_padded_sequence(features, mask.sum(1).cpu(), batch_first=True, enforce_sorted=False)
        return rnn.pad_packed_sequence(self._run(packed), batch_first=True, total_length=mask.shape[1])[0]  # type: ignore[arg-type]

    def _run(self, sequence: Tensor | rnn.PackedSequence) -> Tensor:
        if not (self.training and self.recurrent_dropout):
            return self.rnn(sequence)[0]
        # Dropping a weight's columns drops the state's units, and torch's fast kernels still do the work.
        weights = {
            name: weight * F.dropout(weight.new_ones(weight.shape[1]), self.recurrent_dropout)
            for name, weight in self.rnn.named_parameters()
            if name.startswith("weight_hh")
        }
        return torch.func.functional_call(self.rnn, weights, (sequence,))[0]


class DilatedConvolutions(nn.Module):
    """Residual convolutions whose dilation doubles, so that a step sees 2 ** (layers + 1) - 1 steps."""

    def __init__(self, in_features: int, width: int = 128, layers: int = 4, dropout: float = 0.3) -> None:
        super().__init__()
        require_range("model.head.width", width, 1)
        require_range("model.head.layers", layers, 1, 16)
        require_range("model.head.dropout", dropout, 0, 1)
        self.narrow = nn.Conv1d(in_features, width, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(width, width, 3, padding=2**layer, dilation=2**layer),
                nn.ReLU(),
                nn.Conv1d(width, width, 1),
                nn.Dropout(dropout),
            )
            for layer in range(layers)
        )
        self.out_features = width

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        hidden = self.narrow(features.mT)
        for block in self.blocks:
            hidden = hidden + block(hidden if mask is None else hidden * mask[:, None])
        return hidden.mT

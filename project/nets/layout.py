"""The order of axes: in a net's weights, and in its output."""

from itertools import chain

import torch
from torch import Tensor, nn


def channels_last(net: nn.Module) -> nn.Module:
    """The layout in which 2-D convolutions are quickest. `Module.to` would fail on a tensor of five axes."""
    for tensor in chain(net.parameters(), net.buffers()):
        if tensor.ndim == 4:
            tensor.data = tensor.data.to(memory_format=torch.channels_last)
    return net


def feature_axis(net: nn.Module, output: Tensor) -> int:
    """1 for a map (B, D, ...); -1 for tokens (B, N, D), and for timm's maps with their channels last."""
    if output.ndim != 3:
        return -1 if output.ndim == 4 and getattr(net, "output_fmt", None) == "NHWC" else 1
    # Three axes are tokens, unless the net's width shows them to be a flattened map.
    widths = [len(weight) for weight in net.parameters() if weight.ndim]
    width = getattr(net, "num_features", widths[-1] if widths else None)
    return 1 if output.shape[1] == width != output.shape[2] else -1

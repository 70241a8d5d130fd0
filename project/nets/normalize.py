from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.distributed as dist
from torch import Tensor, nn

from project.core.ranks import world_size
from project.nets.precision import Uncast
from project.spec import DataSpec, InputSpec


class Normalize(nn.Module):
    """From (B, C, ...) pixels, as uint8 or as floats from 0 to 1, to what a network expects."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean), persistent=False)
        self.register_buffer("std", torch.tensor(std), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        shape = (-1,) + (1,) * (pixels.ndim - 2)
        scale = 255 if pixels.dtype == torch.uint8 else 1
        mean, std = scale * self.mean.view(shape), scale * self.std.view(shape)
        if pixels.ndim == 4 and not torch.compiler.is_exporting():
            pixels = pixels.contiguous(memory_format=torch.channels_last)
            if pixels.is_cpu:  # a row of them at once is eight times quicker there than three at a time
                mean, std = (part.flatten().repeat(pixels.shape[3], 1).T[:, None] for part in (mean, std))
        return (pixels.to(mean.dtype) - mean).div_(std)

    def example(self, size: tuple[int, int], as_pixels: bool) -> Tensor:
        """Two inputs of noise: uint8 pixels, or fields of the usual scale."""
        generator = torch.Generator().manual_seed(0)
        noise = torch.rand(2, len(self.mean), *size, generator=generator, device="cpu").to(self.mean.device)
        if as_pixels:
            return (256 * noise).to(torch.uint8)
        return self.mean.view(-1, 1, 1) + noise * self.std.view(-1, 1, 1)


def dense_spec(net: InputSpec, data: DataSpec) -> tuple[InputSpec, bool]:
    """For a net that takes whole inputs. Also whether those are pixels, and not fields."""
    spec = replace(net, size=data.size, crop=None, crop_mode="center")
    if data.mean is None and data.channels == len(net.mean):
        return spec, True
    mean, std = data.mean or [0.0] * data.channels, data.std or [1.0] * data.channels
    return replace(spec, mean=tuple(mean), std=tuple(std)), False


class Units(Uncast):
    """From (B, K) standardised numbers to their own units, in float32 whatever the net computes in."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean), persistent=False)
        self.register_buffer("std", torch.tensor(std), persistent=False)

    def forward(self, standardised: Tensor) -> Tensor:
        return standardised * self.std + self.mean

    def undo(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.std


class Standardize(Uncast):
    """Scales (N, D) frozen features by the mean and deviation of all that it has seen in training.

    One learning rate then suits any extractor. Unlike BatchNorm it works for a batch of one, and gives the
    same on any number of processes.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))

    def forward(self, features: Tensor) -> Tensor:
        if self.training:
            self._update(features.detach().float())
        # The floor keeps a nearly constant feature from being blown up.
        scale = (self.variance + 0.01 * self.variance.mean() + 1e-12).rsqrt()
        return ((features - self.mean) * scale).to(features.dtype)

    def _update(self, features: Tensor) -> None:
        offsets = features - self.mean
        sums = torch.stack([torch.ones_like(offsets), offsets, offsets.square()]).sum(1)
        if world_size() > 1:
            dist.all_reduce(sums)
        count = self.count + sums[0, 0]
        shift = sums[1] / count
        self.variance.copy_(((self.variance * self.count + sums[2]) / count - shift.square()).clamp(min=0))
        self.mean += shift
        self.count.copy_(count)

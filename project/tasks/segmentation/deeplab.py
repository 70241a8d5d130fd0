"""DeepLabv3+ (Chen et al., 2018), for any encoder that returns its feature maps.

torchvision has only v3, and its pooling branch cannot train on a batch of one.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH, DETAIL_WIDTH = 256, 48


def _block(*layers: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    return nn.Sequential(*layers, nn.BatchNorm2d(layers[-1].out_channels), nn.ReLU(inplace=True))


def _pointwise(channels: int, width: int) -> nn.Conv2d:
    return nn.Conv2d(channels, width, 1, bias=False)


def _separable(channels: int, width: int, dilation: int = 1) -> nn.Sequential:
    spatial = nn.Conv2d(channels, channels, 3, 1, dilation, dilation, groups=channels, bias=False)
    return _block(spatial, _pointwise(channels, width))


def _doubling(channels: int, width: int) -> nn.Sequential:
    return _block(nn.ConvTranspose2d(channels, width, 4, stride=2, padding=1, bias=False))


class AtrousPyramid(nn.Module):
    """Context at several ranges, and from the whole image."""

    def __init__(self, channels: int, output_stride: int) -> None:
        super().__init__()
        dilated = [_separable(channels, WIDTH, rate * 16 // output_stride) for rate in (6, 12, 18)]
        self.branches = nn.ModuleList([_block(_pointwise(channels, WIDTH)), *dilated])
        self.whole = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(channels, WIDTH, 1), nn.ReLU())
        self.merge = _block(_pointwise(5 * WIDTH, WIDTH))

    def forward(self, features: Tensor) -> Tensor:
        parts = [branch(features) for branch in self.branches]
        return self.merge(torch.cat([*parts, self.whole(features).expand_as(parts[0])], dim=1))


class DeepLabDecoder(nn.Module):
    """From an encoder's maps at stride 4 and at `output_stride` to features for each pixel.

    They are at stride 4, or at full size with `transposed` convolutions.
    """

    def __init__(
        self, detail_channels: int, deep_channels: int, output_stride: int, transposed: bool
    ) -> None:
        super().__init__()
        self.pyramid = AtrousPyramid(deep_channels, output_stride)
        self.detail = _block(_pointwise(detail_channels, DETAIL_WIDTH))
        self.refine = nn.Sequential(_separable(WIDTH + DETAIL_WIDTH, WIDTH), _separable(WIDTH, WIDTH))
        doublings = output_stride // 8 if transposed else 0
        self.rise = nn.Sequential(*(_doubling(WIDTH, WIDTH) for _ in range(doublings)))
        self.finish = nn.Sequential(*([_doubling(WIDTH, 64), _doubling(64, 32)] if transposed else []))

    def forward(self, detail: Tensor, deep: Tensor) -> Tensor:
        context = F.interpolate(self.rise(self.pyramid(deep)), detail.shape[-2:], mode="bilinear")
        return self.finish(self.refine(torch.cat([context, self.detail(detail)], dim=1)))

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from project.core.construct import Recorded
from project.core.errors import require, require_range


class GridMeans(nn.Module):
    """What `AdaptiveAvgPool2d` computes, but with a gradient that is deterministic on a GPU."""

    def __init__(self, grid: int) -> None:
        super().__init__()
        self.grid = grid

    def forward(self, maps: Tensor) -> Tensor:
        rows = torch.stack([maps[:, :, cell].mean(2) for cell in self._cells(maps.shape[2])], dim=2)
        return torch.stack([rows[..., cell].mean(3) for cell in self._cells(maps.shape[3])], dim=3)

    def _cells(self, length: int) -> list[slice]:
        """Rounded outwards, so that neighbours overlap where the grid does not divide the length."""
        grid = self.grid
        return [slice(n * length // grid, ((n + 1) * length + grid - 1) // grid) for n in range(grid)]


class ConvNet(Recorded, nn.Module):
    """A small convolutional backbone for small images, to train from scratch.

    Args:
        widths: Channels of each stage. The image is halved after each.
        depth: Convolutions in a stage.
        grid: Features are averaged over this many cells a side, which keeps a coarse sense of place.
    """

    def __init__(self, widths: Sequence[int] = (32, 64), depth: int = 2, grid: int = 2) -> None:
        super().__init__()
        require(widths, "ConvNet needs at least one width.")
        require_range("Each of ConvNet's widths, depth and grid", min(*widths, depth, grid), 1)
        layers: list[nn.Module] = []
        channels = 3
        for width in widths:
            for _ in range(depth):
                layers += [nn.Conv2d(channels, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)]
                layers.append(nn.ReLU(inplace=True))
                channels = width
            layers.append(nn.MaxPool2d(2, ceil_mode=True))
        self.layers = nn.Sequential(*layers, GridMeans(grid), nn.Flatten())

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)

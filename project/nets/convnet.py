from collections.abc import Sequence

from torch import Tensor, nn

from project.core.construct import Recorded
from project.core.errors import require, require_range


class ConvNet(Recorded, nn.Module):
    """A small convolutional backbone for small pictures, to train from scratch.

    Args:
        widths: Channels of each stage. The picture is halved after each.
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
        self.layers = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(grid), nn.Flatten())

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)

"""From a transformer's patches to pixels: a light decoder, and edges that follow the image."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH, RISE = 128, 2
TONE = 0.025  # a neighbour whose colour differs by this share counts 1/e times as much


class PatchDecoder(nn.Module):
    """From a (B, D, h, w) map to one of (B, width, 2h, 2w). A patch also sees its eight neighbours."""

    width = 16

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.narrow = nn.Sequential(nn.Conv2d(channels, WIDTH, 1), nn.GELU())
        self.context = nn.Sequential(
            nn.Conv2d(WIDTH, WIDTH, 3, padding=1, groups=WIDTH), nn.GELU(), nn.Conv2d(WIDTH, WIDTH, 1)
        )
        self.rise = nn.Sequential(nn.Conv2d(WIDTH, self.width * RISE**2, 1), nn.PixelShuffle(RISE))

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.narrow(features)
        return self.rise(hidden + self.context(hidden))


def follow_edges(logits: Tensor, images: Tensor, rounds: int) -> Tensor:
    """Average each place's probabilities with those of its neighbours of like colour. Nothing is learned.

    `logits` may be of any size, and the result has half that of the `images`. The neighbours'
    distance halves in each round. The idea is Araslanov and Roth's (2020) mask refinement.
    """
    size = [(side + 1) // 2 for side in images.shape[-2:]]
    shades = images / 255 if images.dtype == torch.uint8 else images.float()
    shades = F.interpolate(shades.contiguous(), size, mode="bilinear")
    chances = F.interpolate(logits.float().contiguous(), size, mode="bilinear").softmax(1)
    for distance in (2**power for power in reversed(range(rounds))):
        differences = (torch.stack(_neighbourhood(shades, distance)) - shades).abs().mean(2, keepdim=True)
        weights, total = (differences / -TONE).softmax(0), torch.zeros_like(chances)
        for other, weight in zip(_neighbourhood(chances, distance), weights, strict=True):
            total.addcmul_(other, weight)
        chances = total
    return chances.clamp(min=1e-12).log()


def _neighbourhood(maps: Tensor, distance: int) -> list[Tensor]:
    """The maps themselves, and shifted in eight directions."""
    padded = F.pad(maps, [distance] * 4, "replicate")
    cuts = slice(-2 * distance), slice(distance, -distance), slice(2 * distance, None)
    return [rows[..., across] for rows in (padded[:, :, down] for down in cuts) for across in cuts]

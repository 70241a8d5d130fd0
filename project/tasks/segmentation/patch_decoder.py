"""From a transformer's patches to pixels: a light decoder, and edges that follow the image."""

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH, RISE = 128, 2
DISTANCES = (1, 2, 4)  # to a place's neighbours, at half of the image's size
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

    `logits` may be of any size, and the result has half that of the `images`. The idea is that of
    pixel-adaptive mask refinement (Araslanov and Roth, 2020).
    """
    size = [(side + 1) // 2 for side in images.shape[-2:]]
    shades = images / 255 if images.dtype == torch.uint8 else images.float()
    shades, logits = (
        F.interpolate(own.contiguous(), size, mode="bilinear") for own in (shades, logits.float())
    )
    differences = [(other - shades).abs().mean(1, keepdim=True) for other in _neighbourhood(shades)]
    weights, chances = (torch.stack(differences) / -TONE).softmax(0), logits.softmax(1)
    for _ in range(rounds):
        total = torch.zeros_like(chances)
        for other, weight in zip(_neighbourhood(chances), weights, strict=True):
            total.addcmul_(other, weight)
        chances = total
    return chances.clamp(min=1e-12).log()


def _neighbourhood(maps: Tensor) -> list[Tensor]:
    """The maps themselves, and shifted in eight directions by each distance."""
    margin = max(DISTANCES)
    padded = F.pad(maps, [margin] * 4, "replicate")
    shifts = sorted({shift for far in DISTANCES for shift in product((-far, 0, far), repeat=2)})
    # Counted from both ends, so that an exported model needs no arithmetic on the size.
    cuts = {shift: slice(margin + shift, shift - margin or None) for shift in range(-margin, margin + 1)}
    rows = {down: padded[:, :, cuts[down]] for down in sorted(dict(shifts))}
    return [rows[down][..., cuts[across]] for down, across in shifts]

"""Which steps of a video a training sample holds."""

import math
import random
from dataclasses import dataclass

import numpy as np

from project.core.errors import require, require_range
from project.data.index import Rows


@dataclass(frozen=True)
class StepSampler:
    """Crops and speeds only choose among steps, so they cost nothing on cached features."""

    window: int
    time_crop: float = 1.0  # the least share of a video
    speeds: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        require_range("data.window", self.window, 1)
        require_range("data.time_crop", self.time_crop, 0, 1)
        slowest, fastest = self.speeds or (1, 1)
        require(
            0.01 <= slowest <= fastest <= 100, "data.speeds must be [slowest, fastest], as in [0.7, 1.4]."
        )

    def keeps_whole(self, length: int) -> bool:
        return length <= self.window and self.time_crop == 1 and not self.speeds

    def choose(self, length: int, labelled: Rows | None = None) -> Rows:
        """Ascending steps around a random labelled one, so that sparse labels waste no batch."""
        speed = math.exp(random.uniform(*map(math.log, self.speeds))) if self.speeds else 1
        share = random.uniform(self.time_crop, 1) if self.time_crop < 1 else 1
        count = min(self.window, max(math.ceil(share * length / speed), 1))
        offsets = (np.arange(count) * speed).astype(np.int64).clip(max=length - 1)
        span = int(offsets[-1]) + 1
        inside = random.choice(range(length) if labelled is None or not len(labelled) else labelled)
        return offsets + min(max(int(inside) - random.randrange(span), 0), length - span)

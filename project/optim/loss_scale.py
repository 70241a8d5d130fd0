import math
from typing import Any

import torch
from pytorch_lightning.plugins import MixedPrecision

from project.core.errors import require


class StaticLossScale(MixedPrecision):
    """fp16 mixed precision with a loss scale that never changes. A step that overflows is still skipped.

    Args:
        scale: What the loss is multiplied by before the backward pass.
        device: The kind of device that trains.
    """

    def __init__(self, scale: float = 128.0, device: str = "cuda") -> None:
        require(scale > 0, f"The loss scale must be above 0, not {scale}.")
        # torch insists on factors other than 1. These round to 1 in the float32 that holds the scale.
        scaler = torch.amp.GradScaler(device, scale, math.nextafter(1, 2), math.nextafter(1, 0))
        super().__init__("16-mixed", device, scaler)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The config's scale holds."""

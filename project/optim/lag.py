from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.optim import Optimizer


class GradientLag(pl.Callback):
    """Each step applies the gradient of the step before it. The first changes nothing.

    This reproduces the arithmetic of recipes that overlap communication with the next step. It is no faster.
    """

    def __init__(self) -> None:
        self.held: dict[str, Tensor] = {}

    def on_before_optimizer_step(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, optimizer: Optimizer
    ) -> None:
        fresh = {
            name: weight.grad for name, weight in pl_module.named_parameters() if weight.grad is not None
        }
        scaled = getattr(trainer.precision_plugin, "scaler", None) is not None
        if scaled and not torch.stack([gradient.sum() for gradient in fresh.values()]).isfinite().all():
            return  # fp16 skips this step, so its overflow must not reach the next one
        for name, weight in pl_module.named_parameters():
            earlier = self.held.get(name)
            weight.grad = None if earlier is None else earlier.to(weight.device)
        self.held = {name: gradient.clone() for name, gradient in fresh.items()}

    def state_dict(self) -> dict[str, Any]:
        return {"held": self.held}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.held = state_dict["held"]

from typing import Literal

import pytorch_lightning as pl
import torch
from torch.optim import Optimizer

from project.core.errors import require_range


class LARC(pl.Callback):
    """Layer-wise adaptive rate control, around any optimizer.

    Each tensor has the local rate λ = η‖w‖/‖g‖, or ε where either norm is zero. Lightning calls this when
    gradients have been averaged over processes and unscaled, and before it clips them.

    Args:
        mode: `clip` multiplies the gradient by min(λ/rate, 1); `scale` multiplies it by λ.
        eta: The trust coefficient η.
        epsilon: The local rate ε of a tensor whose weights or gradient are all zero.
    """

    def __init__(
        self, mode: Literal["clip", "scale"] = "clip", eta: float = 0.002, epsilon: float = 1 / 16000
    ) -> None:
        require_range("LARC's eta and epsilon", min(eta, epsilon), 0)
        self.mode, self.eta, self.epsilon = mode, eta, epsilon

    @torch.no_grad()
    def on_before_optimizer_step(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, optimizer: Optimizer
    ) -> None:
        for group in optimizer.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                weight_norm, gradient_norm = weight.norm(), weight.grad.norm()
                local = self.eta * weight_norm / gradient_norm
                local = local.where((weight_norm > 0) & (gradient_norm > 0), self.epsilon)
                if self.mode == "scale":
                    weight.grad.mul_(local)
                elif group["lr"] > 0:
                    weight.grad.mul_((local / group["lr"]).clamp(max=1))

from collections.abc import Callable, Iterable, Sequence

import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.optim import Optimizer

from project.core.errors import UserError, require_range
from project.optim.groups import parameter_groups

OptimizerFactory = Callable[[Iterable], Optimizer]
FUSES_SGD = {"cuda"}  # on a CPU it would round differently, and there are no launches to save


class OptimizerSettings(pl.Callback):
    """Makes a task's optimizer, and sees that these settings beat those that a checkpoint brings."""

    def __init__(
        self,
        factory: OptimizerFactory,
        no_decay: Sequence[str],
        backbone_lr_scale: float,
        layer_decay: float = 1.0,
    ) -> None:
        require_range("model.backbone_lr_scale", backbone_lr_scale, 0)
        require_range("model.layer_decay", layer_decay, 0, 1)
        self.layer_decay = layer_decay
        self.factory, self.no_decay, self.backbone_lr_scale = factory, no_decay, backbone_lr_scale
        self._chooses_kernel = False

    def create(self, model: pl.LightningModule) -> Optimizer:
        try:
            optimizer = self.factory(parameter_groups(model, self.no_decay, by_layer=self.layer_decay < 1))
        except ValueError as error:
            raise UserError(f"model.optimizer: {error}") from error
        for group in optimizer.param_groups:
            if group["backbone"]:
                group["lr"] *= self.backbone_lr_scale * self.layer_decay ** group.get("depth", 0)
            # Set here, not in the constructor, so that Lightning still unscales gradients before clipping.
            if group.get("fused", False) is None and not group.get("foreach") and model.device.type != "mps":
                group["fused"] = isinstance(optimizer, torch.optim.Adam)
        self._chooses_kernel = all(optimizer.defaults.get(name) is None for name in ("fused", "foreach"))
        return optimizer

    def on_before_optimizer_step(
        self, trainer: pl.Trainer, model: pl.LightningModule, optimizer: Optimizer
    ) -> None:
        # Anew for each step, since unfreezing and a schedule's reset leave weights without momentum.
        if self._chooses_kernel and type(optimizer) is torch.optim.SGD:
            for group in optimizer.param_groups:
                fits = (_has_fitting_momentum(weight, optimizer) for weight in group["params"])
                # None leaves the choice to torch. False would also rule out its `foreach`.
                group["fused"] = (model.device.type in FUSES_SGD and all(fits)) or None

    def on_fit_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        groups = trainer.optimizers[0].param_groups
        self._settings = [{key: value for key, value in g.items() if key != "params"} for g in groups]

    def on_train_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        if trainer.ckpt_path and not trainer.lr_scheduler_configs:
            for group, settings in zip(trainer.optimizers[0].param_groups, self._settings, strict=True):
                group.update(settings)


def _has_fitting_momentum(weight: Tensor, sgd: Optimizer) -> bool:
    """Fused SGD needs all of a group's momentum or none: real, dense, and laid out like the weights."""
    momentum = sgd.state.get(weight, {}).get("momentum_buffer")
    if momentum is None or momentum.is_sparse or momentum.is_complex():
        return False
    return momentum.is_contiguous() == weight.is_contiguous()

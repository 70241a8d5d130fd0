from collections.abc import Callable, Iterable, Sequence

import pytorch_lightning as pl
import torch
from torch.optim import Optimizer

from project.core.errors import UserError, require_range
from project.optim.groups import parameter_groups

OptimizerFactory = Callable[[Iterable], Optimizer]


class OptimizerSettings(pl.Callback):
    """Makes a task's optimizer, and sees that these settings beat those that a checkpoint brings."""

    def __init__(self, factory: OptimizerFactory, no_decay: Sequence[str], backbone_lr_scale: float) -> None:
        require_range("model.backbone_lr_scale", backbone_lr_scale, 0)
        self.factory, self.no_decay, self.backbone_lr_scale = factory, no_decay, backbone_lr_scale

    def create(self, model: pl.LightningModule) -> Optimizer:
        try:
            optimizer = self.factory(parameter_groups(model, self.no_decay))
        except ValueError as error:
            raise UserError(f"model.optimizer: {error}") from error
        for group in optimizer.param_groups:
            if group["backbone"]:
                group["lr"] *= self.backbone_lr_scale
            # Set here, not in the constructor, so that Lightning still unscales gradients before clipping.
            if group.get("fused", False) is None and not group.get("foreach") and model.device.type != "mps":
                # Fused SGD fails when only some of a group's parameters have had a gradient.
                group["fused"] = isinstance(optimizer, torch.optim.Adam)
        return optimizer

    def on_fit_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        groups = trainer.optimizers[0].param_groups
        self._settings = [{key: value for key, value in g.items() if key != "params"} for g in groups]

    def on_train_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        if trainer.ckpt_path and not trainer.lr_scheduler_configs:
            for group, settings in zip(trainer.optimizers[0].param_groups, self._settings, strict=True):
                group.update(settings)

"""The part of a task that decides what is trained, and how."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import torch
from torch import nn
from torch.optim import Optimizer

from project.core.errors import UserError, require, require_range
from project.models.stored import StoredModule
from project.optim.groups import find_parts, parameter_groups


class TrainableModule(StoredModule):
    """Owns the optimizer, and keeps frozen parts still.

    Args:
        optimizer: Any optimizer class, with its settings.
        no_decay: What weight decay skips: `norm`, `bias`, or shell patterns for parameter names.
        backbone_lr_scale: The backbone's learning rate, as a share of the head's.
        freeze: `true` freezes the backbone; a list freezes the parts of those names, such as `layer1`.
        unfreeze_at_epoch: The first epoch, counted from 1, in which the frozen parts train.
    """

    def __init__(
        self,
        optimizer: Callable[[Iterable], Optimizer] = torch.optim.AdamW,
        no_decay: Sequence[str] = ("norm", "bias"),
        backbone_lr_scale: float = 1.0,
        freeze: bool | list[str] = False,
        unfreeze_at_epoch: int | None = None,
    ) -> None:
        super().__init__()
        require_range("model.backbone_lr_scale", backbone_lr_scale, 0)
        require_range("model.unfreeze_at_epoch", unfreeze_at_epoch, 1)
        require(freeze or not unfreeze_at_epoch, "model.unfreeze_at_epoch needs model.freeze.")
        self.make_optimizer = optimizer
        self.no_decay = no_decay
        self.backbone_lr_scale = backbone_lr_scale
        self.freeze_setting = freeze
        self.unfreeze_at_epoch = unfreeze_at_epoch
        self.frozen_parts: list[nn.Module] = []

    def on_built(self) -> None:
        self.set_frozen(True)

    def freezable_parts(self) -> list[nn.Module]:
        return find_parts(self, ["backbone"] if self.freeze_setting is True else self.freeze_setting or [])

    def set_frozen(self, frozen: bool) -> None:
        parts = self.freezable_parts()
        for part in parts:
            part.requires_grad_(not frozen).train(self.training and not frozen)
        self.frozen_parts = parts if frozen else []

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for part in self.frozen_parts:
            part.eval()  # or BatchNorm would go on learning
        return self

    def configure_model(self) -> None:
        super().configure_model()
        if self._trainer and self.trainer.state.fn == "fit":
            self.train()
            # The optimizer and DDP must meet every parameter that will ever train.
            self.set_frozen(self.unfreeze_at_epoch is None)

    def configure_optimizers(self) -> Optimizer:
        try:
            optimizer = self.make_optimizer(parameter_groups(self, self.no_decay))
        except ValueError as error:
            raise UserError(f"model.optimizer: {error}") from error
        for group in optimizer.param_groups:
            if group["backbone"]:
                group["lr"] *= self.backbone_lr_scale
            # Set here, not in the constructor, so that Lightning still unscales gradients before clipping.
            if group.get("fused", False) is None and not group.get("foreach") and self.device.type != "mps":
                # Fused SGD fails when only some of a group's parameters have had a gradient.
                group["fused"] = isinstance(optimizer, torch.optim.Adam)
        return optimizer

    def on_fit_start(self) -> None:
        self._settings: list[dict[str, Any]] = [
            {key: value for key, value in group.items() if key != "params"}
            for group in self.trainer.optimizers[0].param_groups
        ]

    def on_train_start(self) -> None:
        # A checkpoint has brought its own rate and decay by now. The config's must win.
        if not self.trainer.lr_scheduler_configs:
            for group, settings in zip(self.trainer.optimizers[0].param_groups, self._settings, strict=True):
                group.update(settings)

    def on_train_epoch_start(self) -> None:
        if self.unfreeze_at_epoch is not None:
            self.set_frozen(self.current_epoch + 1 < self.unfreeze_at_epoch)

from typing import Protocol, runtime_checkable

import pytorch_lightning as pl
import torch
from torch import nn

from project.core.errors import require, require_range
from project.optim.groups import find_parts


@runtime_checkable
class HasFastCopy(Protocol):
    def use_fast_copy(self, device: str | torch.device) -> None: ...
    def drop_fast_copy(self) -> None: ...


class Freezing(pl.Callback):
    """Keeps parts of a model still, for the whole run or until an epoch, and runs them as fast copies."""

    def __init__(self, freeze: bool | list[str], until_epoch: int | None) -> None:
        require_range("model.unfreeze_at_epoch", until_epoch, 1)
        require(freeze or not until_epoch, "model.unfreeze_at_epoch needs model.freeze.")
        self.patterns, self.until_epoch = ["backbone"] if freeze is True else freeze or [], until_epoch
        self.frozen_parts: list[nn.Module] = []

    def set_frozen(self, model: nn.Module, frozen: bool) -> None:
        self.drop_fast_copies()
        parts = find_parts(model, self.patterns)
        for part in parts:
            part.requires_grad_(not frozen).train(model.training and not frozen)
        self.frozen_parts = parts if frozen else []

    def holds_for_good(self, part: nn.Module) -> bool:
        return self.until_epoch is None and part in self.frozen_parts

    def use_fast_copies(self, device: torch.device) -> None:
        for part in self.frozen_parts:
            if isinstance(part, HasFastCopy):
                part.use_fast_copy(device)

    def drop_fast_copies(self) -> None:
        for part in self.frozen_parts:
            if isinstance(part, HasFastCopy):
                part.drop_fast_copy()

    def prepare_for_training(self, model: nn.Module) -> None:
        # The optimizer and DDP must meet every parameter that will ever train.
        self.set_frozen(model.train(), self.until_epoch is None)

    def on_train_epoch_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        if self.until_epoch is not None:
            self.set_frozen(model, trainer.current_epoch + 1 < self.until_epoch)
        self.use_fast_copies(model.device)

    def on_validation_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        self.use_fast_copies(model.device)

    on_test_start = on_predict_start = on_validation_start  # type: ignore[assignment]

    def teardown(self, trainer: pl.Trainer, model: pl.LightningModule, stage: str) -> None:
        self.drop_fast_copies()

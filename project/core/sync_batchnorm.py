"""Synchronised BatchNorm that leaves a network's function as it was."""

import pytorch_lightning as pl
from pytorch_lightning.plugins import TorchSyncBatchNorm
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from project.core.errors import require
from project.engine.internals import replace_layer_sync


class SyncInPlace(TorchSyncBatchNorm):
    """Changes each BatchNorm's class, and later changes it back.

    torch's converter makes new layers. They lack the activation that timm keeps inside its BatchNorm, and
    whoever holds the old ones, as freezing does, no longer reaches the net.
    """

    def apply(self, model: nn.Module) -> nn.Module:
        self.classes = {layer: type(layer) for layer in model.modules() if isinstance(layer, _BatchNorm)}
        for layer, cls in self.classes.items():
            if not isinstance(layer, nn.SyncBatchNorm):
                layer.__class__ = _synchronised(cls)
                vars(layer)["process_group"] = None
        return model

    def revert(self, model: nn.Module) -> nn.Module:
        for layer, cls in self.classes.items():
            layer.__class__ = cls
        return model


def _synchronised(cls: type[_BatchNorm]) -> type[nn.SyncBatchNorm]:
    if cls.forward is _BatchNorm.forward:
        return nn.SyncBatchNorm
    from timm.layers import BatchNormAct2d, SyncBatchNormAct

    require(
        cls.forward is BatchNormAct2d.forward,
        f"trainer.sync_batchnorm would lose what {cls.__name__} adds to BatchNorm. Turn it off.",
    )
    return SyncBatchNormAct


def keep_activations_in_sync(trainer: pl.Trainer) -> None:
    """Make `sync_batchnorm=True` use `SyncInPlace`."""
    replace_layer_sync(trainer, SyncInPlace())

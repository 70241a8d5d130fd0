"""What other packages need of Lightning's private parts. It imports nothing of ours, so any may use it."""

import pytorch_lightning as pl
from pytorch_lightning.plugins import LayerSync, TorchSyncBatchNorm
from torchmetrics import Metric


def batches_that_stepped(trainer: pl.Trainer) -> int:
    return trainer.fit_loop.epoch_loop._batches_that_stepped


def logged_metric(trainer: pl.Trainer, name: str) -> Metric | None:
    """The torchmetrics object that validation has passed to `self.log` under this name."""
    logged = trainer.fit_loop.epoch_loop.val_loop._results.values()
    return next((item.value for item in logged if item.meta.name == name and not item.is_tensor), None)


def replace_layer_sync(trainer: pl.Trainer, sync: LayerSync) -> None:
    """If `sync_batchnorm=True` has chosen Lightning's own."""
    if type(getattr(trainer.strategy, "_layer_sync", None)) is TorchSyncBatchNorm:
        trainer.strategy._layer_sync = sync  # type: ignore[attr-defined]


def forget_train_loader(trainer: pl.Trainer) -> None:
    """Lightning makes another when training starts."""
    trainer.fit_loop._combined_loader = None

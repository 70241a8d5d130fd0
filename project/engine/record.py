"""What a run adds to its checkpoints, so that one is enough to continue it or to use its model."""

import os
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ModelCheckpoint

from project.callbacks.monitor import newest_metrics
from project.core import ranks
from project.core.construct import class_paths, describe, is_plain
from project.core.protocols import Checkpoint, callbacks_of
from project.engine.config import Config
from project.engine.trainer import Trainer


class RunRecord(pl.Callback):
    def __init__(self, config: Config) -> None:
        self.config = config
        self._metrics: dict[str, float] = {}

    def setup(self, trainer: pl.Trainer, model: pl.LightningModule, stage: str) -> None:
        assert isinstance(trainer, Trainer)
        folder = Path(ranks.gather(trainer.default_root_dir)[0])  # only the first process knows a new one
        trainer.use_folder(folder, trainer.loggers)
        for callback in callbacks_of(trainer):
            if isinstance(callback, ModelCheckpoint) and callback.dirpath is None:
                callback.dirpath = os.path.realpath(folder / "model_checkpoints")

    def on_save_checkpoint(
        self, trainer: pl.Trainer, model: pl.LightningModule, checkpoint: Checkpoint
    ) -> None:
        checkpoint["config"] = self.config
        checkpoint["metrics"] = newest_metrics(trainer)
        for name in ("model", "data"):
            checkpoint.setdefault(name, self.config[name])
        # An object among the hyperparameters would make the whole file unsafe to load.
        for name in checkpoint.keys() & {"hyper_parameters", "datamodule_hyper_parameters"}:
            checkpoint[name] = _plain_entries(checkpoint[name])

    def on_load_checkpoint(
        self, trainer: pl.Trainer, model: pl.LightningModule, checkpoint: Checkpoint
    ) -> None:
        self._metrics = checkpoint.get("metrics", {})

    def on_train_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        # A scheduler or a callback may ask for one before it is logged again.
        trainer.callback_metrics.update({name: torch.tensor(value) for name, value in self._metrics.items()})


def _plain_entries(values: dict[str, Any]) -> dict[str, Any]:
    described = {name: describe(value) for name, value in values.items()}
    return {
        name: tuple(plain) if isinstance(values[name], tuple) else plain
        for name, plain in described.items()
        if is_plain(plain) and not any(class_paths(plain))
    }

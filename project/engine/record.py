"""What a run adds to its checkpoints, so that one is enough to continue it or to use its model."""

import inspect
import os
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from lightning_utilities.core.apply_func import apply_to_collection
from pytorch_lightning.callbacks import ModelCheckpoint

from project.callbacks.monitor import newest_metrics
from project.core import ranks
from project.core.construct import describe
from project.core.protocols import Checkpoint, callbacks_of, datamodule_of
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
        owners = {"hyper_parameters": model, "datamodule_hyper_parameters": datamodule_of(trainer)}
        for name, owner in owners.items():
            if name in checkpoint:
                checkpoint[name] = _plain_hyperparameters(checkpoint[name], type(owner))
        # These hold NumPy's numbers after, say, a LambdaLR with np.cos.
        for name in checkpoint.keys() & {"lr_schedulers", "optimizer_states"}:
            checkpoint[name] = apply_to_collection(checkpoint[name], np.generic, np.generic.item)

    def on_load_checkpoint(
        self, trainer: pl.Trainer, model: pl.LightningModule, checkpoint: Checkpoint
    ) -> None:
        self._metrics = checkpoint.get("metrics", {})

    def on_train_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        # A scheduler or a callback may ask for one before it is logged again.
        trainer.callback_metrics.update({name: torch.tensor(value) for name, value in self._metrics.items()})


def _plain_hyperparameters(values: dict[str, Any], owner: type) -> dict[str, Any]:
    """An object would make the file unsafe to load, so it is described, unless it is the default anyway."""
    parameters, plain = inspect.signature(owner).parameters, {}
    for name, value in values.items():
        is_default = name in parameters and value is parameters[name].default
        if not is_default or isinstance(value, int | float | str):
            plain[name] = tuple(describe(value)) if isinstance(value, tuple) else describe(value)
    return plain

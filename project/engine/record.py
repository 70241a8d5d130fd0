"""What a run adds to its checkpoints, so that one is enough to continue it or to use its model."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import torch
from lightning_utilities.core.apply_func import apply_to_collection
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.utilities.parsing import clean_namespace

from project.callbacks.monitor import newest_metrics
from project.core import ranks
from project.core.protocols import Checkpoint, callbacks_of, datamodule_of
from project.core.signatures import Parameter, options, parameter_of, parameters
from project.core.unopened import HYPERPARAMETERS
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
        if data := datamodule_of(trainer):
            clean_namespace(data.hparams)  # Lightning drops what cannot be pickled only from the model's

    def on_save_checkpoint(
        self, trainer: pl.Trainer, model: pl.LightningModule, checkpoint: Checkpoint
    ) -> None:
        checkpoint["config"] = self.config
        checkpoint["metrics"] = newest_metrics(trainer)
        for name in ("model", "data"):
            checkpoint.setdefault(name, self.config[name])
        for name, owner in {"model": model, "data": datamodule_of(trainer)}.items():
            if (key := HYPERPARAMETERS[name]) in checkpoint:
                checkpoint[key] = _worth_saving(checkpoint[key], type(owner))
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


def _worth_saving(values: Mapping[str, object], owner: type) -> Mapping[str, object]:
    """As Lightning saves them, but with fewer objects: any one makes a file need `weights_only=False`."""
    if not isinstance(values, dict):  # OmegaConf's
        return values
    kept, own = {}, parameters(owner)
    for name, value in values.items():
        # What a constructor cannot be given comes back as its base class's default.
        annotation, default = own.get(name, Parameter()) if "**" in own else parameter_of(owner, name)
        may_be_text = str in (*options(annotation), type(default)) or issubclass(
            owner, pl.LightningDataModule
        )
        if value is not default or isinstance(value, int | float | str | None):
            plain = value.item() if isinstance(value, np.generic) else value
            kept[name] = os.fspath(value) if isinstance(value, Path) and may_be_text else plain
    return kept

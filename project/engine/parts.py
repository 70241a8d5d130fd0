"""From a config to a model and its data, ready to train."""

import logging

import pytorch_lightning as pl
from pytorch_lightning.utilities.model_helpers import is_overridden

from project.core.checkpoint import data_state, load_weights, read_checkpoint
from project.core.errors import UserError, require
from project.core.protocols import Checkpoint, SelfBuilding, indexed
from project.engine.config import Config, build, require_model
from project.engine.lightning_cli import use_optimizer

log = logging.getLogger(__name__)
Data = pl.LightningDataModule | None


def build_parts(
    config: Config, model: pl.LightningModule | None = None, data: Data = None
) -> tuple[pl.LightningModule, Data]:
    """Construct those that are not given."""
    require_model(config)
    pl.seed_everything(config["seed_everything"], verbose=False)
    return build(config["model"]) if model is None else model, build(config["data"]) if data is None else data


def prepare_for_training(
    config: Config, model: pl.LightningModule, data: Data, resumed: Checkpoint | None = None
) -> list[pl.Callback]:
    """List the samples and build the net, so that mistakes show before a folder is made or changed.

    Plain modules have no such steps: Lightning sets them up. Return the callbacks that do what is left.
    """
    require(
        data is not None or is_overridden("train_dataloader", model),
        f"The config names no data, and {type(model).__name__} has no train_dataloader. "
        "Add --data MODULE.CLASS.",
    )
    use_optimizer(model, build(config["optimizer"]), build(config["lr_scheduler"]))
    start = read_checkpoint(config["init_from"]) if config["init_from"] and not resumed else None
    if resumed:
        indexed(data).load_state_dict(data_state(resumed))
    elif start:
        indexed(data).catalogue.keep_splits(data_state(start), config["init_from"])
    indexed(data).setup("fit")
    pl.seed_everything(config["seed_everything"], verbose=False)  # writing the demo may have drawn numbers
    if isinstance(model, SelfBuilding):
        if resumed:
            model.restore(resumed, data, training=True)
        elif start:
            model.start_from(start, data)
        model.connect(data)
    callbacks = indexed(data).fit_callbacks()
    return [StartFrom(start), *callbacks] if start and not isinstance(model, SelfBuilding) else callbacks


def look_at_data(data: Data, checkpoint: Checkpoint) -> None:
    """List a finished run's data, which warns of samples that are new, gone or relabelled."""
    try:
        indexed(data).load_state_dict(data_state(checkpoint))
        indexed(data).setup("fit")
    except UserError as error:
        log.warning(f"The data is no longer what the run was trained on. {error}")


def give_weights(model: pl.LightningModule, data: Data, checkpoint: Checkpoint) -> None:
    """Outside a trainer, and so without the layers that a module makes in `setup`."""
    try:
        if isinstance(model, SelfBuilding):
            model.restore(checkpoint, data)
        else:
            load_weights(model, checkpoint)
    except UserError as error:
        log.warning(f"The model was not given the run's weights; use load_from_checkpoint. {error}")


class StartFrom(pl.Callback):
    """Gives a plain module the weights of `init_from`, once it has made all of its layers."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint

    def on_fit_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        load_weights(model, self.checkpoint)
        self.checkpoint = {}

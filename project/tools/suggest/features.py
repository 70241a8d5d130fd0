"""A config's frozen features of any images, from the cache that `fit` uses too."""

import copy

import numpy as np
from numpy.typing import NDArray

from project.core.checkpoint import read_checkpoint
from project.core.errors import UserError, require, together
from project.data.encoder import Encoder
from project.data.fill import fill
from project.data.index import Index, Rows
from project.data.module import DataModule
from project.data.splits import VAL
from project.engine.assemble import make_trainer
from project.engine.config import Config
from project.models.task import Task
from project.spec import DataSpec

# What would keep the backbone from being cached, or needs the classes. It does not change the features.
FROZEN: dict[str, dict[str, object]] = {
    "model": {"freeze": True, "unfreeze_at_epoch": None, "mixup": 0, "cutmix": 0, "class_weights": None},
    "data": {"cache_features": True, "skip_unreadable": True},
}
NO_FEATURES = "suggest needs a model whose frozen backbone gives an image one vector. Try --config strong."


def frozen(config: Config) -> Config:
    """The config for one process that only runs the backbone."""
    config = copy.deepcopy(config)
    for section, wanted in FROZEN.items():
        arguments = (config[section] or {}).get("init_args", {})
        arguments |= {key: value for key, value in wanted.items() if key in arguments}
    devices = config["trainer"]["devices"]
    config["trainer"] |= {"devices": devices[:1] if isinstance(devices, list) else 1}
    config["trainer"] |= {"num_nodes": 1, "strategy": "auto"}
    return config


def embed(config: Config, model: Task, data: DataModule, index: Index) -> tuple[Rows, NDArray[np.float32]]:
    """Those of the index's rows that can be read, and their (N, D) features."""
    trainer = make_trainer(config, model, [])  # it knows the device, and with it the number of workers
    device = trainer.strategy.root_device
    data.trainer, data.index, data.unreadable = trainer, index, {}
    index.splits[:] = VAL  # which gets the plain view alone
    data.probe("predict")
    model.data_spec = DataSpec(["0", "1"], **data.configured_spec())  # the head is never used
    if config["init_from"]:
        model.start_from(read_checkpoint(config["init_from"]), data)
    model.connect(data)
    if (backbone := model.to(device).frozen_encoder()) is None:
        raise UserError(NO_FEATURES)
    with together():
        for job in data.fit_cache_jobs(Encoder(backbone, device, model.input_spec)):
            fill(job, trainer)
    rows = np.setdiff1d(np.arange(len(index)), list(data.unreadable))
    require(len(rows), f"None of the images of {index.roots[0]} can be read.")
    if (features := data.embed(rows)) is None:
        raise UserError(NO_FEATURES)
    return rows, features.cpu().numpy()

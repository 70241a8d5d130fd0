"""The model and the data of a command that follows training."""

import os
from typing import Any

import pytorch_lightning as pl

from project.cli.arguments import Request
from project.core.checkpoint import find_checkpoint, read_checkpoint
from project.core.construct import class_paths, construct
from project.core.errors import require
from project.core.files import expand, require_apart
from project.core.trust import require_trust
from project.data.module import stored_state
from project.engine.config import Config, build, layers, read_config
from project.tools.predictor import restore, stored_config


def load(request: Request) -> tuple[Config, Any, Any]:
    """The config, the model and the data module. What is typed beats what the checkpoint holds."""
    if not request.ckpt_path:
        return _load_pretrained(request)
    checkpoint = read_checkpoint(request.ckpt_path)
    for output in (request.output, request.predictions):
        require_apart(output, find_checkpoint(request.ckpt_path))
    stored = stored_config(checkpoint)
    # What the user's own configs and keys name is trusted too.
    trust = [*request.trust, *(path for _, layer in layers(request) for path in class_paths(layer))]
    require_trust(list(class_paths(stored)), trust)
    config = read_config(request, stored)
    trust += set(class_paths(config)) - set(class_paths(stored))

    arguments, earlier = config["data"]["init_args"], stored["data"]["init_args"]
    same_data = _same_path(arguments.get("root"), earlier.get("root"))
    if not same_data and arguments.get("val_root") == earlier.get("val_root"):
        arguments.pop("val_root", None)
    model, data = construct(config["model"], trust), construct(config["data"], trust)
    if same_data and _same_path(arguments.get("val_root"), earlier.get("val_root")):
        data.load_state_dict(stored_state(checkpoint))
    else:
        data.evaluate_all = True
    return config, restore(model, data, checkpoint), data


def _load_pretrained(request: Request) -> tuple[Config, Any, Any]:
    advice = f"{request.command} needs trained weights: name a checkpoint or a run folder with --ckpt_path."
    require(request.config, advice)
    config = read_config(request)
    pl.seed_everything(config["seed_everything"], verbose=False)
    model, data = build(config["model"]), build(config["data"])
    require(
        model.comes_trained(), f"{advice} Without one, only a pretrained model with keep_head can be used."
    )
    data.evaluate_all = True
    model.connect_untrained(data)
    return config, model, data


def _same_path(one: str | None, other: str | None) -> bool:
    return one == other or bool(one and other and os.path.realpath(expand(one)) == os.path.realpath(other))

"""From config files and typed keys to one complete config, as plain data."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytorch_lightning as pl

from project.callbacks.checkpoints import Checkpoints
from project.callbacks.runtime import Runtime
from project.callbacks.schedule import Schedule
from project.cli.arguments import Request
from project.core.construct import class_paths, construct, describe, is_node
from project.core.errors import UserError, require, require_range, suggest
from project.core.files import expand, require_apart
from project.core.output import quiet_libraries
from project.data.module import DataModule
from project.engine.merge import Typed, merge_arguments, with_defaults
from project.engine.yaml_text import read_yaml
from project.models.plots import Pictures
from project.models.task import Task

Config = dict[str, Any]
PACKAGE_FOLDER = Path(__file__).parents[1]
BUNDLED = [PACKAGE_FOLDER / "configs", PACKAGE_FOLDER.parent / "configs"]  # in a wheel, and in a checkout
SECTIONS: dict[str, type] = {"checkpoint": Checkpoints, "runtime": Runtime, "trainer": pl.Trainer}
TRAINER_DEFAULTS = {"devices": 1, "num_sanity_val_steps": 0, "enable_model_summary": False}


@dataclass
class Keys:
    """The top level of a config.

    Args:
        run_dir: The run's folder. Naming an existing one continues that run.
        init_from: A checkpoint whose weights start a new run.
        seed_everything: The seed from which all of the run's random choices follow.
        schedule: How the learning rate changes. Unset, it stays the optimizer's own.
        pictures: What is drawn: `true` for the task's own pictures, `false` for none, or a callback.
        checkpoint: When checkpoints are written; `false` for never.
    """

    run_dir: str | None = None
    init_from: str | None = None
    seed_everything: int | bool = 0
    model: Task | None = None
    data: DataModule | None = None
    schedule: Schedule | None = None
    pictures: Pictures | bool | None = True
    checkpoint: Checkpoints | bool | None = None
    runtime: Runtime | None = None
    trainer: pl.Trainer | None = None


def find_config(name: str) -> Path:
    """A file, or a bundled config by a name such as `image` or `schedules/cosine`."""
    if (path := expand(name)).exists() and not path.is_dir():
        return path
    folder = next(folder for folder in BUNDLED if folder.is_dir())
    bundled = {file.relative_to(folder).with_suffix("").as_posix(): file for file in folder.rglob("*.yaml")}
    short = name.removeprefix("configs/").removesuffix(".yaml")
    require(short in bundled, f"There is no config {name}.{suggest(short, bundled)}")
    return bundled[short]


def layers(request: Request) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each layer with its source. Typed keys come last, wherever they stood, so that no file undoes them."""
    for path in map(find_config, request.config):
        layer = read_yaml(path)
        require(isinstance(layer, dict | None), f"{path} must hold keys, such as model: and data:.")
        yield f"{path}: ", {key: value for key, value in (layer or {}).items() if value or key != "trainer"}
    for key, value in request.keys:
        yield "", {key: Typed(value)}


def read_config(request: Request, stored: Config | None = None) -> Config:
    """Everything that the request says, laid over what a checkpoint has `stored`."""
    quiet_libraries()
    if os.getcwd() not in sys.path:  # so that a config can name the user's own modules
        sys.path.append(os.getcwd())
    config = {name: describe(cls) for name, cls in SECTIONS.items()} | (stored or {})
    config["trainer"]["init_args"] = dict(TRAINER_DEFAULTS)
    for source, layer in layers(request):
        try:
            config = merge_arguments(Keys, config, layer)
        except UserError as error:
            raise UserError(f"{source}{error}") from error
    for name in ("model", "data"):
        require(config.get(name), f"The config names no {name}. Start from one that does: --config image.")
    for name, cls in SECTIONS.items():
        if config[name] is True or (config[name] is None and name != "checkpoint"):
            config[name] = describe(cls)
    config = with_defaults({"class_path": f"{__name__}.Keys", "init_args": config})["init_args"]
    require_range("seed_everything", config["seed_everything"], 0, 2**32 - 1)
    if isinstance(config["seed_everything"], bool):  # a run always has a seed, or it could not be continued
        config["seed_everything"] = 0
    inputs = [*map(find_config, request.config), request.input, *flatten(config["data"]).values()]
    for output in (request.output, request.predictions):
        require_apart(
            output, *(path for path in inputs if isinstance(path, str | Path) and os.path.isfile(path))
        )
    require_apart(request.output, request.predictions)
    return config | {name: config[name]["init_args"] for name in SECTIONS if is_node(config[name])}


def build(value: Any) -> Any:
    """Construct a part of the user's own config, which is trusted."""
    return construct(value, trust=list(class_paths(value)))


def flatten(value: Any, prefix: str = "") -> dict[str, Any]:
    """Values by the keys that would be typed for them, such as `model.optimizer.lr`."""
    if not isinstance(value, dict):
        return {prefix: value}
    flat = {prefix: value["class_path"]} if is_node(value) else {}
    for name, item in (value["init_args"] if is_node(value) else value).items():
        flat |= flatten(item, f"{prefix}.{name}" if prefix else name)
    return flat

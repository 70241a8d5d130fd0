"""From config files and typed keys to one complete config, as plain data."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from project.callbacks.checkpoints import Checkpoints
from project.callbacks.runtime import Runtime
from project.callbacks.schedule import Schedule
from project.core import PROGRAM, Program
from project.core.construct import class_paths, construct, describe, is_node, is_plain
from project.core.errors import UserError, require, require_range, suggest
from project.core.files import expand
from project.core.output import quiet_libraries
from project.core.roles import with_absolute_paths
from project.core.trust import ANYTHING
from project.engine.lightning_cli import hydra_advice, own_keys
from project.engine.merge import Typed, class_of, merge_arguments, with_defaults
from project.engine.watchers import fill_in_modes
from project.engine.yaml_text import read_yaml

Config = dict[str, Any]
Layer = tuple[str, dict[str, Any]]  # where it is from, and its keys
Overrides = Mapping[str, object] | Iterable[tuple[str, object]]
SECTIONS: dict[str, type] = {"checkpoint": Checkpoints, "runtime": Runtime, "trainer": pl.Trainer}
TRAINER_DEFAULTS = {"devices": 1, "num_sanity_val_steps": 0, "enable_model_summary": False}


@dataclass
class Keys:
    """The top level of a config.

    Args:
        run_dir: The run's folder. Naming an existing one continues that run.
        init_from: A checkpoint whose weights start a new run.
        seed_everything: The seed from which all of the run's random choices follow.
        model: Any LightningModule.
        data: Any LightningDataModule. Unset, the model's own loaders are used.
        schedule: How the learning rate changes. Unset, it stays the optimizer's own.
        pictures: What is drawn: `true` for the task's own pictures, `false` for none, or a callback.
        curves: Draw `curves.png` when the run ends, even if no periodic checkpoint has drawn it.
        checkpoint: When checkpoints are written; `false` for never.
        optimizer: As in LightningCLI, it takes the place of a plain module's `configure_optimizers`.
        lr_scheduler: A scheduler of torch's for that optimizer. It steps once an epoch.
        ckpt_path: The checkpoint to use, or to continue from while the run's folder has none.
        weights_only: `false` trusts all Python objects that the checkpoint holds.
    """

    run_dir: str | None = None
    init_from: str | None = None
    seed_everything: int | bool = 0
    model: pl.LightningModule | None = None
    data: pl.LightningDataModule | None = None
    schedule: Schedule | None = None
    pictures: pl.Callback | bool | None = True
    curves: bool = True
    checkpoint: Checkpoints | bool | None = None
    runtime: Runtime | None = None
    trainer: pl.Trainer | None = None
    optimizer: Optimizer | None = None
    lr_scheduler: LRScheduler | None = None
    ckpt_path: str | None = None
    weights_only: bool | None = None


def bundled_configs() -> dict[str, Path]:
    """By their names. The program's own come before the library's."""
    found = {}
    for folder in (Program().configs, PROGRAM.configs):
        for file in folder.rglob("*.yaml"):
            found[file.relative_to(folder).with_suffix("").as_posix()] = file
    return found


def find_config(name: str | Path) -> Path:
    """A file, or a bundled config by a name such as `image` or `schedules/cosine`."""
    if (path := expand(name)).exists() and not path.is_dir():
        return path
    bundled = bundled_configs()
    short = str(name).removeprefix("configs/").removesuffix(".yaml")
    require(short in bundled, f"There is no config {name}.{suggest(short, bundled)}")
    return bundled[short]


def read_layers(files: Sequence[str | Path], overrides: Overrides = ()) -> list[Layer]:
    """Overrides come last, wherever they were typed, so that no file undoes them."""
    layers = []
    for path in map(find_config, files):
        layer = read_yaml(path)
        require(isinstance(layer, dict | None), f"{path} must hold keys, such as model: and data:.")
        layers.append((f"{path}: ", own_keys(layer or {})))
    for key, value in overrides.items() if isinstance(overrides, Mapping) else overrides:
        plain = value if isinstance(value, Typed) else describe(value)
        require(
            isinstance(value, Typed) or is_plain(plain),
            f"{key}: a config cannot hold this object. Give its class and its arguments as keys, or pass "
            "it to fit as model=, data= or callbacks=.",
        )
        layers.append(("", {key: plain}))
    return layers


def read_config(layers: Sequence[Layer], stored: Config | None = None) -> Config:
    """All layers, merged over what a checkpoint has `stored`."""
    quiet_libraries()
    if os.getcwd() not in sys.path:  # so that a config can name the user's own modules
        sys.path.append(os.getcwd())
    config = {name: describe(cls) for name, cls in SECTIONS.items()} | (stored or {})
    config["trainer"]["init_args"] = dict(TRAINER_DEFAULTS)
    # A class that only one layer names comes first, so that an overlay can set its keys.
    for name in ("model", "data"):
        naming = [layer for layer in layers if is_node(v := layer[1].get(name)) or isinstance(v, str)]
        if len(naming) == 1 and naming[0][1].keys() == {name} and not config.get(name):
            layers = [*naming, *(layer for layer in layers if layer is not naming[0])]
    for source, layer in layers:
        try:
            config = merge_arguments(Keys, config, layer)
        except UserError as error:
            raise UserError(f"{source}{hydra_advice(layer) or error}") from error
    for name, cls in SECTIONS.items():
        if config[name] is True or (config[name] is None and name != "checkpoint"):
            config[name] = describe(cls)
    fill_in_modes(config["trainer"]["init_args"].get("callbacks"))
    config = with_defaults({"class_path": f"{__name__}.Keys", "init_args": config})["init_args"]
    require_range("seed_everything", config["seed_everything"], 0, 2**32 - 1)
    if isinstance(config["seed_everything"], bool):  # a run always has a seed, or it could not be continued
        config["seed_everything"] = 0
    config["init_from"] = config["init_from"] and os.path.abspath(expand(config["init_from"]))
    for node in filter(None, (config["model"], config["data"])):
        node["init_args"] = with_absolute_paths(class_of(node), node["init_args"])
    return config | {name: config[name]["init_args"] for name in SECTIONS if is_node(config[name])}


def require_model(config: Config) -> None:
    require(
        config["model"], "The config names no model. Name yours with --model MODULE.CLASS, or add --config."
    )


def build(value: Any) -> Any:
    """Construct a part of the user's own config, which is trusted."""
    try:
        return construct(value, trust=list(class_paths(value)))
    except ModuleNotFoundError as error:  # a constructor imports what only it needs
        name = next(class_paths(value))
        raise UserError(f"{name} needs a package that is not installed. {error}") from error


def last_value(layers: Sequence[Layer], key: str) -> Any:
    """A top-level key that is needed before the config can be read."""
    found = [{key: layer[key]} for _, layer in layers if key in layer]
    return merge_arguments(Keys, {}, found[-1])[key] if found else None


def trust_of(layers: Sequence[Layer], trust: Sequence[str]) -> list[str]:
    modules = [trust] if isinstance(trust, str) else list(trust)
    return [*modules, ANYTHING] if last_value(layers, "weights_only") is False else modules


def flatten(value: Any, prefix: str = "") -> dict[str, Any]:
    """Values by the keys that would be typed for them, such as `model.optimizer.lr`."""
    if not isinstance(value, dict):
        return {prefix: value}
    flat = {prefix: value["class_path"]} if is_node(value) else {}
    for name, item in (value.get("init_args") or {} if is_node(value) else value).items():
        flat |= flatten(item, f"{prefix}.{name}" if prefix else name)
    return flat

"""The model and the data of a finished run, to score or to use."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.utilities.parsing import AttributeDict

from project.core.checkpoint import data_state, find_checkpoint, read_checkpoint, trusting
from project.core.construct import Given, Node, class_paths, construct, describe, is_node, is_plain
from project.core.errors import UserError, require, some
from project.core.exports import public_path
from project.core.files import expand
from project.core.protocols import Checkpoint, SelfBuilding, indexed, is_indexed
from project.core.roles import arguments_with
from project.core.trust import import_class, import_maker, require_trust
from project.core.unopened import HYPERPARAMETERS, Unopened, holds_unopened
from project.engine.assemble import make_trainer
from project.engine.config import Config, Layer, flatten, read_config, require_model, trust_of
from project.engine.parts import Data, build_parts
from project.engine.resume import warn_of_other_arguments

log = logging.getLogger(__name__)
WHOLE = {"model": "hparams_name", "data": "datamodule_hparams_name"}
SPLIT_KEYS = ("val_fraction", "num_folds", "fold", "split_seed")


@dataclass
class Loaded:
    config: Config
    model: pl.LightningModule
    data: Data
    # A plain module gets its weights from Lightning, since it may make its layers in `setup`.
    weights: Path | None = None
    trust: Sequence[str] = ()

    def run(self, method: str, callbacks: list[pl.Callback], limits: dict[str, None], **options: bool) -> Any:
        """Call the trainer's `validate`, `test` or `predict`."""
        self.trainer = make_trainer(self.config, self.model, callbacks, training=False, **limits)
        with trusting(self.trust):
            call = getattr(self.trainer, method)
            return call(self.model, datamodule=self.data, ckpt_path=self.weights, **options)


def stored_parts(checkpoint: Checkpoint, trust: Sequence[str]) -> Config:
    """The `model` and `data` that a checkpoint names, without the arguments that belong to training."""
    nodes = {name: checkpoint[name] for name in ("model", "data") if is_node(checkpoint.get(name))}
    require_trust([str(node["class_path"]) for node in nodes.values()], trust)
    parts = {}
    for name, node in nodes.items():
        require(isinstance(node.get("init_args"), dict), f"The checkpoint's {name} has no arguments.")
        unneeded = arguments_with("training", import_class(node["class_path"], trust))
        arguments = {key: value for key, value in node["init_args"].items() if key not in unneeded}
        parts[name] = {"class_path": node["class_path"], "init_args": arguments}
    require_trust(list(class_paths(parts)), trust)
    return parts


def load(layers: Sequence[Layer], ckpt_path: str | Path | None, trust: Sequence[str] = ()) -> Loaded:
    """The layers beat what the checkpoint holds."""
    if not ckpt_path:
        return _load_pretrained(layers)
    trust = trust_of(layers, trust)
    with trusting(trust):
        checkpoint = read_checkpoint(ckpt_path)
    # A class that the user's own configs and keys name is trusted too.
    named = [str(value) for _, layer in layers for value in [*class_paths(layer), *flatten(layer).values()]]
    needed = class_paths([checkpoint.get("model"), checkpoint.get("data")])
    classes = [*trust, *(path for path in needed if _is_among(path, named))]
    stored = stored_parts(checkpoint, classes)
    seed = checkpoint.get("config", {}).get("seed_everything", 0)
    require(isinstance(seed, int), "The checkpoint's seed is no whole number.")  # a layer may name code
    config = read_config([("", {"seed_everything": seed}), *layers], stored)
    require_model(config)
    classes += set(class_paths(config)) - set(class_paths(stored))

    pl.seed_everything(config["seed_everything"], verbose=False)
    now, then = ((parts.get("data") or {}).get("init_args", {}) for parts in (config, stored))
    same_root = _same_path(now.get("root"), then.get("root"))
    if not same_root and now.get("val_root") == then.get("val_root"):
        now.pop("val_root", None)
    model: pl.LightningModule = construct(_with_objects(config, "model", checkpoint), classes)
    data: Data = construct(_with_objects(config, "data", checkpoint), classes)
    warn_of_other_arguments(checkpoint, model)
    if is_indexed(data):
        if same_root and _same_path(now.get("val_root"), then.get("val_root")):
            data.load_state_dict(data_state(checkpoint) | {"skipped": []})
            if idle := [f"data.{key}" for key in SPLIT_KEYS if key in then and now.get(key) != then[key]]:
                log.warning(f"{some(idle)} cannot change which samples the run has held out, and is ignored.")
        else:
            data.catalogue.score_everything(data_state(checkpoint))
    if not isinstance(model, SelfBuilding):
        return Loaded(config, model, data, find_checkpoint(ckpt_path), trust)
    model.restore(checkpoint, data)
    return Loaded(config, model, data)


def _is_among(path: str, named: list[str]) -> bool:
    """A checkpoint holds the shortest path to a class, and a config may hold another."""
    alike = [own for own in named if own.endswith(f".{path.rpartition('.')[2]}")]
    with suppress(UserError):
        return path in named or any(public_path(import_maker(own, [own])) == path for own in alike)
    return False


def _with_objects(config: Config, part: str, checkpoint: Checkpoint) -> Node | None:
    """The part's node, with the saved hyperparameters themselves in place of their descriptions."""
    node, saved = config[part], checkpoint.get(HYPERPARAMETERS[part])
    if not (node and isinstance(saved, dict)):
        return node
    arguments = dict(node["init_args"])
    if (whole := checkpoint.get(WHOLE[part])) in arguments:  # as after `save_hyperparameters(args)`
        saved = {whole: AttributeDict(saved)}
    for name in arguments.keys() & saved.keys():
        described, value = arguments[name], saved[name]
        is_lost = not is_plain(described) or (isinstance(value, Unopened) and isinstance(described, list))
        if is_lost and holds_unopened(value):
            raise checkpoint["unopened"]
        is_more_exact = (
            not isinstance(value, str) and not holds_unopened(value) and describe(value) == described
        )
        if is_lost or is_more_exact:
            arguments[name] = Given(value)
    return node | {"init_args": arguments}


def _load_pretrained(layers: Sequence[Layer]) -> Loaded:
    advice = "This needs trained weights: name a checkpoint or a run folder with --ckpt_path."
    config = read_config(layers)
    require(config["model"], advice)
    model, data = build_parts(config)
    require(
        isinstance(model, SelfBuilding) and model.use_pretrained(data),
        f"{advice} Without one, only a pretrained model with keep_head can be used.",
    )
    indexed(data).catalogue.score_everything({})
    return Loaded(config, model, data)


def _same_path(one: object, other: object) -> bool:
    if isinstance(one, str) and isinstance(other, str):
        return os.path.realpath(expand(one)) == os.path.realpath(other)
    return one == other

"""The keys that LightningCLI's configs have beside ours, and the way from a Hydra config to one of ours."""

import logging
from collections.abc import Iterable
from functools import partial
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from project.core.errors import require
from project.core.protocols import Scored
from project.engine.yaml_text import to_yaml

log = logging.getLogger(__name__)
COMMANDS = {"fit", "validate", "test", "predict"}
PRINTING = ("verbose", "return_predictions")  # keys of its `validate` and `predict` that mean nothing here


def own_keys(file: dict[str, Any]) -> dict[str, Any]:
    """A file's keys. They may stand under the name of a command; `fit` then serves all."""
    if (
        file
        and file.keys() <= COMMANDS
        and isinstance(inner := file.get("fit", next(iter(file.values()))), dict)
    ):
        file = inner
    return {key: value for key, value in file.items() if key not in PRINTING and (value or key != "trainer")}


def use_optimizer(
    model: pl.LightningModule, optimizer: partial[Optimizer] | None, scheduler: partial[LRScheduler] | None
) -> None:
    """As in LightningCLI, the config's optimizer takes the place of the model's `configure_optimizers`."""
    require(
        not (isinstance(model, Scored) and (optimizer or scheduler)),
        f"{type(model).__name__} takes its optimizer as model.optimizer, and its rates from schedule.",
    )
    if optimizer:
        model.configure_optimizers = partial(_configure, model, optimizer, scheduler)  # type: ignore[method-assign]
    elif scheduler:
        log.warning("lr_scheduler is not used without optimizer. Set that too, or use schedule.")


def _configure(
    model: pl.LightningModule, optimizer: partial[Optimizer], scheduler: partial[LRScheduler] | None
) -> OptimizerLRScheduler:
    made = optimizer(model.parameters())
    if scheduler is None:
        return made
    rates = scheduler(made)
    return {
        "optimizer": made,
        "lr_scheduler": {"scheduler": rates, "monitor": getattr(rates, "monitor", None)},
    }


def hydra_advice(layer: dict[str, Any]) -> str | None:
    """For keys that name their classes as Hydra does: the same lines in our form."""
    if "_target_" not in _all_keys(layer):
        return None
    ours = _from_hydra(layer)
    if "_target_" in layer:  # one part's own file, such as model/mnist.yaml
        name = str(layer["_target_"]).lower()
        ours = {
            next((part for part in ("trainer", "data") if part in name.rpartition(".")[2]), "model"): ours
        }
    text = to_yaml(ours).rstrip()
    values = " Write out each ${...}, since values are not interpolated." if "${" in text else ""
    return f"_target_ is Hydra's word for class_path.{values} Here, these lines are:\n\n{text}"


def _all_keys(value: object) -> Iterable[str]:
    if isinstance(value, dict):
        yield from value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _all_keys(item)


def _from_hydra(value: object) -> object:
    if isinstance(value, list):
        return list(map(_from_hydra, value))
    if not isinstance(value, dict):
        return value
    arguments = {key: _from_hydra(item) for key, item in value.items() if not key[0] == key[-1] == "_"}
    return {"class_path": value["_target_"], "init_args": arguments} if "_target_" in value else arguments

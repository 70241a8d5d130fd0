"""Which classes a checkpoint may name. None is imported before its name has been checked."""

import importlib
import inspect
from collections.abc import Iterable, Sequence

import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import Logger

from project.core import PACKAGE
from project.core.errors import UserError, require, suggest

SAFE_LAYERS = [
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AvgPool2d",
    "BatchNorm1d",
    "BatchNorm2d",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "Dropout",
    "Flatten",
    "GELU",
    "GroupNorm",
    "Identity",
    "LayerNorm",
    "Linear",
    "MaxPool2d",
    "ReLU",
    "Sequential",
    "SiLU",
]
# The triplet loss with a distance takes code.
SAFE_LOSSES = [name for name in torch.nn.modules.loss.__all__ if "WithDistance" not in name]
SAFE_OPTIMIZERS = [
    "ASGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "LBFGS",
    "Muon",
    "NAdam",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SGD",
    "SparseAdam",
]
SAFE_CLASSES = {
    path
    for module, names in ((torch.nn, SAFE_LAYERS + SAFE_LOSSES), (torch.optim, SAFE_OPTIMIZERS))
    for name in names
    if hasattr(module, name)
    for path in (f"{module.__name__}.{name}", f"{getattr(module, name).__module__}.{name}")
}
# These have no business in a model or a data module, and some write files.
UNSAFE_PARTS = [f"{PACKAGE}.{part}" for part in ("cli", "tools", "engine", "callbacks", "core")]
UNSAFE_BASES = (pl.Callback, pl.Trainer, Logger)
ONE_LIGHTNING = (
    "This project uses the same code under the name pytorch_lightning, and the two cannot be mixed. Write "
    "`import pytorch_lightning as L` for `import lightning as L`, and pytorch_lightning wherever "
    "lightning.pytorch stands."
)


def within(path: str, modules: Iterable[str]) -> bool:
    return any(f"{path}.".startswith(f"{module}.") for module in modules)


def foreign_modules(paths: Iterable[str], trust: Sequence[str] = ()) -> list[str]:
    """The modules that must be trusted before these classes are imported."""
    foreign = [
        path
        for path in paths
        if not (path in SAFE_CLASSES or within(path, trust))
        and (not within(path, [PACKAGE]) or within(path, UNSAFE_PARTS))
    ]
    return sorted({path.rpartition(".")[0] or path for path in foreign})


def trust_options(modules: Iterable[str]) -> str:
    return " ".join(f"--trust {module}" for module in modules)


def require_trust(paths: Sequence[str], trust: Sequence[str]) -> None:
    """Refuse the paths of foreign classes, before any of them is imported."""
    if modules := foreign_modules(paths, trust):
        raise UserError(
            f"The checkpoint needs code from {', '.join(modules)}. If you trust that code, add "
            f"{trust_options(modules)} (in Python: trust={modules})."
        )
    for path in paths:  # a name in this package may still stand for a foreign class
        import_class(path, trust)


def import_class(path: str, trust: Sequence[str]) -> type:
    module, _, name = path.rpartition(".")
    try:
        found = importlib.import_module(module)
        if not hasattr(found, name):
            raise UserError(f"{module} has no class {name}.{suggest(name, dir(found))}")
    except (ImportError, TypeError, ValueError) as error:
        advice = f" {ONE_LIGHTNING}" if getattr(error, "name", None) == "lightning" else ""
        raise UserError(f"Cannot import {path}: {error}.{advice}") from error
    cls = getattr(found, name)
    require(inspect.isclass(cls), f"{path} is not a class.")
    require_our_lightning(cls)
    if not (path in SAFE_CLASSES or within(path, trust)):
        # One of our modules also offers every name that it has imported.
        home = cls.__module__
        require(
            within(home, [PACKAGE]) and not within(home, UNSAFE_PARTS) and not issubclass(cls, UNSAFE_BASES),
            f"{path} is a class of {home}. If you trust that code, add --trust {module}.",
        )
    return cls


def require_our_lightning(cls: type) -> None:
    if any(base.__module__.startswith("lightning.") for base in cls.__mro__):
        raise UserError(f"{cls.__name__} comes from `lightning.pytorch`. {ONE_LIGHTNING}")

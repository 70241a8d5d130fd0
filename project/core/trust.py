"""Which classes a checkpoint may name. None is imported before its name has been checked."""

import importlib
import inspect
import shlex
from collections.abc import Iterable, Sequence

import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import Logger

from project.core import PACKAGE, PROGRAM
from project.core.errors import UserError, require, suggest
from project.core.one_lightning import our_name, require_our_lightning
from project.core.signatures import Maker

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
UNSAFE_PARTS = [f"{PACKAGE}.{part}" for part in ("cli", "tools", "engine", "callbacks", "core", "fork")]
UNSAFE_BASES = (pl.Callback, pl.Trainer, Logger)
ANYTHING = "*"


def within(path: str, modules: Iterable[str]) -> bool:
    return any(
        module == ANYTHING or f"{our_name(path)}.".startswith(f"{our_name(module)}.") for module in modules
    )


def _is_own(path: str) -> bool:
    return within(path, [PACKAGE, PROGRAM.package]) and not within(path, UNSAFE_PARTS)


def foreign_modules(paths: Iterable[str], trust: Sequence[str] = ()) -> list[str]:
    """The modules that must be trusted before these classes are imported."""
    foreign = [path for path in paths if not (path in SAFE_CLASSES or within(path, trust) or _is_own(path))]
    return sorted({path.rpartition(".")[0] or path for path in foreign})


def trust_options(modules: Iterable[str]) -> str:
    return " ".join(f"--trust {shlex.quote(module)}" for module in modules)


def require_trust(paths: Sequence[str], trust: Sequence[str]) -> None:
    """Refuse the paths of foreign classes, before any of them is imported."""
    if modules := foreign_modules(paths, trust):
        raise UserError(
            f"The checkpoint needs code from {', '.join(modules)}. If you trust that code, add "
            f"{trust_options(modules)} (in Python: trust={modules})."
        )
    for path in paths:  # a name in this package may still stand for a foreign class
        import_maker(path, trust)


def import_class(path: str, trust: Sequence[str]) -> type:
    found = import_maker(path, trust)
    if not inspect.isclass(found):
        raise UserError(f"{path} is not a class.")
    return found


def import_maker(path: str, trust: Sequence[str]) -> Maker:
    """A class; or a function, which even in this package must be trusted."""
    module, _, name = path.rpartition(".")
    try:
        home = importlib.import_module(module)
    except (ImportError, TypeError, ValueError) as error:
        raise UserError(f"Cannot import {path}: {error}.") from error
    require(hasattr(home, name), f"{module} has no class {name}.{suggest(name, dir(home))}")
    found, is_trusted = getattr(home, name), path in SAFE_CLASSES or within(path, trust)
    if not inspect.isclass(found):
        require(inspect.isroutine(found), f"{path} is not a class.")
        require(is_trusted, f"{path} is not a class. If you trust that function, add --trust {module}.")
        return found
    require_our_lightning(found)
    if not is_trusted:
        # One of our modules also offers every name that it has imported.
        require(
            _is_own(found.__module__) and not issubclass(found, UNSAFE_BASES),
            f"{path} is a class of {found.__module__}. If you trust that code, add --trust {module}.",
        )
    return found

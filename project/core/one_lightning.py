"""Lightning is published twice: as `pytorch_lightning`, and as `lightning.pytorch`.

The code is the same, but the classes are not, so neither accepts the other's. Here one copy answers to both
names: the one that is loaded already, or else `pytorch_lightning`. This file imports neither.
"""

import importlib
import importlib.util
import re
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from project.core import PACKAGE
from project.core.errors import require

OTHER_NAMES = {"pytorch_lightning": "lightning.pytorch", "lightning_fabric": "lightning.fabric"}
OUR_NAMES = {other: ours for ours, other in OTHER_NAMES.items()}
ADMITTED = ((2, 6, 6), (2, 7))  # as in pyproject.toml


def share_lightning() -> None:
    theirs = sys.modules.get("lightning.pytorch")
    if theirs is None:
        sys.meta_path.insert(0, _Aliases(OUR_NAMES))
    elif "pytorch_lightning" not in sys.modules:
        version = tuple(map(int, re.findall(r"\d+", theirs.__version__)[:3]))
        if ADMITTED[0] <= version < ADMITTED[1]:
            sys.meta_path.insert(0, _Aliases(OTHER_NAMES))


def our_name(path: str) -> str:
    """A module's or a class's dotted name, as it is under `pytorch_lightning`."""
    return _renamed(path, OUR_NAMES) or path


def require_our_lightning(cls: type) -> None:
    """Refuse a class from a second copy, which `share_lightning` came too late to prevent."""
    ours, theirs = (sys.modules.get(name) for name in ("pytorch_lightning", "lightning.pytorch"))
    require(
        ours is theirs or not any(base.__module__.startswith("lightning.") for base in cls.__mro__),
        f"{cls.__name__} comes from a second copy of Lightning, which was imported as `lightning`. Put "
        f"`import {PACKAGE}` before your other imports, and restart Python or the notebook's kernel.",
    )


def _renamed(name: str, names: dict[str, str]) -> str | None:
    return next(
        (new + name[len(old) :] for old, new in names.items() if f"{name}.".startswith(f"{old}.")), None
    )


class _Aliases:
    """An import finder and loader that answers a module's name with the module of another name."""

    def __init__(self, names: dict[str, str]) -> None:
        self.names = names

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name == "lightning":
            is_installed = getattr(PathFinder.find_spec(name), "origin", None)  # a bare folder has none
            return None if is_installed else ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        real = _renamed(name, self.names)
        if real and (real in sys.modules or importlib.util.find_spec(real)):
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes an empty one."""

    def exec_module(self, module: ModuleType) -> None:
        if real := _renamed(module.__name__, self.names):
            sys.modules[module.__name__] = importlib.import_module(real)
            return
        pytorch, fabric = map(importlib.import_module, OUR_NAMES)  # `lightning` is little more than these two
        vars(module).update({name: getattr(pytorch, name) for name in [*pytorch.__all__, "__version__"]})
        vars(module)["Fabric"] = fabric.Fabric

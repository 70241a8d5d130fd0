"""A package's public names. Editors read them as imports; at run time each is imported on first use."""

import ast
import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from project.core import PACKAGE, PACKAGE_FOLDER
from project.core.one_lightning import our_name

EXPORTERS = [f"{PACKAGE}.{part}" for part in ("models", "data", "callbacks", "nets", "optim")]


@cache
def export_table(package: str) -> dict[str, str]:
    """The module of each name that a package imports under `if TYPE_CHECKING`, unless its file is gone."""
    source = (_place(package) / "__init__.py").read_text("utf-8")
    imports = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom)]
    places = {node: _place(str(node.module)) for node in imports}
    present = [node for node, place in places.items() if place.is_dir() or place.with_suffix(".py").exists()]
    return {name.asname: str(node.module) for node in present for name in node.names if name.asname}


def _place(module: str) -> Path:
    return PACKAGE_FOLDER.joinpath(*module.split(".")[1:])


@contextmanager
def optional() -> Iterator[None]:
    """Leave the block if it imports a file of this package that its owner has deleted."""
    try:
        yield
    except ModuleNotFoundError as error:
        if not (error.name or "").startswith(f"{PACKAGE}."):
            raise


def export_lazily(package: str) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`. A run then pays only for the libraries that it uses."""

    def find(name: str) -> object:
        if name not in export_table(package):
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(export_table(package)[name]), name)

    return find, lambda: sorted(export_table(package))


def public_path(cls: Callable[..., object]) -> str:
    """The name under which configs and checkpoints hold a class. It stays valid when files move."""
    for package in EXPORTERS:
        if export_table(package).get(cls.__name__) == cls.__module__:
            return f"{package}.{cls.__name__}"
    parts = cls.__module__.split(".")
    parents = (".".join(parts[:length]) for length in range(1, len(parts)))
    homes = (name for name in parents if getattr(importlib.import_module(name), cls.__name__, None) is cls)
    return our_name(f"{next(homes, cls.__module__)}.{cls.__name__}")

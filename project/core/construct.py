"""Between objects and the plain `{class_path, init_args}` form that configs and checkpoints hold.

A checkpoint may be a stranger's, so a string is never taken for code.
"""

import inspect
import os
from collections.abc import Iterator, Sequence
from enum import EnumType
from functools import partial
from pathlib import Path
from types import UnionType
from typing import Any, Self, Union, get_args, get_origin

import pytorch_lightning as pl

from project.core.errors import UserError, require
from project.core.exports import public_path
from project.core.roles import with_absolute_paths
from project.core.trust import import_class, require_trust

Node = dict[str, Any]  # `class_path` and `init_args`


class Recorded:
    """Remembers its constructor's arguments, so that a checkpoint can build it again."""

    _arguments: dict[str, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        names = list(inspect.signature(cls.__init__).parameters)[1:]
        given = describe({**dict(zip(names, args, strict=False)), **kwargs})
        self.__dict__["_arguments"] = with_absolute_paths(cls, given)
        return self


def describe(value: Any) -> Any:
    """The plain form of a value. An object whose arguments are unknown is marked `unsaved`."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, dict):
        return {key: describe(item) for key, item in value.items()}
    if inspect.isclass(value):
        return _node(value, {})
    if isinstance(value, partial) and inspect.isclass(value.func) and not value.args:
        return _node(value.func, describe(value.keywords))
    if hasattr(value, "_arguments"):
        return _node(type(value), value._arguments)
    if isinstance(value, pl.LightningModule | pl.LightningDataModule):  # it knows what it has saved
        parameters = inspect.signature(type(value)).parameters.values()
        names = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        names += list(value.hparams) if any(p.kind == p.VAR_KEYWORD for p in parameters) else []
        return _node(type(value), {name: describe(value.hparams.get(name, object())) for name in names})
    if hasattr(value, "tolist"):
        return value.tolist()
    return {"unsaved": type(value).__name__}


def _node(cls: type, arguments: dict[str, Any]) -> dict[str, Any]:
    return {"class_path": public_path(cls), "init_args": dict(arguments)}


def is_node(value: Any) -> bool:
    return isinstance(value, dict) and "class_path" in value


def is_plain(described: object) -> bool:
    """Whether `describe` could say all of a value."""
    return "'unsaved'" not in repr(described)


def class_paths(value: Any) -> Iterator[str]:
    """Every class that a plain value names."""
    if is_node(value):
        yield str(value["class_path"])
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from class_paths(item)


def construct(value: Any, trust: Sequence[str] = ()) -> Any:
    """Build what a plain value describes, from this package, a few torch classes and the `trust` modules.

    A class that lacks required arguments, as an optimizer lacks its parameters, becomes a `partial`.
    """
    trust = [trust] if isinstance(trust, str) else trust
    require_trust(list(class_paths(value)), trust)
    return _construct(value, trust)


def _construct(value: Any, trust: Sequence[str]) -> Any:
    if isinstance(value, list | tuple):
        return [_construct(item, trust) for item in value]
    if not isinstance(value, dict):
        return value
    if not is_node(value):
        return {key: _construct(item, trust) for key, item in value.items()}

    cls = import_class(value["class_path"], trust)
    signature = inspect.signature(cls.__init__)  # type: ignore[misc]
    declared = [inspect.signature(base.__init__).parameters for base in cls.__mro__]  # type: ignore[misc]
    plain = {**(value.get("init_args") or {}), **(value.get("dict_kwargs") or {})}
    arguments: dict[str, object] = {}
    for name, item in plain.items():
        parameter = next((own[name] for own in declared if name in own), None)
        if isinstance(item, dict) and "unsaved" in item:
            raise UserError(
                f"{cls.__name__} was given its {name} in Python, and the run could not record it. Give it "
                f"again: as a key, such as --model.{name} VALUE, or as {name}=... to load_from_checkpoint."
            )
        if is_node(item) and parameter and type in _kinds(parameter):  # the class is asked for, not an object
            chosen = import_class(item["class_path"], trust)
            settings = _construct(item.get("init_args"), trust)
            arguments[name] = partial(chosen, **settings) if settings else chosen
        else:
            arguments[name] = _as_declared(_construct(item, trust), parameter)
    try:
        signature.bind(None, **arguments)
    except TypeError as error:
        require("missing" in str(error), f"{value['class_path']} {error}.")
        return partial(cls, **arguments)
    built = cls(**arguments)
    if not isinstance(built, Recorded) and hasattr(built, "__dict__"):
        built.__dict__["_arguments"] = describe(plain)
    return built


def _kinds(parameter: inspect.Parameter) -> list[object]:
    """The types that an annotation or a default shows, without their own arguments."""
    annotation = parameter.annotation
    options = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    default = [] if parameter.default is parameter.empty else [type(parameter.default)]
    return [get_origin(option) or option for option in options] + default


def _as_declared(value: object, parameter: inspect.Parameter | None) -> object:
    """Plain data has no tuples, paths or enums."""
    kinds = _kinds(parameter) if parameter else []
    if isinstance(value, list) and tuple in kinds:
        return tuple(value)
    if isinstance(value, str) and str not in kinds:
        for kind in kinds:
            if kind in (Path, type(Path())):
                return Path(value).expanduser()
            if isinstance(kind, EnumType) and value in kind.__members__:
                return kind[value]
    return value


def source_code(value: object) -> str:
    """The code of an object's class, for keys that must change when that code does."""
    try:
        return inspect.getsource(value if inspect.isfunction(value) else type(value))
    except (OSError, TypeError):
        return type(value).__qualname__

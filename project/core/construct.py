"""Between objects and the plain `{class_path, init_args}` form that configs and checkpoints hold.

A checkpoint may be a stranger's, so a string is never taken for code.
"""

import inspect
import os
from collections.abc import Iterator, Sequence
from enum import EnumType
from functools import partial
from pathlib import Path
from typing import Any, Self, get_args

from project.core.errors import UserError, require
from project.core.exports import public_path
from project.core.trust import import_class, require_trust


class Recorded:
    """Remembers its constructor's arguments, so that a checkpoint can build it again."""

    _arguments: dict[str, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        names = list(inspect.signature(cls.__init__).parameters)[1:]
        self.__dict__["_arguments"] = describe({**dict(zip(names, args, strict=False)), **kwargs})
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
    if hasattr(value, "tolist"):
        return value.tolist()
    return {"unsaved": type(value).__name__}


def _node(cls: type, arguments: dict[str, Any]) -> dict[str, Any]:
    return {"class_path": public_path(cls), "init_args": dict(arguments)}


def is_node(value: Any) -> bool:
    return isinstance(value, dict) and "class_path" in value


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
    plain = {**(value.get("init_args") or {}), **(value.get("dict_kwargs") or {})}
    arguments = {}
    for name, item in plain.items():
        parameter = signature.parameters.get(name)
        if isinstance(item, dict) and "unsaved" in item:
            raise UserError(
                f"The checkpoint's {name} was a Python object ({item['unsaved']}), which it cannot hold. "
                f"Pass {name}=... to load_from_checkpoint."
            )
        if isinstance(item, str) and parameter:
            arguments[name] = _from_text(item, parameter.annotation)
        else:
            arguments[name] = _construct(item, trust)
    try:
        signature.bind(None, **arguments)
    except TypeError as error:
        require("missing" in str(error), f"{value['class_path']} {error}.")
        return partial(cls, **arguments)
    built = cls(**arguments)
    if not isinstance(built, Recorded) and hasattr(built, "__dict__"):
        built.__dict__["_arguments"] = describe(plain)
    return built


def _from_text(text: str, annotation: Any) -> Any:
    options = get_args(annotation) or (annotation,)
    for option in options if str not in options else ():
        if option is Path:
            return Path(text).expanduser()
        if isinstance(option, EnumType) and text in option.__members__:
            return option[text]
    return text


def source_code(value: object) -> str:
    """The code of an object's class, for keys that must change when that code does."""
    try:
        return inspect.getsource(value if inspect.isfunction(value) else type(value))
    except (OSError, TypeError):
        return type(value).__qualname__

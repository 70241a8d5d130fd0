"""Between objects and the plain `{class_path, init_args}` form that configs and checkpoints hold.

A checkpoint may be a stranger's, so a string is never taken for code.
"""

import inspect
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from typing import Any, Self, get_origin

import pytorch_lightning as pl
import torch

from project.core.declared import as_declared
from project.core.errors import UserError, require
from project.core.exports import public_path
from project.core.roles import with_absolute_paths
from project.core.signatures import Maker, Parameter, is_callable, made_by, options, parameter_of, parameters
from project.core.trust import import_maker, require_trust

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


@dataclass
class Given:
    """Among plain values, an object that `construct` hands on as it is."""

    value: object


def describe(value: Any) -> Any:
    """The plain form of a value. An object whose arguments are unknown is marked `unsaved`."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, torch.dtype | torch.device):
        return str(value)
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, dict):
        return {key: describe(item) for key, item in value.items()}
    if _has_a_name(value):
        return _node(value, {})
    if isinstance(value, partial) and _has_a_name(value.func) and not value.args:
        return _node(value.func, describe(value.keywords))
    if hasattr(value, "_arguments"):
        return _node(type(value), value._arguments)
    if is_dataclass(value) and not isinstance(value, pl.LightningModule | pl.LightningDataModule):
        return _node(type(value), {f.name: describe(getattr(value, f.name)) for f in fields(value) if f.init})
    if isinstance(value, pl.LightningModule | pl.LightningDataModule):  # it knows what it has saved
        own = inspect.signature(type(value)).parameters.values()
        names = [p.name for p in own if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        names += list(value.hparams) if any(p.kind == p.VAR_KEYWORD for p in own) else []
        return _node(type(value), {name: describe(value.hparams.get(name, object())) for name in names})
    if hasattr(value, "tolist"):
        return value.tolist()
    return {"unsaved": type(value).__name__}


def _has_a_name(value: object) -> bool:
    """Whether it is a class, or a function that another process can import."""
    if not inspect.isroutine(value):
        return inspect.isclass(value)
    home = getattr(value, "__module__", None)
    return home != "__main__" and getattr(sys.modules.get(str(home)), value.__name__, None) is value


def _node(cls: Maker, arguments: dict[str, Any]) -> Node:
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


def _construct(value: Any, trust: Sequence[str], wanted: Parameter = Parameter()) -> Any:  # noqa: B008
    if isinstance(value, Given):
        return value.value
    if isinstance(value, list | tuple):
        return [_construct(item, trust) for item in value]
    if not isinstance(value, dict):
        return value
    if not is_node(value):
        return {key: _construct(item, trust) for key, item in value.items()}

    maker = import_maker(value["class_path"], trust)
    plain = {**(value.get("init_args") or {}), **(value.get("dict_kwargs") or {})}
    arguments = {name: _argument(maker, name, item, trust) for name, item in plain.items()}
    if _is_wanted_itself(maker, wanted):
        return partial(maker, **arguments) if arguments else maker
    known = parameters(maker)
    unknown = [name for name in arguments if name not in known and "**" not in known]
    require(not unknown, f"{value['class_path']} got an unexpected keyword argument {', '.join(unknown)}.")
    if any(
        p.default is inspect.Parameter.empty for name, p in known.items() if name not in (*arguments, "**")
    ):
        return partial(maker, **arguments)
    built = maker(**arguments)
    if (
        not (isinstance(built, Recorded) or is_dataclass(built))
        and type(built) is maker
        and hasattr(built, "__dict__")
    ):
        built.__dict__["_arguments"] = describe(plain)
    return built


def _argument(maker: Maker, name: str, plain: object, trust: Sequence[str]) -> object:
    parameter = parameter_of(maker, name)
    if isinstance(plain, dict) and "unsaved" in plain:
        raise UserError(
            f"{maker.__name__} was given its {name} in Python, and the run could not record it. Give it "
            f"again: as a key, such as --model.{name} VALUE, or as {name}=... to load_from_checkpoint."
        )
    if isinstance(plain, Given):
        return plain.value
    if not any(class_paths(plain)) and repr(plain) == repr(describe(parameter.default)):
        return parameter.default  # which may be more than plain data can say
    return as_declared(_construct(plain, trust, parameter), *parameter)


def _is_wanted_itself(maker: Maker, wanted: Parameter) -> bool:
    """Whether a parameter asks for the class or the function, and not for what that makes."""
    kinds = options(wanted.annotation)
    if not inspect.isclass(maker):
        return any(map(is_callable, kinds))
    if wanted.default is not inspect.Parameter.empty and inspect.isclass(wanted.default):
        return True
    return any(type in (kind, get_origin(kind)) or issubclass(maker, made_by(kind)) for kind in kinds)


def source_code(value: object) -> str:
    """The code of an object's class, for keys that must change when that code does."""
    try:
        return inspect.getsource(value if inspect.isfunction(value) else type(value))
    except (OSError, TypeError):
        return type(value).__qualname__


def settings_of(net: torch.nn.Module) -> list[tuple[str, object]]:
    """The numbers and words in its parts' attributes, which neither its weights nor its `repr` need show."""
    found = (item for part in net.modules() for item in vars(part).items())
    passing = ("training", "name_or_path")  # its mode, and where transformers has found it
    return [(k, v) for k, v in found if isinstance(v, float | int | str) and k[0] != "_" and k not in passing]

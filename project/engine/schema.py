"""Constructors are the config schema. This module reads them."""

import collections.abc
import copy
import importlib
import inspect
import math
import re
import typing
from collections.abc import Iterator
from enum import Enum
from functools import cache
from typing import Any, Literal, get_args, get_origin

import numpy as np
import torch
from jsonargparse import ArgumentError, ArgumentParser
from torch import Tensor

from project.core import PACKAGE, PROGRAM
from project.core.errors import UserError, suggest
from project.core.exports import EXPORTERS, public_path
from project.core.signatures import FACTORIES, Maker, is_callable, made_by, options
from project.core.trust import import_maker

# Where a class may be named without its module, as in `--schedule Cosine`.
HOMES = [
    *EXPORTERS,
    "torch.optim",
    "torch.optim.lr_scheduler",
    "pytorch_lightning.callbacks",
    "pytorch_lightning.loggers",
    "pytorch_lightning.strategies",
    "torch.nn",
]
AS_TEXT = (torch.dtype, torch.device)
CONTAINERS = (list, tuple, dict, collections.abc.Sequence, collections.abc.Mapping)
NOUNS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", type(None): "null"}


def accepted_classes(annotation: Any) -> tuple[type, ...]:
    """The classes whose objects a config may build for this annotation."""
    accepted: list[Any] = []
    for option in options(annotation):
        if type in (option, get_origin(option)):
            accepted.append(object)
        elif is_callable(option):  # an optimizer is given as a function from parameters to one
            accepted += [made for made in made_by(option) if made in FACTORIES] or [object]
        elif inspect.isclass(option) and option is not Any and not get_origin(option):
            is_plain = option.__module__.partition(".")[0] in PLAIN_MODULES or issubclass(
                option, (Enum, *AS_TEXT)
            )
            is_protocol = getattr(option, "_is_protocol", False)  # which no class need inherit
            accepted += [] if is_plain else [object if is_protocol else option]
    return tuple(accepted)


PLAIN_MODULES = ("builtins", "pathlib", "datetime", "os", "collections")


def item_annotation(annotation: Any) -> Any:
    """What a list holds, if the annotation takes a list."""
    lists = (list, collections.abc.Sequence, collections.abc.Iterable)
    return next((get_args(o)[0] for o in options(annotation) if get_origin(o) in lists and get_args(o)), Any)


def with_floats(value: Any, annotation: Any) -> Any:
    """A whole number becomes a float where only a float is asked for, in lists and dicts too."""
    kinds = options(annotation)
    if type(value) is int and float in kinds and int not in kinds:
        return float(value)
    inner = [item for kind in kinds if get_origin(kind) in CONTAINERS for item in get_args(kind)]
    held: Any = typing.Union[(None, *(item for item in inner if item is not ...))]
    if isinstance(value, list):
        return [with_floats(item, held) for item in value]
    if isinstance(value, dict):
        return {key: with_floats(item, held) for key, item in value.items()}
    return value


def find_maker(name: str, annotation: Any, key: str) -> Maker:
    """The class or the function that the user names. A class may be named by its last part."""
    accepted = accepted_classes(annotation)
    try:
        path = name if "." in name else _full_name(name, accepted)
        maker = import_maker(path, trust=[path])
    except UserError as error:
        raise UserError(f"{key}: {error}") from error
    if accepted and not (issubclass(maker, accepted) if inspect.isclass(maker) else "." in key):
        raise UserError(f"{key}: {path} is not a {' or a '.join(base.__name__ for base in accepted)}.")
    return maker


def _full_name(name: str, accepted: tuple[type, ...]) -> str:
    homes = {known: home for home in HOMES[::-1] for known in dir(importlib.import_module(home))}
    homes |= _own_classes()
    if name in homes:
        return f"{homes[name]}.{name}"
    # As in LightningCLI, any class of the right kind that has been imported.
    loaded = {
        cls for base in accepted if base is not object for cls in _subclasses(base) if cls.__name__ == name
    }
    if len(loaded := {cls for cls in loaded if not loaded & set(cls.__mro__[1:])}) == 1:
        return public_path(loaded.pop())
    near = suggest(name, (known for known in homes if known[0].isupper()))
    raise UserError(f"no class is named {name}.{near} Name one of your own with its module.")


def _own_classes() -> dict[str, str]:
    """The modules of a thin project's classes, which come before the library's of the same names."""
    homes: dict[str, str] = {}
    for file in PROGRAM.folder.rglob("*.py") if PROGRAM.package != PACKAGE else ():
        module = ".".join(file.relative_to(PROGRAM.folder.parent).with_suffix("").parts)
        homes |= dict.fromkeys(re.findall(r"(?m)^class (\w+)", file.read_text("utf-8")), module)
    return homes


def _subclasses(base: type[object]) -> Iterator[type]:
    for cls in base.__subclasses__():
        yield cls
        yield from _subclasses(cls)


def fits(value: Any, annotation: Any) -> bool:
    """Whether a plain value has the annotation's type as it stands."""
    if isinstance(value, list) and {Tensor, np.ndarray}.intersection(options(annotation)):
        return True
    if isinstance(value, str) and set(AS_TEXT).intersection(options(annotation)):
        return True
    try:
        parser = _parser_for(annotation)
    except (ValueError, TypeError):  # a type that cannot be checked
        return True
    try:
        parsed = parser.parse_object({"value": copy.deepcopy(value)})["value"]
    except (ArgumentError, TypeError):
        return False
    # jsonargparse reads text as YAML once more, and lets null pass for any type.
    if value is None:
        return any(option in (Any, type(None)) for option in options(annotation))
    return not (_reread(value, parsed) or (isinstance(parsed, float) and math.isnan(parsed)))


def _reread(value: Any, parsed: Any) -> bool:
    if isinstance(value, list) and isinstance(parsed, list | tuple):
        return any(map(_reread, value, parsed))
    if isinstance(value, dict) and isinstance(parsed, dict):
        return any(map(_reread, value.values(), parsed.values()))
    return isinstance(value, str) and isinstance(parsed, int | float | list | dict | None)


@cache
def _parser_for(annotation: Any) -> ArgumentParser:
    plain = [option for option in options(annotation) if not accepted_classes(option)]
    if Any in plain:
        raise TypeError
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--value", type=typing.Union[(*plain, Literal[None])])
    return parser


def in_words(annotation: Any) -> str:
    words: list[str] = []
    for option in options(annotation):
        if get_origin(option) is Literal:
            words += map(str, get_args(option))
        elif item_annotation(option) is not Any:
            words.append(f"a list (each {in_words(item_annotation(option))})")
        elif get_origin(option) is dict:
            words.append(f"a mapping (each value {in_words(get_args(option)[1])})")
        else:
            words.append(
                "a class"
                if accepted_classes(option)
                else NOUNS.get(option, f"a {getattr(option, '__name__', option)}")
            )
    return " or ".join(dict.fromkeys(words))

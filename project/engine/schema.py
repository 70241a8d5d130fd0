"""Constructors are the config schema. This module reads them."""

import collections.abc
import importlib
import inspect
import math
import types
import typing
from contextlib import suppress
from functools import cache
from typing import Any, Literal, NamedTuple, get_args, get_origin

from jsonargparse import ArgumentError, ArgumentParser

from project.core import PACKAGE
from project.core.errors import UserError, suggest
from project.core.exports import EXPORTERS
from project.core.trust import import_class

# Where a class may be named without its module, as in `--schedule Cosine`.
HOMES = [
    *EXPORTERS,
    "torch.optim",
    "pytorch_lightning.callbacks",
    "pytorch_lightning.loggers",
    "pytorch_lightning.strategies",
]
CONTAINERS = (list, tuple, dict, collections.abc.Sequence, collections.abc.Mapping)
NOUNS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", type(None): "null"}


class Parameter(NamedTuple):
    annotation: Any = Any
    default: Any = inspect.Parameter.empty


@cache
def parameters(cls: type) -> dict[str, Parameter]:
    """A constructor's parameters, with those that it passes on to one of our base classes.

    The key `**` stands for further ones whose names cannot be known.
    """
    found: dict[str, Parameter] = {}
    owners = [base for base in cls.__mro__[:-1] if "__init__" in vars(base)]
    for place, owner in enumerate(owners):
        constructor, hints = vars(owner)["__init__"], {}
        with suppress(NameError, TypeError):  # annotations that only a type checker can resolve
            hints = typing.get_type_hints(constructor)
        own = list(inspect.signature(constructor).parameters.values())[1:]
        for parameter in own:
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                found.setdefault(parameter.name, Parameter(hints.get(parameter.name, Any), parameter.default))
        if not own or own[-1].kind != inspect.Parameter.VAR_KEYWORD:
            break
        if not any(base.__module__.startswith(f"{PACKAGE}.") for base in owners[place + 1 :]):
            return found | {"**": Parameter()}
    return found


def options(annotation: Any) -> tuple[Any, ...]:
    return (
        get_args(annotation) if get_origin(annotation) in (typing.Union, types.UnionType) else (annotation,)
    )


def accepted_classes(annotation: Any) -> tuple[type, ...]:
    """The classes whose objects a config may build for this annotation."""
    accepted: list[Any] = []
    for option in options(annotation):
        if type in (option, get_origin(option)):
            accepted.append(object)
        elif collections.abc.Callable in (option, get_origin(option)):
            made = get_args(option)[-1:]  # an optimizer is given as a function from parameters to one
            accepted.append(made[0] if made and getattr(made[0], "__name__", "") == "Optimizer" else object)
        elif inspect.isclass(option) and option is not Any and not get_origin(option):
            accepted += [option] if option.__module__.partition(".")[0] not in PLAIN_MODULES else []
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


def find_class(name: str, annotation: Any, key: str) -> type:
    """The class that the user names, in full or by its last part."""
    if "." not in name:
        homes = {known: home for home in HOMES[::-1] for known in dir(importlib.import_module(home))}
        if name not in homes:
            near = suggest(name, (known for known in homes if known[0].isupper()))
            raise UserError(f"{key}: no class is named {name}.{near} Name one of your own with its module.")
        name = f"{homes[name]}.{name}"
    try:
        cls = import_class(name, trust=[name])
    except UserError as error:
        raise UserError(f"{key}: {error}") from error
    if (accepted := accepted_classes(annotation)) and not issubclass(cls, accepted):
        raise UserError(f"{key}: {name} is not a {' or a '.join(base.__name__ for base in accepted)}.")
    return cls


def fits(value: Any, annotation: Any) -> bool:
    """Whether a plain value has the annotation's type as it stands."""
    try:
        parser = _parser_for(annotation)
    except (ValueError, TypeError):  # a type that cannot be checked
        return True
    try:
        parsed = parser.parse_object({"value": value})["value"]
    except (ArgumentError, TypeError):
        return False
    # jsonargparse reads text as YAML once more, and lets null pass for any type.
    if value is None:
        return any(option in (Any, type(None)) for option in options(annotation))
    return not (_reread(value, parsed) or (isinstance(parsed, float) and not math.isfinite(parsed)))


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
            words.append("a class" if accepted_classes(option) else NOUNS.get(option, f"a {option.__name__}"))
    return " or ".join(dict.fromkeys(words))

"""What a constructor takes, as people write constructors."""

import collections.abc
import inspect
import typing
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import NoneType, SimpleNamespace, UnionType
from typing import Any, NamedTuple, get_args, get_origin

from torch.optim import Optimizer, lr_scheduler

from project.core import PACKAGE

Maker = Callable[..., object]  # a class, or a function
# Whoever is given one of these supplies its first argument: the weights, or the optimizer.
FACTORIES = (Optimizer, lr_scheduler.LRScheduler)


class Parameter(NamedTuple):
    annotation: Any = Any
    default: Any = inspect.Parameter.empty


@cache
def parameters(maker: Maker) -> dict[str, Parameter]:
    """A constructor's parameters, with those that it passes on to one of our base classes.

    The key `**` stands for further ones whose names cannot be known.
    """
    if not inspect.isclass(maker):
        with suppress(ValueError):
            return _read(maker, first=0)
        return {"input": Parameter(), "**": Parameter()}  # one of torch's own, which have no signature
    found: dict[str, Parameter] = {}
    owners = _owners(maker)
    for place, owner in enumerate(owners):
        own = _read(vars(owner)["__init__"], first=1)
        found |= {name: parameter for name, parameter in own.items() if name not in (*found, "**")}
        if "**" not in own:
            break
        if not any(base.__module__.startswith(f"{PACKAGE}.") for base in owners[place + 1 :]):
            return found | {"**": Parameter()}
    return found


def parameter_of(maker: Maker, name: str) -> Parameter:
    """Its own; or else that of a base class, to which `**kwargs` most likely goes."""
    tables = map(parameters, [maker, *(_owners(maker) if inspect.isclass(maker) else [])])
    return next((table[name] for table in tables if name in table), Parameter())


def options(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (typing.Union, UnionType) else (annotation,)


def is_a(maker: Maker, kinds: type | tuple[type, ...]) -> bool:
    return inspect.isclass(maker) and issubclass(maker, kinds)


def is_callable(option: Any) -> bool:
    return collections.abc.Callable in (option, get_origin(option))


def made_by(option: Any) -> tuple[type, ...]:
    """The classes that a `Callable` annotation returns."""
    returned = options(get_args(option)[-1]) if is_callable(option) and get_args(option) else ()
    return tuple(cls for cls in returned if inspect.isclass(cls) and cls not in (Any, object))


def _owners(cls: type) -> list[type]:
    return [base for base in cls.__mro__[:-1] if "__init__" in vars(base)]


def _read(function: Maker, first: int) -> dict[str, Parameter]:
    found = {}
    for own in list(inspect.signature(function).parameters.values())[first:]:
        if own.kind == own.VAR_KEYWORD:
            found["**"] = Parameter()
        elif own.kind in (own.POSITIONAL_OR_KEYWORD, own.KEYWORD_ONLY):
            found[own.name] = Parameter(_as_meant(_resolved(own, function), own.default), own.default)
    return found


def _resolved(parameter: inspect.Parameter, function: Maker) -> Any:
    if parameter.annotation is not parameter.empty:
        with suppress(NameError, TypeError, AttributeError, SyntaxError):  # only a type checker can
            holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
            return typing.get_type_hints(holder, getattr(inspect.unwrap(function), "__globals__", {}))["it"]
    return Any


def _as_meant(annotation: Any, default: object) -> Any:
    """`clip: float = None` takes None, `decay: int = 0.01` any number, and `act=F.relu` another function."""
    if annotation in (lr_scheduler, lr_scheduler.LRScheduler):  # people name the module for its classes
        return lr_scheduler.LRScheduler | None
    if annotation is Any:
        return collections.abc.Callable | str | None if inspect.isroutine(default) else Any
    kinds = options(annotation)
    is_missing = type(default) in (NoneType, float) and type(default) not in kinds
    with suppress(TypeError):  # the annotation is no type at all
        return typing.Union[annotation, type(default)] if is_missing else annotation  # noqa: UP007
    return Any

"""Merging one config into another.

A value changes only its own key. Naming another class starts its arguments afresh, where LightningCLI would
hand an SGD the weight decay of the AdamW before it.
"""

import inspect
import logging
import math
import re
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any, get_args, get_origin

from torch.optim.lr_scheduler import ReduceLROnPlateau

from project.core import PACKAGE
from project.core.construct import Node, Recorded, class_paths, describe, is_node, is_plain
from project.core.errors import UserError, require, suggest
from project.core.exports import public_path
from project.core.one_lightning import our_name
from project.core.signatures import (
    FACTORIES,
    Maker,
    Parameter,
    is_a,
    is_callable,
    made_by,
    options,
    parameter_of,
    parameters,
)
from project.core.trust import import_class, import_maker
from project.engine import schema
from project.engine.yaml_text import parse_yaml

log = logging.getLogger(__name__)


class Typed(str):
    """A value from the command line. Its key's type decides whether it is read as YAML or as text."""


def merge_arguments(
    cls: Maker, below: dict[str, Any], layer: dict[str, Any], prefix: str = ""
) -> dict[str, Any]:
    """The arguments of `cls` after one more layer.

    `a.b: 1` means `a: {b: 1}`, `a+` adds to a list, and `a.b?` is set only where there is such a key.
    """
    known, merged = parameters(cls), dict(below)
    for written, value in layer.items():
        if written.endswith("?"):
            with suppress(UserError):
                merged = merge_arguments(cls, merged, {written.removesuffix("?"): value}, prefix)
            continue
        if isinstance(value, str) and value.startswith("Unable to serialize instance"):
            continue  # what LightningCLI prints for a default that is an object
        name, dot, rest = written.partition(".")
        value = {rest: value} if dot else value
        if name in ("init_args", "dict_kwargs") and isinstance(value, dict | None):
            merged = merge_arguments(cls, merged, value or {}, prefix)
            continue
        name, appends = name.removesuffix("+"), name.endswith("+")
        if name not in known and "**" not in known:
            raise UserError(f"There is no key {prefix}{name}.{_nearest(name, cls, merged, prefix)}")
        annotation, default = parameter_of(cls, name)
        if name not in known and not schema.accepted_classes(annotation):  # a guess must not refuse a value
            annotation, default = Parameter()
        earlier = merged.get(name, _plain_default(default, cls))
        if appends:
            value = _read(value, annotation)
            added = _merge(None, value if isinstance(value, list) else [value], annotation, prefix + name)
            kept = earlier if isinstance(earlier, list) else []
            merged[name] = ([earlier] if is_node(earlier) else kept) + added
        elif (plain := describe(default)) == _read(value, annotation) and not any(class_paths(plain)):
            merged[name] = plain  # whatever its annotation says
        else:
            merged[name] = _merge(earlier, value, annotation, prefix + name)
            is_ours = cls.__module__.startswith((f"{PACKAGE}.", "torch.optim."))
            require(
                not (is_ours and merged[name] in (math.inf, -math.inf)), f"{prefix}{name} must be a number."
            )
    return merged


def _merge(below: Any, value: Any, annotation: Any, key: str) -> Any:
    typed, value = value, _read(value, annotation)
    accepted = schema.accepted_classes(annotation)
    only_classes = {str, float, int}.isdisjoint(options(annotation))
    if (
        isinstance(value, str)
        and accepted
        and (_looks_like_a_class(value, annotation) or (only_classes and not schema.fits(value, annotation)))
    ):
        value = {"class_path": value}
    if is_node(value):
        return _merge_node(below, value, annotation, key)
    if isinstance(value, dict) and isinstance(below, list) and below and is_node(below[-1]):
        # --trainer.callbacks.KEY means the newest one.
        return [*below[:-1], _merge_node(below[-1], value, Any, key)]
    if isinstance(value, dict) and is_node(below):
        return _merge_node(below, value, annotation, key)
    if isinstance(value, dict) and accepted and not schema.fits(value, annotation):
        base = accepted[0]
        require(
            base is not object
            and not our_name(base.__module__).startswith(("torch.", "pytorch_lightning.c")),
            f"{key} needs a class_path, or --{key} MODULE.CLASS.",
        )
        return _merge_node(None, {"class_path": describe(base)["class_path"], **value}, annotation, key)
    items = schema.item_annotation(annotation)
    if isinstance(value, list) and (schema.accepted_classes(items) or any(map(is_node, value))):
        return [_merge(None, item, items, key) for item in value]
    if isinstance(value, dict) and isinstance(below, dict):
        value = below | value
    if isinstance(value, dict) and any(map(is_node, value.values())):
        return {name: _merge(None, item, Any, f"{key}.{name}") for name, item in value.items()}
    return _checked(value, typed, annotation, key)


def _merge_node(below: Any, value: dict[str, Any], annotation: Any, key: str) -> dict[str, Any]:
    arguments = below["init_args"] if is_node(below) else {}
    if "class_path" in value:
        cls = schema.find_maker(str(value["class_path"]), annotation, key)
    else:
        cls = maker_of(below)
    if key == "lr_scheduler" and cls is ReduceLROnPlateau:  # LightningCLI's own takes a `monitor`
        cls = schema.find_maker("pytorch_lightning.cli.ReduceLROnPlateau", annotation, key)
    path = (
        public_path(cls)
        if inspect.isclass(cls)
        else (below | value if is_node(below) else value)["class_path"]
    )
    layer = {name: item for name, item in value.items() if name != "class_path"}
    if is_node(below) and not _continues(cls, maker_of(below)):
        again = {*layer, *(layer.get("init_args") or {})}
        if dropped := [f"{name} {item}" for name, item in arguments.items() if name not in again]:
            log.info(f"{key} is now {cls.__name__}, and does not take over: {', '.join(dropped)[:300]}.")
        arguments = {}
    return {"class_path": path, "init_args": merge_arguments(cls, arguments, layer, f"{key}.")}


def _continues(cls: Maker, earlier: Maker) -> bool:
    """A subclass of a model or data module takes its arguments. AdamW, a subclass of Adam, must not."""
    inherits = is_a(earlier, Recorded) and earlier in getattr(cls, "__mro__", ())
    return cls is earlier or (inherits and parameters(earlier).keys() <= parameters(cls).keys())


def class_of(node: Node) -> type:
    return import_class(node["class_path"], trust=[node["class_path"]])


def maker_of(node: Node) -> Maker:
    return import_maker(node["class_path"], trust=[node["class_path"]])


def _read(value: Any, annotation: Any) -> Any:
    if not isinstance(value, Typed):
        return value
    with suppress(UserError):
        loaded = parse_yaml(value, "")
        if not isinstance(loaded, str) and value != "~":
            return loaded
    return str(value)


def _looks_like_a_class(name: str, annotation: Any) -> bool:
    """Or, where one is taken, like a function with its module."""
    *modules, last = parts = name.split(".")
    is_function = bool(modules) and any(map(is_callable, options(annotation)))
    return all(part.isidentifier() for part in parts) and (last[0].isupper() or is_function)


def _checked(value: Any, typed: Any, annotation: Any, key: str) -> Any:
    """The value, or the same in another spelling, that has the key's type."""
    spellings = [value]
    if isinstance(value, float) and value.is_integer():
        spellings.append(int(value))
    if isinstance(value, str):
        with suppress(UserError):  # a number in quotes
            spellings.append(int(value) if value.isdecimal() and len(value) < 99 else parse_yaml(value, ""))
    if isinstance(typed, Typed) or type(value) in (int, float):
        spellings.append(str(typed))
    if isinstance(value, str) and schema.item_annotation(annotation) is str:
        spellings.append([value])
    for spelling in spellings:
        if schema.fits(spelling, annotation):
            return spelling
    raise UserError(f"{key} must be {schema.in_words(annotation)}, not {repr(value)[:200]}.")


def _plain_default(default: Any, owner: Maker) -> Any:
    """None where plain data cannot say it. The constructor's own default then stands."""
    plain = describe(default)
    # Another's class may ask for a class or for an object, and have dicts whose keys YAML would change.
    is_ambiguous = "{" in repr(plain) and not (is_a(owner, Recorded) or is_dataclass(type(default)))
    is_lost = not is_plain(plain) or re.search(r"\bnan\b", repr(plain)) or inspect.isroutine(default)
    return None if default is inspect.Parameter.empty or is_lost or is_ambiguous else plain


def plain_defaults(node: Node) -> dict[str, Any]:
    with suppress(UserError):  # a class that was made within a function cannot be imported
        cls = maker_of(node)
        return {name: _plain_default(default, cls) for name, (_, default) in parameters(cls).items()}
    return {}


def _nearest(name: str, cls: Maker, arguments: dict[str, Any], prefix: str) -> str:
    """Offer a key of this class, or the same name further down: `model.lr` is `model.optimizer.lr`."""

    def keys_below(cls: Maker, arguments: dict[str, Any], prefix: str) -> list[str]:
        nodes = {key: node for key, node in arguments.items() if is_node(node)}
        deeper = (keys_below(maker_of(n), n["init_args"], f"{prefix}{key}.") for key, n in nodes.items())
        return [*(prefix + key for key in parameters(cls)), *(key for keys in deeper for key in keys)]

    if misplaced := [key for key in keys_below(cls, arguments, prefix) if key.endswith(f".{name}")]:
        return f" Did you mean {misplaced[0]}?"
    near = suggest(name, parameters(cls))
    return near.replace("mean ", f"mean {prefix}") or f" There are: {', '.join(parameters(cls))}."


def with_defaults(value: Any, annotation: Any = Any) -> Any:
    """A value in which every class states all its arguments, so that no later default can change it."""
    if isinstance(value, list) and any(map(is_node, value)):
        return [with_defaults(item) for item in value]
    if not is_node(value):
        return schema.with_floats(value, annotation)
    maker, arguments = maker_of(value), {}
    known = parameters(maker)
    if not inspect.isclass(maker):  # a function is called by its owner, or has what it needs
        known = {name: known[name] for name in known.keys() & value["init_args"].keys()}
    # Its owner supplies a factory's first arguments, such as an optimizer's params.
    supplied = max(_supplied(option, maker) for option in options(annotation))
    for name, (_, default) in list(known.items())[supplied if inspect.isclass(maker) else 0 :]:
        if (plain := _plain_default(default, maker)) is not None or default is None:
            arguments[name] = plain
        given = name in value["init_args"] or name == "**"
        require(given or default is not inspect.Parameter.empty, f"{value['class_path']} needs {name}.")
    arguments = {
        name: with_defaults(item, known.get(name, Parameter()).annotation)
        for name, item in (arguments | value["init_args"]).items()
    }
    return {"class_path": value["class_path"], "init_args": arguments}


def _supplied(option: Any, maker: Maker) -> int:
    """How many of a class's arguments come from whoever takes it under this annotation."""
    if type in (option, get_origin(option)):
        return len(parameters(maker))
    if is_a(maker, FACTORIES):
        return 1
    if not is_a(maker, made_by(option)):
        return 0
    return len(parameters(maker)) if get_args(option)[0] is ... else len(get_args(option)[0])

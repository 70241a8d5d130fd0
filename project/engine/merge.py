"""Merging one config into another.

A value changes only its own key. Naming another class starts its arguments afresh, where LightningCLI would
hand an SGD the weight decay of the AdamW before it.
"""

import inspect
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, get_args, get_origin

from project.core.construct import Recorded, describe, is_node, is_plain
from project.core.errors import UserError, require, suggest
from project.core.trust import import_class
from project.engine import schema
from project.engine.yaml_text import parse_yaml

log = logging.getLogger(__name__)


class Typed(str):
    """A value from the command line. Its key's type decides whether it is read as YAML or as text."""


def merge_arguments(
    cls: type, below: dict[str, Any], layer: dict[str, Any], prefix: str = ""
) -> dict[str, Any]:
    """The arguments of `cls` after one more layer.

    `a.b: 1` means `a: {b: 1}`, `a+` adds to a list, and `a.b?` is set only where there is such a key.
    """
    known, merged = schema.parameters(cls), dict(below)
    for written, value in layer.items():
        if written.endswith("?"):
            with suppress(UserError):
                merged = merge_arguments(cls, merged, {written.removesuffix("?"): value}, prefix)
            continue
        name, dot, rest = written.partition(".")
        value = {rest: value} if dot else value
        if name in ("init_args", "dict_kwargs") and isinstance(value, dict | None):
            merged = merge_arguments(cls, merged, value or {}, prefix)
            continue
        name, appends = name.removesuffix("+"), name.endswith("+")
        if name not in known and "**" not in known:
            raise UserError(f"There is no key {prefix}{name}.{_nearest(name, cls, merged, prefix)}")
        annotation, default = known.get(name, schema.Parameter())
        earlier = merged.get(name, _plain_default(default, cls))
        if appends:
            value = _read(value, annotation)
            added = _merge(None, value if isinstance(value, list) else [value], annotation, prefix + name)
            kept = earlier if isinstance(earlier, list) else []
            merged[name] = ([earlier] if is_node(earlier) else kept) + added
        else:
            merged[name] = _merge(earlier, value, annotation, prefix + name)
    return merged


def _merge(below: Any, value: Any, annotation: Any, key: str) -> Any:
    typed, value = value, _read(value, annotation)
    accepted = schema.accepted_classes(annotation)
    only_classes = {str, float, int}.isdisjoint(schema.options(annotation))
    if (
        isinstance(value, str)
        and accepted
        and (_looks_like_a_class(value) or (only_classes and not schema.fits(value, annotation)))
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
            base is not object and not base.__module__.startswith(("torch", "pytorch_lightning.c")),
            f"{key} needs a class_path, or --{key} MODULE.CLASS.",
        )
        return _merge_node(None, {"class_path": describe(base)["class_path"], **value}, annotation, key)
    items = schema.item_annotation(annotation)
    if isinstance(value, list) and (schema.accepted_classes(items) or any(map(is_node, value))):
        return [_merge(None, item, items, key) for item in value]
    if isinstance(value, dict) and isinstance(below, dict):
        value = below | value
    return _checked(value, typed, annotation, key)


def _merge_node(below: Any, value: dict[str, Any], annotation: Any, key: str) -> dict[str, Any]:
    arguments = below["init_args"] if is_node(below) else {}
    if "class_path" in value:
        cls = schema.find_class(str(value["class_path"]), annotation, key)
    else:
        cls = class_of(below)
    path = describe(cls)["class_path"]
    layer = {name: item for name, item in value.items() if name != "class_path"}
    if is_node(below) and not _continues(cls, class_of(below)):
        again = {*layer, *(layer.get("init_args") or {})}
        if dropped := [f"{name} {item}" for name, item in arguments.items() if name not in again]:
            log.info(f"{key} is now {cls.__name__}, and does not take over: {', '.join(dropped)[:300]}.")
        arguments = {}
    return {"class_path": path, "init_args": merge_arguments(cls, arguments, layer, f"{key}.")}


def _continues(cls: type, earlier: type) -> bool:
    """A subclass of a model or data module takes its arguments. AdamW, a subclass of Adam, must not."""
    inherits = issubclass(earlier, Recorded) and issubclass(cls, earlier)
    return cls is earlier or (inherits and schema.parameters(earlier).keys() <= schema.parameters(cls).keys())


def class_of(node: dict[str, Any]) -> type:
    return import_class(node["class_path"], trust=[node["class_path"]])


def _read(value: Any, annotation: Any) -> Any:
    if not isinstance(value, Typed):
        return value
    with suppress(UserError):
        loaded = parse_yaml(value, "")
        if not isinstance(loaded, str) and value != "~":
            return loaded
    return str(value)


def _looks_like_a_class(name: str) -> bool:
    return all(part.isidentifier() for part in name.split(".")) and name.rpartition(".")[2][0].isupper()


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


def _plain_default(default: Any, owner: type) -> Any:
    """None where plain data cannot say it. The constructor's own default then stands."""
    plain = describe(default)
    # Another's class may ask for a class or for an object, and have dicts whose keys YAML would change.
    is_ambiguous = not issubclass(owner, Recorded) and "{" in repr(plain)
    return None if default is inspect.Parameter.empty or not is_plain(plain) or is_ambiguous else plain


def plain_defaults(node: dict[str, Any]) -> dict[str, Any]:
    with suppress(UserError):  # a class that was made within a function cannot be imported
        cls = class_of(node)
        return {name: _plain_default(default, cls) for name, (_, default) in schema.parameters(cls).items()}
    return {}


def _nearest(name: str, cls: type, arguments: dict[str, Any], prefix: str) -> str:
    """Offer a key of this class, or the same name further down: `model.lr` is `model.optimizer.lr`."""

    def keys_below(cls: type, arguments: dict[str, Any], prefix: str) -> list[str]:
        nodes = {key: node for key, node in arguments.items() if is_node(node)}
        deeper = (keys_below(class_of(n), n["init_args"], f"{prefix}{key}.") for key, n in nodes.items())
        return [*(prefix + key for key in schema.parameters(cls)), *(key for keys in deeper for key in keys)]

    if misplaced := [key for key in keys_below(cls, arguments, prefix) if key.endswith(f".{name}")]:
        return f" Did you mean {misplaced[0]}?"
    near = suggest(name, schema.parameters(cls))
    return near.replace("mean ", f"mean {prefix}") or f" There are: {', '.join(schema.parameters(cls))}."


def with_defaults(value: Any, annotation: Any = Any) -> Any:
    """A value in which every class states all its arguments, so that no later default can change it."""
    if isinstance(value, list) and any(map(is_node, value)):
        return [with_defaults(item) for item in value]
    if not is_node(value):
        return schema.with_floats(value, annotation)
    known, arguments = schema.parameters(class_of(value)), {}
    # Its owner supplies a callable's first arguments, such as an optimizer's params.
    if get_origin(annotation) is Callable:
        known = dict(list(known.items())[len(get_args(annotation)[0]) :])
    for name, (_, default) in known.items():
        if (plain := _plain_default(default, class_of(value))) is not None or default is None:
            arguments[name] = plain
        given = name in value["init_args"] or name == "**"
        require(given or default is not inspect.Parameter.empty, f"{value['class_path']} needs {name}.")
    arguments = {
        name: with_defaults(item, known.get(name, schema.Parameter()).annotation)
        for name, item in (arguments | value["init_args"]).items()
    }
    return {"class_path": value["class_path"], "init_args": arguments}

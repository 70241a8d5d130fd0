"""Prints a JSON schema of configs, with which an editor completes and checks them. `make schema` runs it."""

import json
from contextlib import suppress
from functools import cache
from typing import Literal, get_args, get_origin

from docstring_parser import DocstringStyle, parse

from project.core.construct import class_paths
from project.core.errors import UserError
from project.core.exports import EXPORTERS, export_table, public_path
from project.core.signatures import Parameter, options, parameters
from project.core.trust import import_class
from project.engine import schema
from project.engine.config import SECTIONS, Keys, bundled_configs
from project.engine.yaml_text import read_yaml

Json = dict[str, object]
UNKNOWN = Parameter().annotation
TYPES: dict[object, str] = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    type(None): "null",
}


@cache
def known_classes() -> list[type]:
    """Those that the package exports, and those that the bundled configs name."""
    paths = {f"{package}.{name}" for package in EXPORTERS for name in export_table(package)}
    for file in bundled_configs().values():
        paths.update(class_paths(read_yaml(file)))
    found = []
    for path in sorted(paths):
        with suppress(UserError):  # it is a function, or its extra is not installed
            found.append(import_class(path, [path]))
    return found


def keys_of(cls: type) -> Json:
    """A class's arguments. They may stand under `init_args` or beside it, and be dotted or end in + or ?."""
    known = dict(parameters(cls))
    is_open = known.pop("**", None) is not None
    documented = (parse(base.__doc__ or "", DocstringStyle.GOOGLE).params for base in cls.__mro__[::-1])
    meanings = {parameter.arg_name: parameter.description for found in documented for parameter in found}
    keys: dict[str, Json] = {"class_path": {"type": "string"}, "init_args": reference(cls), "dict_kwargs": {}}
    for name, (annotation, _) in known.items():
        section = SECTIONS.get(name) if cls is Keys else None
        choices = [form for option in options(annotation) for form in forms(option, section)]
        keys[name] = {"description": meanings.get(name) or "", "anyOf": choices}
        if schema.item_annotation(annotation) is not UNKNOWN:
            keys[f"{name}+"] = {"if": {"type": "array"}, "then": keys[name]}
    return {
        "properties": keys,
        "patternProperties": {rf"^({'|'.join(keys)})\.|\?$": {}},
        "additionalProperties": is_open,
    }


def forms(annotation: object, section: type | None = None) -> list[Json]:
    """The ways to write a value of one type."""
    if annotation in TYPES:
        return [{"type": TYPES[annotation]}]
    if get_origin(annotation) is Literal:
        return [{"enum": list(get_args(annotation))}]
    if accepted := schema.accepted_classes(annotation):
        return [{"type": "object", **reference(section)}] if section else nodes(accepted)
    if get_origin(annotation) is tuple:
        return [{"type": "array"}]
    if (item := schema.item_annotation(annotation)) is not UNKNOWN:
        items = [form for option in options(item) for form in forms(option)]
        return [{"type": "array", "items": {"anyOf": items}}, *(forms(str) if item is str else [])]
    return [{"type": "object"}] if get_origin(annotation) in schema.CONTAINERS else [{}]


def nodes(accepted: tuple[type, ...]) -> list[Json]:
    """A class by its name, or with its arguments. Those of a class that is not known are not checked."""
    ours = [cls for cls in known_classes() if issubclass(cls, accepted)]
    name: Json = {"type": "string", "examples": [public_path(cls) for cls in ours]}
    rules = [
        {
            "if": {
                "required": ["class_path"],
                "properties": {"class_path": {"enum": [public_path(cls), cls.__name__]}},
            },
            "then": reference(cls),
        }
        for cls in ours
    ]
    return [name, {"type": "object", "properties": {"class_path": name}, "allOf": rules or [{}]}]


def reference(cls: type) -> Json:
    return {"allOf": [{"$ref": f"#/definitions/{public_path(cls)}"}]}


def config_schema() -> Json:
    definitions = {public_path(cls): keys_of(cls) for cls in (Keys, *SECTIONS.values(), *known_classes())}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        **reference(Keys),
        "definitions": definitions,
    }


if __name__ == "__main__":
    print(json.dumps(config_schema()))

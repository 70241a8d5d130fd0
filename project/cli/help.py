"""`COMMAND --config FILE --help`: the keys of a config, with their values."""

import json
import textwrap
from typing import Any

from docstring_parser import DocstringStyle, parse

from project.cli.arguments import Request
from project.cli.inputs import config_of
from project.core.construct import is_node
from project.core.trust import import_class
from project.engine.config import SECTIONS, Keys

INDENT = " " * 6


def run(request: Request) -> None:
    config = config_of(request)
    del config["trainer"]
    print("keys, with this config's values:")
    _print_keys(Keys, config)
    print("  --trainer.KEY\n" + INDENT + "Any argument of Lightning's Trainer.", flush=True)


def _print_keys(cls: type, arguments: dict[str, Any], prefix: str = "") -> None:
    ours = [
        base for base in cls.__mro__[::-1] if not base.__module__.startswith(("torch", "pytorch_lightning"))
    ]
    documented = (parse(base.__doc__ or "", DocstringStyle.GOOGLE).params for base in ours)
    meanings = {parameter.arg_name: parameter.description for found in documented for parameter in found}
    for name, value in arguments.items():
        key = prefix + name
        if key in SECTIONS and value:
            _print_keys(SECTIONS[key], value, f"{key}.")
            continue
        print(f"  --{key} {value['class_path'] if is_node(value) else json.dumps(value)}")
        if meaning := meanings.get(name):
            print(textwrap.fill(meaning, 100, initial_indent=INDENT, subsequent_indent=INDENT))
        if is_node(value):
            _print_keys(
                import_class(value["class_path"], [value["class_path"]]), value["init_args"], f"{key}."
            )

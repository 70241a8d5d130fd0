"""`COMMAND --config FILE --help`: the keys of a config, with their values."""

import json
import textwrap
from typing import Any

from docstring_parser import DocstringStyle, parse

from project.cli.arguments import Request
from project.cli.inputs import config_of
from project.core.construct import is_node
from project.core.signatures import Maker
from project.engine.config import SECTIONS, Keys
from project.engine.merge import maker_of

INDENT = " " * 6


def run(request: Request) -> None:
    config = config_of(request)
    del config["trainer"]
    print("keys, with this config's values:")
    _print_keys(Keys, config)
    print("  --trainer.KEY\n" + INDENT + "Any argument of Lightning's Trainer.", flush=True)


def _print_keys(cls: Maker, arguments: dict[str, Any], prefix: str = "") -> None:
    bases = getattr(cls, "__mro__", [cls])[::-1]
    ours = [
        base for base in bases if not base.__module__.startswith(("torch.", "pytorch_lightning", "lightning"))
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
            _print_keys(maker_of(value), value["init_args"], f"{key}.")

"""`COMMAND --help`: the command's options, and the keys of the config that it is given."""

from collections.abc import Iterator
from typing import Any

from jsonargparse import ArgumentParser

from project.cli.arguments import Request, option_parser
from project.cli.config import SECTIONS, Keys, read_config
from project.core.construct import import_class, is_node


def run(request: Request) -> None:
    print(option_parser(request.command).format_help())
    if not request.config:
        print("Add --config FILE to see the keys of its model, data and schedule too.\n")
    config = read_config(request) if request.config else {}
    parser = ArgumentParser(usage="", add_help=False, print_config=None)
    parser.add_class_arguments(Keys, skip={"model", "data", "runtime", "trainer"})
    for key, cls in [*_classes(config), *SECTIONS.items()]:
        if key != "trainer":
            group = ArgumentParser(usage="", add_help=False, print_config=None)
            group.add_class_arguments(cls, key, fail_untyped=False, skip={"params"})
            print(group.format_help().removeprefix("usage:").strip(), end="\n\n")
    print(parser.format_help().removeprefix("usage:").strip())
    print("\nThe keys under --trainer are the arguments of Lightning's Trainer.")


def _classes(arguments: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, type]]:
    for name, value in arguments.items():
        if is_node(value):
            yield prefix + name, import_class(value["class_path"], [value["class_path"]])
            yield from _classes(value["init_args"], f"{prefix}{name}.")

"""The command line. Heavy libraries are imported only once a command needs them."""

import importlib
import sys
from collections.abc import Sequence

from project.cli import failures
from project.cli.arguments import COMMANDS, parse
from project.core.output import console_logging


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, such as `["fit", "--config", "image"]`, and return its exit status."""
    with console_logging():
        try:
            with failures.interruptible():
                words = list(sys.argv[1:] if argv is None else argv)
                if words[:1] == ["new"]:
                    return importlib.import_module(f"{__name__}.new").run(words[1:])  # it takes no config
                if words[:1] == ["compare"]:
                    return importlib.import_module(f"{__name__}.compare").run(words[1:]) or 0
                request = parse(words)
                module = "help" if request.help else COMMANDS[request.command].module
                return importlib.import_module(f"{__name__}.{module}").run(request) or 0
        except BaseException as error:
            if (status := failures.report(error)) is None:
                raise  # our own bug keeps its traceback
            return status

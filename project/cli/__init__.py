"""The command line. A command is a file of this folder that has a `parser` and a `run`.

It imports torch and the other heavy libraries inside `run`, so that help and slips are answered at once.
"""

import gc
import importlib
import sys
from collections.abc import Sequence

from project.cli import failures
from project.cli.arguments import command, parse
from project.core.output import console_logging


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, such as `["fit", "--config", "image"]`, and return its exit status."""
    with console_logging():
        try:
            with failures.interruptible():
                request = parse(sys.argv[1:] if argv is None else argv)
                if argv is None and hasattr(request, "trust"):  # the process is ours, and will need a model
                    _import_engine()
                return command("help" if request.help else request.command).run(request) or 0
        except BaseException as error:
            if (status := failures.report(error)) is None:
                raise  # our own bug keeps its traceback
            return status


def _import_engine() -> None:
    """The libraries' million objects live to the end. Searching them for garbage costs seconds."""
    gc.disable()
    try:
        importlib.import_module("project.engine.fit")
        gc.freeze()
    finally:
        gc.enable()

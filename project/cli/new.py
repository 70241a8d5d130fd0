"""Write a project of your own from this checkout."""

import re

from project.cli.arguments import Parser, Request
from project.core.files import expand
from project.fork.checkout import CHECKOUT, TASKS
from project.fork.full import write_full

parser = Parser(__doc__, listed=(CHECKOUT / "pyproject.toml").is_file())  # an installed copy cannot
parser.add_argument("folder", type=expand, help="a new or empty folder; the package is named after it")
parser.add_argument("--tasks", default=",".join(TASKS), help="those to keep (default: %(default)s)")
parser.add_argument("--lean", action="store_true", help="leave out every optional file too")


def run(request: Request) -> None:
    write_full(request.folder.resolve(), re.split(r"\s*,\s*", request.tasks), request.lean)
    print(f"Wrote {request.folder}. In that folder, `make run` installs it and trains.")

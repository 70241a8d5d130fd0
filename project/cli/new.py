"""`new`: a project of your own from this checkout."""

import re
from collections.abc import Sequence

from project.cli.arguments import Parser
from project.core import PROGRAM
from project.core.files import expand
from project.fork.checkout import TASKS
from project.fork.full import write_full


def run(words: Sequence[str]) -> int:
    parser = Parser(f"{PROGRAM} new", description="Write a fresh project.", allow_abbrev=False)
    parser.add_argument("folder", type=expand, help="a new or empty folder; the package is named after it")
    parser.add_argument("--tasks", default=",".join(TASKS), help="those to keep (default: %(default)s)")
    parser.add_argument("--lean", action="store_true", help="leave out every optional file too")
    options = parser.parse_args(words)
    write_full(options.folder.resolve(), re.split(r"\s*,\s*", options.tasks), options.lean)
    print(f"Wrote {options.folder}. In that folder, `make run` installs it and trains.")
    return 0

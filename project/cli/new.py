"""Write a project of your own from this checkout."""

import re

from project.cli.arguments import Parser, Request
from project.core.errors import require
from project.core.files import expand
from project.fork.checkout import CHECKOUT, TASKS

parser = Parser(__doc__, listed=(CHECKOUT / "pyproject.toml").is_file())  # an installed copy cannot
parser.add_argument("folder", type=expand, help="a new or empty folder; the package is named after it")
parser.add_argument("--tasks", help=f"those to keep (default: {','.join(TASKS)})")
form = parser.add_mutually_exclusive_group()
form.add_argument("--thin", action="store_true", help="only the files that you edit, over the library")
form.add_argument("--lean", action="store_true", help="a full copy without the optional files")
form.add_argument("--update", action="store_true", help="bring a thin project up to this checkout")


def run(request: Request) -> None:
    from project.fork.full import write_full
    from project.fork.thin import write_thin
    from project.fork.update import update

    folder = request.folder.resolve()
    tasks = TASKS if request.tasks is None else re.split(r"\s*,\s*", request.tasks)
    if request.update:
        require(request.tasks is None, "A project that is updated keeps its tasks. Leave out --tasks.")
        update(folder)
        return
    if request.thin:
        write_thin(folder, tasks)
    else:
        write_full(folder, tasks, request.lean)
    print(f"Wrote {request.folder}. In that folder, `make run` installs it and trains.")

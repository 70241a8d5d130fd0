"""What thin projects and full copies share: the checkout that they come from, and the folder they go to."""

import keyword
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import packages_distributions
from pathlib import Path

from project.core import PACKAGE
from project.core.errors import import_extra, require, suggest
from project.core.files import atomic_folder

CHECKOUT = Path(__file__).parents[2]
TASKS = ["image", "starter", "video", "segmentation"]  # `make run` trains the first that is chosen
FOLDERS = {"benchmarks", "configs", "dist", "docs", "notebooks", "runs", "tests", "vendor"}


def require_checkout() -> None:
    is_checkout = (CHECKOUT / "pyproject.toml").is_file() and (CHECKOUT / "configs").is_dir()
    require(is_checkout, "This is an installed copy, which lacks tests and docs. Run new in a clone.")
    import_extra("ruff", "dev", "new")


def commit() -> str:
    """The checkout's, or nothing if it came without git."""
    with suppress(OSError):
        asked = subprocess.run(["git", "rev-parse", "HEAD"], cwd=CHECKOUT, capture_output=True, text=True)
        return "" if asked.returncode else asked.stdout.strip()
    return ""


@contextmanager
def new_folder(folder: Path, tasks: Sequence[str]) -> Iterator[tuple[Path, str]]:
    """Yield a draft to fill, and the package's name. The folder appears whole or not at all."""
    require_checkout()
    for task in tasks:
        require(
            task in TASKS, f"There is no task {task!r}.{suggest(task, TASKS)} Choose from {','.join(TASKS)}."
        )
    is_free = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    require(is_free, f"{folder} exists and is not an empty folder. Name a new one.")
    require(folder != Path.cwd(), "The working folder cannot be replaced. Run new from outside it.")
    name = package_name(folder)
    with atomic_folder(folder) as draft:
        yield draft, name
    require((folder / name).is_dir(), f"Cannot replace {folder}. Name a folder that does not exist yet.")


def package_name(folder: Path) -> str:
    name, remedy = re.sub(r"[-. ]", "_", folder.name.lower()), "Name the folder otherwise, such as my-birds."
    is_legal = re.fullmatch(r"[a-z](\w*[a-z\d])?", name, re.ASCII) and not keyword.iskeyword(name)
    require(is_legal, f"A package cannot be named {name!r}. {remedy}")
    declared = re.findall(r'"([\w-]+)[">[]', (CHECKOUT / "pyproject.toml").read_text("utf-8").lower())
    taken = {*sys.stdlib_module_names, *packages_distributions(), *(d.replace("-", "_") for d in declared)}
    taken |= {*FOLDERS, "lightning"}
    require(name not in taken - {PACKAGE}, f"{name} is already the name of a module or a folder. {remedy}")
    return name


def tidy(folder: Path) -> None:
    """Another name changes the order of imports and the length of lines."""
    for job in ("check --fix-only --select I,F401", "format", "check --add-noqa --select E501"):
        ruff = [sys.executable, "-m", "ruff", *job.split(), "--no-cache"]
        done = subprocess.run(ruff, cwd=folder, capture_output=True, text=True)
        require(not done.returncode, f"Mend what `make lint` finds in {CHECKOUT}. Ruff says: {done.stderr}")

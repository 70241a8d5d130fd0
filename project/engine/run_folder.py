"""A run's folder: whose it is, and the records that `fit` leaves in it."""

import errno
import json
import platform
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from project.core import PROGRAM
from project.core.errors import UserError, require, some
from project.core.files import PARTIAL_SUFFIX, to_utf8, write_atomically, writing
from project.core.sweep import require_no_sweep

LOCK = ".lock"
BYSTANDERS = re.compile(r"\..*|slurm-.*|nohup\.out|lost\+found|Thumbs\.db")


def new_run_dir(parent: Path, name: str, reserve: bool) -> Path:
    """A folder that no other run has. `reserve` creates it, so that none can take it."""
    stem = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{name}"
    for number in count(1):
        folder = parent / (stem if number == 1 else f"{stem}_{number}")
        with writing(folder), suppress(FileExistsError):
            if reserve:
                folder.mkdir(parents=True)
            return folder
        require(parent.is_dir(), f"Cannot write {folder}: {parent} is not a folder.")
    raise AssertionError


def require_own(folder: Path) -> None:
    """Refuse a folder that holds anything but a run."""
    require(folder.is_dir() or not folder.exists(), f"run_dir: {folder} is a file, not a folder.")
    require_no_sweep(folder)
    if folder.is_dir() and not (folder / LOCK).exists() and not (folder / "source" / "versions.txt").exists():
        others = sorted(path.name for path in folder.iterdir() if not BYSTANDERS.fullmatch(path.name))
        require(
            not others, f"run_dir: {folder} is not a run's folder; it holds {some(others)}. Name another."
        )


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold the folder for this process. The system lets go of it however the process ends."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / LOCK).open("w")
    with lock:
        try:
            _lock(lock)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):  # else the file system has no locks
                raise UserError(
                    f"{folder} is in use by another process. Stop it, or name another run_dir."
                ) from None
        for leftover in [*folder.glob(f".*{PARTIAL_SUFFIX}"), *folder.glob(f"*/.*{PARTIAL_SUFFIX}")]:
            if leftover.is_file():
                leftover.unlink()
        yield


def _lock(file: TextIO) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        return
    with suppress(ImportError):
        import fcntl

        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # unlike flock, not inherited by workers


def write_json(path: Path, values: dict[str, Any]) -> None:
    plain = json.loads(json.dumps(values), parse_constant=lambda _: None)  # JSON has no NaN
    write_atomically(path, json.dumps(plain, indent=2, ensure_ascii=False) + "\n")


def record_source(folder: Path, modules: list[str], split_table: str | None, step: int) -> None:
    """Keep the code as it ran. If it has changed when a run is continued, the new code is kept too."""
    source = folder / "source"
    files = {
        path.relative_to(PROGRAM.folder.parent): path.read_bytes() for path in PROGRAM.folder.rglob("*.py")
    }
    for module in modules:  # the user's own, unless they are installed
        path = Path(getattr(sys.modules.get(module), "__file__", None) or "")
        if path.suffix == ".py" and path.is_file() and "site-packages" not in path.parts:
            files[Path(*module.split(".")).with_suffix(".py")] = path.read_bytes()
    if step and (source / "versions.txt").exists():
        newest = max([source, *source.glob("from_step_*")])
        if all(
            (newest / name).exists() and (newest / name).read_bytes() == code for name, code in files.items()
        ):
            return
        source /= f"from_step_{step:07}"
    files[Path("git.txt")] = _git("log", "-1", "--format=commit %H%n%s") + _git("diff", "HEAD")
    if split_table is not None:
        files[Path("split.csv")] = to_utf8(split_table)
    files[Path("versions.txt")] = _versions()
    for name, content in files.items():
        with writing(source / name):
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            (source / name).write_bytes(content)


@cache
def _versions() -> bytes:
    versions = sorted({f"{package.name}=={package.version}\n" for package in metadata.distributions()})
    return f"# Python {platform.python_version()}\n{''.join(versions)}".encode()


def _git(*arguments: str) -> bytes:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "-C", str(PROGRAM.folder), *arguments]
        return subprocess.run(command, capture_output=True, check=True, timeout=20).stdout
    return b""

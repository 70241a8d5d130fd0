"""A checkout to write thin projects from, and commands that run in one."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.run import REPOSITORY

GIT = "git -c user.name=test -c user.email=test@localhost"


def copy_checkout(folder):
    for name in ("project", "configs", "thin", "docs"):
        shutil.copytree(REPOSITORY / name, Path(folder, name), ignore=shutil.ignore_patterns(".*_cache"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY / name, folder)
    return Path(folder).absolute()


def call(line, folder=".", status=0, path=()):
    """A program of this environment, or of the system. `path` comes before all installed packages."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path)), "OMP_NUM_THREADS": "1"}
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(shlex.split(line), cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def commit(folder):
    for words in ("init -q", "add -A", "commit -qm Work"):
        call(f"{GIT} {words}", folder)


def library_of(folder):
    """The vendored wheel, unpacked as pip would."""
    (wheel,) = Path(folder, "vendor").glob("*.whl")
    shutil.unpack_archive(wheel, unpacked := Path(wheel.stem).absolute(), "zip")
    return unpacked


def edit(path, old, new):
    text = Path(path).read_text("utf-8")
    assert old in text
    Path(path).write_text(text.replace(old, new, 1), "utf-8")

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.run import REPOSITORY, cli, read_json

pytestmark = pytest.mark.slow


def test_a_new_project_passes_its_own_checks_and_trains():
    cli("new my-birds --tasks image --lean")

    def call(line):
        program, *words = shlex.split(line)
        environment = {**os.environ, "PYTHONPATH": str(Path("my-birds").absolute()), "OMP_NUM_THREADS": "1"}
        command = [Path(sys.executable).with_name(program), *words]
        done = subprocess.run(command, cwd="my-birds", env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    # With our cache, mypy need not read torch again.
    mypy = f"mypy --cache-dir {shlex.quote(str(REPOSITORY))}/.mypy_cache"
    for line in ("ruff check", "ruff format --check", mypy, "lint-imports"):
        call(line)
    call("python -m pytest --collect-only")
    # Those that depend on what was left out. The rest would repeat our own quick tests.
    call("python -m pytest tests/test_docs.py tests/test_structure.py tests/tasks")
    call("python -m my_birds fit --config image --trainer.max_epochs 2 --run_dir run")
    assert read_json("my-birds/run/summary.json")["val/acc"] > 0.8

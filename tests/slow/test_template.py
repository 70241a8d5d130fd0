"""The template as others meet it: installed, and in notebooks."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

from tests import make
from tests.run import REPOSITORY, read_csv

pytestmark = pytest.mark.slow
SHORT = "--data.image_size 32 --trainer.max_steps 2 --trainer.limit_val_batches 1"
INPUTS = {
    "image": lambda: make.picture("photo.png"),
    "finetune": lambda: make.picture("photo.png"),
    "clips": lambda: make.video("clip.mp4", make.numbered_frames(20)),
    "video": lambda: make.video("clip.mp4", make.numbered_frames(20)),
    "segmentation": lambda: make.picture("photo.png"),
}
# One process for many commands, since importing torch takes longer than most of them.
RUN_LINES = """
import importlib, os, pkgutil, shlex, sys
import project as package
assert package.__file__.startswith(os.environ["PYTHONPATH"]), package.__file__
for module in pkgutil.walk_packages(package.__path__, "project."):
    importlib.import_module(module.name)
sys.exit(any(package.cli.main(shlex.split(line)) for line in sys.argv[1:]))
"""


def call(*words, **options):
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def run_lines(home, lines):
    return call(sys.executable, "-c", RUN_LINES, *lines, env={**os.environ, "PYTHONPATH": str(home)})


@pytest.fixture
def fork(tmp_path):
    """A new git repository with the working tree's files."""
    for name in call(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=REPOSITORY
    ).stdout.splitlines():
        if (REPOSITORY / name).is_file():
            (tmp_path / "fork" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, tmp_path / "fork" / name)
    commit = "git init -q && git add -A && git -c user.name=test -c user.email=test@localhost commit -qm Fork"
    call("bash", "-ec", commit, cwd=tmp_path / "fork")
    return tmp_path / "fork"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_trains_predicts_and_exports_every_config(fork, tmp_path, source):
    if source == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--outdir", "dist", fork)
    requirement = next(Path("dist").glob("*.whl")) if source == "wheel" else f"git+{fork.as_uri()}"
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--target", "site", requirement)
    shutil.rmtree(fork)
    inputs = {name: make_input() for name, make_input in INPUTS.items()}
    lines = []
    for name, path in inputs.items():
        lines.append(f"fit --config {name} {SHORT} --run_dir {name}")
        lines.append(f"predict --ckpt_path {name} --input {path} --output {name}.out")
        lines.append(f"export --ckpt_path {name} --output {name}.onnx")
    warnings = run_lines(tmp_path / "site", lines).stderr.splitlines()
    # Two steps teach a model nothing.
    assert [line for line in warnings if "no better than a constant guess" not in line] == []
    for name in inputs:
        assert read_csv(next(Path(f"{name}.out").glob("*.csv"), f"{name}.out"))  # masks come in a folder
        assert Path(f"{name}.onnx").stat().st_size > 100_000


@pytest.mark.parametrize("path", sorted(REPOSITORY.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws(path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    executed = nbclient.execute(nbformat.read(path, as_version=4), timeout=600)
    outputs = [output for cell in executed.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any("Error:" in output.get("text", "") for output in outputs)

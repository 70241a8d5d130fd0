"""The template as others meet it: installed, forked, and in notebooks."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

from tests import manual
from tests.run import REPOSITORY, read_csv, read_json

pytestmark = pytest.mark.slow
SHORT = "--data.image_size 32 --trainer.max_steps 2 --trainer.limit_val_batches 1"
# One process for many commands, since importing torch takes longer than most of them.
RUN_LINES = """
import importlib, os, pkgutil, shlex, sys
package = importlib.import_module(sys.argv[1])
assert package.__file__.startswith(os.environ["PYTHONPATH"]), package.__file__
for module in pkgutil.walk_packages(package.__path__, sys.argv[1] + "."):
    importlib.import_module(module.name)
sys.exit(any(package.cli.main(shlex.split(line)) for line in sys.argv[2:]))
"""


def call(*words, **options):
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def run_lines(home, lines, package="project"):
    return call(sys.executable, "-c", RUN_LINES, package, *lines, env={**os.environ, "PYTHONPATH": str(home)})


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
def test_an_installed_copy_trains_predicts_and_exports_every_config(fork, roots, tmp_path, source):
    if source == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--outdir", "dist", fork)
    requirement = next(Path("dist").glob("*.whl")) if source == "wheel" else f"git+{fork.as_uri()}"
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--target", "site", requirement)
    shutil.rmtree(fork)
    photo, video = roots["image"] / "red/0.png", roots["video"].with_name("v0.mp4")
    inputs = {"image": photo, "finetune": photo, "video": video, "segmentation": photo}
    lines = []
    for name, path in inputs.items():
        lines.append(f"fit --config {name} {SHORT} --run_dir {name}")
        lines.append(f"predict --ckpt_path {name} --input {path} --output {name}.out")
        lines.append(f"export --ckpt_path {name} --output {name}.onnx")
    assert run_lines(tmp_path / "site", lines).stderr == ""
    for name in inputs:
        assert read_csv(f"{name}.out/predictions.csv" if name == "segmentation" else f"{name}.out")
        assert Path(f"{name}.onnx").stat().st_size > 100_000


@pytest.mark.parametrize(
    ("deleted", "kept"), [("video", "image"), ("segmentation", "video"), ("image", "segmentation")]
)
def test_a_renamed_fork_without_one_task_trains(fork, deleted, kept):
    rename, *deletions = manual.blocks("docs/extending.md", "sh")
    call("bash", "-ec", next(block for block in deletions if block.startswith(f"# {deleted}")), cwd=fork)
    call("bash", "-ec", f"git add -A\n{rename}", cwd=fork)
    assert not list(fork.glob(f"herbarium/*/{deleted}.py"))
    assert '[project]\nname = "herbarium"' in (fork / "pyproject.toml").read_text()
    lines = [
        f"fit --config {kept} {SHORT} --run_dir run",
        "validate --ckpt_path run --trainer.limit_val_batches 1",
    ]
    assert "python -m herbarium predict" in run_lines(fork, lines, "herbarium").stdout
    assert read_json("run/summary.json")["steps"] == 2


@pytest.mark.parametrize("path", sorted(REPOSITORY.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws(path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    executed = nbclient.execute(nbformat.read(path, as_version=4), timeout=600)
    outputs = [output for cell in executed.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any("Error:" in output.get("text", "") for output in outputs)

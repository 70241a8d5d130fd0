"""The real `lightning` package beside ours, in either order of import."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import pytorch_lightning as pl

from tests import theirs
from tests.engine.test_their_code import FIT, TRAITS, assert_same_weights
from tests.engine.test_their_configs import SGD
from tests.ranks import loopback, run_ranks
from tests.run import REPOSITORY, cli, read_csv

pytestmark = pytest.mark.slow
LINES = TRAITS | {"cli": f"ForCli {SGD} --lr_scheduler ExponentialLR --lr_scheduler.gamma 0.5"}
LINES = {name: f"{FIT}{line}".replace("tests.theirs", "mine") for name, line in LINES.items()}
NOTEBOOK = """
import {first}, mine, shlex, sys, torch
torch.manual_seed(0)
model, data = mine.fitted(), mine.Data()
import project, project.cli, lightning, pytorch_lightning, tests.plain
assert lightning.Trainer is pytorch_lightning.Trainer and lightning.Trainer.__module__.startswith("{serves}.")
assert "installed" in lightning.__file__
for name, line in {lines}.items():
    assert project.cli.main(shlex.split(f"{{line}} --run_dir {runs}/{{name}}")) == {status}
keys = {{"trainer.max_epochs": 3, "trainer.accelerator": "cpu"}}
callbacks = [tests.plain.Stop(), lightning.pytorch.callbacks.EarlyStopping("val_loss", patience=9)]
project.fit((), keys, run_dir="{runs}/objects", model=model, data=data, callbacks=callbacks)
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
    subprocess.run([*pip, f"lightning=={pl.__version__}"], check=True, capture_output=True)
    return folder


def write_mine(name="lightning"):
    code = Path(theirs.__file__).read_text()
    if name != "lightning":
        code = code.replace("import lightning as", f"import {name} as").replace("lightning.pytorch", name)
    Path("mine.py").write_text(code)


def python(*words, path=(), status=0, **variables):
    variables |= {"PYTHONPATH": os.pathsep.join(map(str, [*path, REPOSITORY, "."]))}
    variables |= {
        "MASTER_ADDR": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": loopback(),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    done = subprocess.run(
        [sys.executable, *words], env=os.environ | variables, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_a_run_goes_on_under_the_other_name_and_the_other_order(installed):
    def notebook(first, name, runs, stop=""):
        write_mine(name)
        serves, status = "lightning" if first != "project" else "pytorch_lightning", 143 if stop else 0
        code = NOTEBOOK.format(first=first, serves=serves, lines=LINES, runs=runs, status=status)
        assert "not exact" not in python("-c", code, path=[installed], status=status, STOP=stop)

    notebook("project", "pytorch_lightning", "whole")
    notebook("lightning", "lightning", "run", "train 3")
    notebook("project", "lightning", "run", "train 9")
    notebook("lightning, project", "pytorch_lightning", "run")
    for name in [*LINES, "objects"]:
        assert_same_weights(f"run/{name}", f"whole/{name}")


def test_two_copies_that_are_both_loaded_get_the_import_to_put_first(installed):
    write_mine()
    code = "import pytorch_lightning, mine, project; project.fit(model=mine.Finetuned(), data=mine.Data())"
    assert "Put `import project` before" in python("-c", code, path=[installed], status=1)


@pytest.mark.parametrize("trait", LINES)
def test_a_stopped_run_on_two_processes_ends_as_the_unbroken_one(trait):
    write_mine()
    for run, stop in [("whole", ""), ("run", "train 2"), ("run", "train 5"), ("run", "")]:
        ended = run_ranks(f"{LINES[trait]} --run_dir {run}", 2, STOP=stop, prepare=enter_folder)
        assert ended.statuses == [143 if stop else 0] * 2, ended.out
    assert_same_weights("run", "whole")


def enter_folder(rank):
    sys.path.insert(0, os.getcwd())


@pytest.mark.parametrize("is_installed", [True, False])
def test_the_commands_children_and_their_spawned_workers_know_the_name(installed, is_installed):
    write_mine()
    options = "--data.spawned true --trainer.devices 2 --trainer.strategy ddp --trainer.max_epochs 2"
    line = f"{LINES['finetuned']} {options} --run_dir run"
    assert "Finished 6 steps" in python("-m", "project", *line.split(), path=[installed] * is_installed)


def test_a_sweeps_workers_know_the_name():
    line = f"{FIT}Loose --trainer.max_epochs 1 --trainer.devices 2".replace("fit", "sweep", 1)
    cli(f"{line} --vary model.shape.width=2,3 --run_dir sweep")
    assert [row["error"] for row in read_csv("sweep/trials.csv")] == ["", ""]

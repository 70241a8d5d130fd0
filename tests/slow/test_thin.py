"""Thin projects at work, on the library in their own wheel."""

import shutil
import sys
from pathlib import Path

import pytest
import torch

from tests.fork.projects import call, commit, copy_checkout, edit, library_of
from tests.run import REPOSITORY, checkpoint, cli, read_csv, read_json

pytestmark = pytest.mark.slow
# One process for many commands, since importing torch takes longer than most of them.
LINES = """
import my_birds, project.cli, shlex, sys
sys.exit(any(project.cli.main(shlex.split(line)) for line in sys.argv[1:]))
"""
SMALL = "--data.image_size 8 --data.batch_size 4 --trainer.max_epochs 2 --trainer.accelerator cpu"


def run_lines(*lines):
    quoted = " ".join(f"'{line}'" for line in lines)
    return call(f"python -c '{LINES}' {quoted}", "my-birds", path=[library_of("my-birds")])


def assert_same_weights(one, other):
    torch.testing.assert_close(checkpoint(one)["state_dict"], checkpoint(other)["state_dict"], rtol=0, atol=0)


def test_every_command_works_under_its_own_name_and_ends_on_the_templates_weights(photos):
    cli("new my-birds --tasks image --thin")
    line = f"--config image --data.root {photos} {SMALL}"
    threads = torch.get_num_threads()
    cli(f"fit {line} --run_dir template --runtime.threads 1"), torch.set_num_threads(threads)
    out = run_lines(
        f"check {line}",
        f"fit {line} --run_dir run --runtime.threads 1",
        "validate --ckpt_path run",
        f"predict --ckpt_path run --input {photos} --tta true --explain why",
        "export --ckpt_path run",
        f"fit {line} --model ImageClassifier --config trainer/ema --data.augment_on device --run_dir ema",
        f"sweep {line} --folds 2 --trainer.devices 2 --run_dir sweep",
        f"predict --ckpt_path sweep --input {photos} --output mean.csv",
        "compare run sweep",
        f"lr_find {line}",
        f"benchmark {line} --steps 2",
    )
    assert_same_weights("my-birds/run", "template")
    assert "python -m my_birds validate --ckpt_path run\n" in out
    assert "-m project" not in out
    assert checkpoint("my-birds/ema")["model"]["class_path"] == "my_birds.model.ImageClassifier"
    assert Path("my-birds/run/source/my_birds/model.py").exists()
    assert len(read_csv("my-birds/mean.csv")) == 30
    two = f"python -m my_birds fit {line} --config trainer/ddp --run_dir two"
    assert "World: 2 processes" in call(two, "my-birds", path=[library_of("my-birds")])


def test_after_an_update_both_edits_hold_and_an_earlier_run_goes_on(photos):
    checkout, own = copy_checkout("checkout"), Path("my-birds").absolute()
    call(f"python -m project new {own} --tasks image --thin", checkout)
    line = f"fit --config image --data.root {photos} {SMALL} --schedule null"
    run_lines(f"{line} --run_dir runs/whole --trainer.max_epochs 3", f"{line} --run_dir runs/a")
    building, loading = "        return self.backbone.spec\n", "        super().__init__(**kwargs)\n"
    edit(own / "my_birds/model.py", building, f'        print("my edit")\n{building}')
    edit(checkout / "project/tasks/image/model.py", loading, f'{loading}        print("their edit")\n')
    edit(checkout / "project/engine/summary.py", "Finished", "Completed")
    commit(own)
    call(f"python -m project new {own} --update", checkout)
    out = run_lines("fit --run_dir runs/a --trainer.max_epochs 3")
    assert all(words in out for words in ("my edit", "their edit", "Completed 18 steps"))
    assert_same_weights(own / "runs/a", own / "runs/whole")


def test_the_tasks_together_pass_their_types_and_tests():
    cli("new my-birds --thin")
    library = library_of("my-birds")
    call(f"mypy --cache-dir {REPOSITORY}/.mypy_cache", "my-birds", path=[library])
    assert "4 passed" in call("python -m pytest", "my-birds", path=[library])


def test_it_installs_in_a_new_environment_without_the_checkout():
    checkout, own = copy_checkout("checkout"), Path("my birds").absolute()
    call(f"python -m project new '{own}' --tasks image --thin", checkout)
    shutil.rmtree(checkout)
    try:
        call(f"make lint test PYTHON={sys.executable}", own)
        call(".venv/bin/python -m my_birds fit --config image --trainer.max_epochs 2 --run_dir run", own)
        assert f"{own}/.venv" in call(".venv/bin/python -c 'import project; print(project)'", own)
    finally:
        shutil.rmtree(own / ".venv", ignore_errors=True)  # it is several gigabytes
    assert read_json(own / "run/summary.json")["val/acc"] > 0.8

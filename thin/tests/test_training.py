"""Each task trains for a moment on its demo data, and its checkpoint gives the same score again."""

import json

import pytest

from my_project import fit
from project.cli import main


@pytest.mark.parametrize("config", ["image"])
def test_a_short_run_is_scored_again(config, tmp_path):
    short = {"trainer.max_steps": 4, "trainer.limit_val_batches": 2, "trainer.precision": "32-true"}
    run = fit(config, short | {"pictures": False}, run_dir=tmp_path / "run")
    assert run.summary["steps"] == 4

    scores, last = tmp_path / "scores.json", run.folder / "checkpoints/last.ckpt"
    words = ["--ckpt_path", str(last), "--output", str(scores), "--trainer.limit_val_batches", "2"]
    assert main(["validate", *words]) == 0
    assert json.loads(scores.read_text())["val/loss"] == pytest.approx(run.summary["val/loss"], rel=0.01)

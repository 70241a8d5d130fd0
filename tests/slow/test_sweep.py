"""Sweeps that are stopped, that use several processes, and of the other tasks and kinds of label."""

import shutil
from pathlib import Path

import pytest

from tests import make
from tests.run import TROUBLE, cli, read_csv, read_json, tiny

pytestmark = pytest.mark.slow


def scores(folder):
    rows = read_csv(f"{folder}/trials.csv")
    return [{name: cell for name, cell in row.items() if "seconds" not in name} for row in rows]


def test_a_search_that_is_stopped_and_extended_equals_a_whole_one(photos, monkeypatch):
    line = f"sweep {tiny('image', photos)} {TROUBLE} --vary model.optimizer.lr=log:1e-4:1"
    line += " --vary model.optimizer=SGD,AdamW --checkpoint.monitor val/loss --trainer.max_epochs 1"
    cli(f"{line} --trials 7 --run_dir whole")
    cli(f"{line} --trials 5 --run_dir parts")
    with monkeypatch.context() as patch:
        patch.setenv("TROUBLE", "SIGTERM train 3")
        cli(f"{line} --trials 7 --run_dir parts", 143)
    cli(f"{line} --trials 7 --run_dir parts")
    assert scores("parts") == scores("whole")
    assert len({row["mean/val/loss"] for row in scores("whole")}) == 7


def test_two_processes_score_as_one(photos):
    line = f"sweep {tiny('image', photos)} --folds 2 --seeds 2"
    cli(f"{line} --run_dir one")
    cli(f"{line} --run_dir two --trainer.devices 2")
    one, two = read_json("one/summary.json"), read_json("two/summary.json")
    assert two["mean/val/loss"] == pytest.approx(one["mean/val/loss"], rel=1e-4)
    assert len({read_json(path)["val/loss"] for path in Path("two").glob("*/*/summary.json")}) == 4
    assert len(read_csv("two/out_of_fold.csv")) == 30


@pytest.mark.parametrize(
    ("kind", "columns"),
    [
        ("tags", "path label prediction blue green red fold"),
        ("numbers", "path price dose price_prediction dose_prediction fold"),
    ],
)
def test_tags_and_numbers_have_their_own_columns(kind, columns):
    table = make.mixtures(Path("data").absolute(), 24)[kind]
    options = "--data.label_columns [price,dose]" if kind == "numbers" else ""
    cli(f"sweep {tiny('image', table)} --data.label_kind {kind} {options} --folds 2 --run_dir s")
    assert list(read_csv("s/out_of_fold.csv")[0]) == columns.split()
    assert len(read_csv("s/suspects.csv")) == 24
    cli("predict --ckpt_path s --input data/0.png")


@pytest.mark.parametrize(
    "task",
    [
        "image",
        "video",
        "segmentation",
    ],
)
def test_the_mean_of_equal_runs_scores_and_predicts_as_one_of_them(task, roots):
    cli(f"sweep {tiny(task, roots[task])} --folds 2 --run_dir s")
    one, other = sorted(Path("s").glob("*/*/checkpoints/last.ckpt"))
    other.write_bytes(one.read_bytes())
    folder = roots[task] if roots[task].is_dir() else roots[task].parent
    source = next(path for path in sorted(folder.rglob("*")) if path.suffix in (".png", ".mp4"))
    copy = shutil.copytree(folder, Path("copy")) / roots[task].relative_to(folder)
    for name, path in (("one", one), ("mean", "s")):
        cli(f"test --ckpt_path {path} --data.root {copy} --output {name}.json")
        cli(f"predict --ckpt_path {path} --input {source} --output {name}")
    assert read_json("mean.json")["test/acc"] == pytest.approx(read_json("one.json")["test/acc"])
    assert Path("mean").exists()

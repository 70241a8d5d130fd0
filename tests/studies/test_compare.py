import json
import shutil
from pathlib import Path

import pytest
from matplotlib.axes import Axes
from PIL import Image

from tests import make
from tests.run import cli, fit, read_csv, read_json


@pytest.fixture
def runs():
    """One that has finished, one that has not, and one that has logged nothing."""
    for name, rate in (("a", 0.1), ("b", 0.2), ("c", 0.3)):
        Path("runs", name).mkdir(parents=True)
        config = {"model": {"class_path": "gone.Model", "init_args": {"lr": rate, "width": 8}}}
        Path("runs", name, "config.yaml").write_text(json.dumps(config))
    Path("runs/a/metrics.csv").write_text("step,epoch,val_loss\n1,1,0.9\n2,2,0.5\n")
    Path("runs/a/summary.json").write_text('{"val_loss": 0.5, "steps": 2}')
    Path("runs/b/metrics.csv").write_text("step,epoch,val_loss\n1,1,0.75\n3,2,\n")
    return "runs/a runs/b runs/c"


def test_scores_stand_beside_the_settings_that_differ(runs, monkeypatch):
    drawn = []
    monkeypatch.setattr(Axes, "plot", lambda _, x, y, style, label: drawn.append((label, x, y)))
    lines = [line.split() for line in cli(f"compare {runs}").out.splitlines()]
    assert lines[:3] == [["run", *"abc"], ["model.lr", "0.1", "0.2", "0.3"], ["val_loss", "0.5", "0.75", "-"]]
    assert ["finished", "True", "False", "False"] in lines
    assert ["steps", "2", "3", "-"] in lines
    assert drawn == [("a", (1, 2), (0.9, 0.5)), ("b", (1,), (0.75,))]
    assert Image.open("compare.png").format == "PNG"


def test_a_folder_stands_for_the_runs_in_it_and_what_is_no_run_is_passed_over(runs):
    Path("runs/pictures").mkdir()
    Path("runs/begun").mkdir()
    Path("runs/begun/sweep.json").write_text("{}")
    cli("compare runs --output all.csv")
    assert [row["run"] for row in read_csv("all.csv")] == ["a", "b", "begun", "c"]
    assert "no run in runs/pictures" in cli(f"compare {runs} runs/begun runs/pictures --output a.csv").err
    assert "model.width" not in read_csv("a.csv")[0]


def test_runs_on_other_samples_and_classes_are_counted_and_warned_of(photos, trained):
    more = shutil.copytree(photos, Path("more"))
    for number in range(5):
        make.picture(more / f"grey/{number}.png")
    fit("image", more, "--trainer.max_epochs 1")
    warnings = cli(f"compare {trained('image')} run --output c.csv").err
    counts = [
        [row[name] for name in ("train samples", "val samples", "classes")] for row in read_csv("c.csv")
    ]
    assert counts == [["24", "6", "3"], ["28", "7", "4"]]
    assert "different validation sets" in warnings
    assert "not all of them know grey" in warnings


def test_the_table_of_real_runs(photos):
    for rate in ("0.01", "0.03"):
        fit("image", photos, f"--model.optimizer.lr {rate} --trainer.max_epochs 1", rate)
    assert not cli("compare 0.01 0.03 --output table.csv").err
    for row in read_csv("table.csv"):
        assert row["run"] == row["model.optimizer.lr"]
        assert float(row["val/loss"]) == read_json(f"{row['run']}/summary.json")["val/loss"]
        assert "model.dropout" not in row


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("runs/a/metrics.csv", "There is no run in"),
        ("runs/a nowhere", "There is no folder nowhere"),
        ("runs --output runs/a/metrics.csv", "overwrite its own input"),
        ("runs/a --output a.txt", ".png or .csv"),
        ("runs/a --output runs/a/metrics.csv", "overwrite its own input"),
        ("runs/c", "damaged"),
    ],
)
def test_mistakes(runs, words, message):
    Path("runs/c/summary.json").write_text("{")
    assert message in cli(f"compare {words}", status=1).err

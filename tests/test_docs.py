import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests import make, manual
from tests.run import REPOSITORY, assert_same_run, cli, column, fit, read_csv, read_json

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/**/*.md"))]


@pytest.fixture
def tutorial(tutorial_files):
    """The tutorial's files, and a table that it can learn."""
    tutorial_files("docs/tutorial.md")
    numbers = np.random.default_rng(0).normal(size=(200, 4))
    np.savetxt("banknotes.csv", np.c_[numbers, numbers[:, 0] + numbers[:, 3] > 0], "%g", ",")


def test_the_tutorial_learns_the_banknotes(tutorial, real_data):
    shutil.copy(next(real_data.glob("banknote/*.csv")), "banknotes.csv")
    for line in manual.commands("docs/tutorial.md"):
        cli(line)
    assert read_json("scores.json")["val/acc"] >= 0.98
    assert read_json("sine.json")["val_loss"] < 0.05
    exec(next(block for block in manual.blocks("docs/tutorial.md", "python") if "project.fit" in block), {})
    assert len(list(Path("runs").glob("*_Regression/summary.json"))) == 1
    said, true = read_csv("predictions.csv"), np.loadtxt("banknotes.csv", delimiter=",")[:, 4]
    assert np.mean([int(row["label"]) for row in said] == true) >= 0.98


def test_the_tutorials_task_gets_the_rest_for_nothing(tutorial, monkeypatch):
    config = "--config configs/two_branch.yaml --data.root banknotes.csv --trainer.accelerator cpu"
    line = f"fit {config} --trainer.callbacks+ tests.parts.Trouble"
    cli(f"{line} --run_dir whole")
    monkeypatch.setenv("TROUBLE", "SIGTERM train 6")
    cli(f"{line} --run_dir run", status=143), cli(f"{line} --run_dir run")
    assert_same_run("run", "whole")
    assert Path("run/curves.png").exists()
    Path("new.csv").write_text("3;0;0;3,5\n-3;0;0;-3,5\n")
    cli("predict --ckpt_path run --input new.csv")
    assert [(row["path"], row["label"]) for row in read_csv("predictions.csv")] == [
        ("row 1", "1"),
        ("row 2", "0"),
    ]
    cli(f"check {config}"), cli("export --ckpt_path run")


def test_the_tutorials_task_can_be_timed(tutorial):
    config = "--config configs/two_branch.yaml --data.root banknotes.csv --trainer.accelerator cpu"
    cli(f"fit {config} --config trainer/profile --run_dir run"), cli(f"benchmark {config} --steps 2")
    assert Path("run/trace_rank0.json").exists()
    assert read_json("benchmark.json")["steps"] == 2


def test_the_python_and_onnx_examples_agree(trained, capsys):
    shutil.copytree(trained("image"), "runs/my_run")
    make.picture("photo.jpg", make.COLOURS["green"], (40, 30))
    for line in manual.commands("docs/guides/export.md"):
        cli(line)
    for block in manual.blocks("docs/guides/export.md", "python"):
        exec(block, {})
    ours, theirs = capsys.readouterr().out.splitlines()
    assert f"'label': '{theirs}'" in ours


def test_the_example_schedule(photos, tmp_path, monkeypatch):
    manual.write_files("docs/guides/schedules.md", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    run = fit("image", photos, "--schedule my_schedules.InverseRoot --schedule.steady_steps 4").folder
    assert column(run, "lr") == pytest.approx([0.02 * min((4 / step) ** 0.5, 1) for step in range(1, 13)])


def test_the_speed_pages_commands():
    for line in manual.commands("docs/speed.md"):
        cli(f"{line} --trainer.accelerator cpu")
    assert read_json("benchmark.json")["mode"] == "inference"
    assert {"data", "forward", "backward", "optimizer"} <= {
        event["name"] for event in read_json("runs/profile/trace_rank0.json")["traceEvents"]
    }


def test_the_schedule_page_shows_each_overlay_as_it_is():
    page = (REPOSITORY / "docs/guides/schedules.md").read_text()
    for overlay in REPOSITORY.glob("configs/schedules/*.yaml"):
        assert overlay.read_text().partition("\n")[2].strip() in page
        assert f"pictures/{overlay.stem}.png" in page


@pytest.mark.parametrize("page", [p for p in PAGES if p.stem != "tutorial"], ids=lambda page: page.name)
def test_the_configs_and_keys_in_a_pages_commands_exist_and_its_links_lead_somewhere(page):
    for line in manual.commands(page):
        if line.startswith("fit") and "--config" in line and "--help" not in line:
            cli(f"{line} --print_config")
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings
        ], anchor


@pytest.mark.parametrize("path", sorted(REPOSITORY.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_are_stored_without_outputs(path):
    assert not any(cell.get("outputs") for cell in json.loads(path.read_text())["cells"])

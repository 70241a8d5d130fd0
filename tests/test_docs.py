import dataclasses
import importlib
import json
import re
import shutil
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch

import project
from project import data, models, nets, spec
from project.core import PACKAGE, PROGRAM
from tests import make, manual
from tests.run import REPOSITORY, assert_same_run, cli, column, fit, left_out, read_csv, read_json

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/**/*.md"))]
GUIDE = "docs/guides/own_task.md"
NOTES = "--config notes --data.root banknotes.csv --trainer.accelerator cpu"


@pytest.fixture
def own_tasks(tmp_path, monkeypatch):
    """The guide's files as a thin project, and a table that its last task can learn."""
    manual.write_files(GUIDE, tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    package = importlib.import_module("my_birds")  # a full copy may have that name itself
    monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path / "my_birds")])
    monkeypatch.setattr(PROGRAM, "package", "my_birds")
    monkeypatch.setattr(PROGRAM, "folder", tmp_path / "my_birds")
    numbers = np.random.default_rng(0).normal(size=(200, 4))
    np.savetxt("banknotes.csv", np.c_[numbers, numbers[:, 0] + numbers[:, 3] > 0], "%g", ",")
    yield
    for name in {"my_birds", *(f"my_birds.{path.stem}" for path in tmp_path.glob("my_birds/*.py"))}:
        if name != PACKAGE:
            sys.modules.pop(name, None)


def run_commands(page, word="", fit_options=""):
    for line in manual.commands(page):
        if word in line:
            cli(f"{line} {fit_options}" if line.startswith(("fit", "check")) else line)


def test_the_tutorial_goes_from_photos_to_predictions(capsys):
    for colour in ("red", "blue"):
        make.picture(f"new_photos/{colour}.jpg", make.COLOURS[colour], (40, 30))
        for number in range(10):
            make.picture(f"photos/{colour}/{number}.jpg", make.COLOURS[colour], (40 + number, 30))
    small = "--model.backbone ConvNet --model.pretrained false --data.image_size 16 --model.optimizer.lr 0.3"
    run_commands("docs/tutorial.md", fit_options=small)
    exec(*manual.blocks("docs/tutorial.md", "python"), {})
    assert [row["label"] for row in read_csv("predictions.csv")] == ["blue", "red"]
    assert capsys.readouterr().out.split() == ["new_photos/blue.jpg", "blue", "new_photos/red.jpg", "red"]


def test_the_guides_autoencoder_learns(own_tasks):
    for number in range(10):
        make.picture(f"photos/{number}.jpg", make.COLOURS["red"], (40 + number, 30))
    run_commands(GUIDE, "autoencoder", "--data.image_size 8 --data.batch_size 2 --trainer.max_epochs 5")
    losses = [float(row["loss"]) for row in read_csv("losses.csv")]
    assert len(losses) == 10
    assert Path("runs/autoencoder/reconstructions.png").exists()
    assert max(losses) < column("runs/autoencoder", "val/loss")[0] / 2


def test_the_guides_keypoints_are_found_in_each_photos_own_pixels(own_tasks):
    Path("photos").mkdir()
    lines = ["path,beak_x,beak_y,tail_x,tail_y"]
    for width in range(100, 300, 20):
        make.picture(f"photos/{width}.png", size=(width, 50), seed=width)
        lines.append(f"photos/{width}.png,{0.2 * width},10,{0.7 * width},40")
    Path("points.csv").write_text("\n".join(lines))
    small = "--model.backbone test_resnet --model.pretrained false --model.freeze true --data.image_size 32"
    rate = (
        "--model.optimizer AdamW --model.optimizer.lr 0.1 --data.batch_size 4 --checkpoint.every_n_epochs 20"
    )
    run_commands(GUIDE, "keypoints", f"{small} {rate}")
    found = read_csv("found.csv")
    assert [row["point"] for row in found] == ["beak", "tail"] * 10
    for row in found:
        width, (x, y) = int(Path(row["path"]).stem), {"beak": (0.2, 10), "tail": (0.7, 40)}[row["point"]]
        assert (float(row["x"]) / width, float(row["y"]) / 50) == pytest.approx((x, y / 50), abs=0.05)
    assert Path("keypoints.onnx").exists()
    Path("points.csv").write_text("\n".join([*lines, "photos/100.png,1,,3,4"]))
    assert "line 12" in cli("check --config keypoints --data.root points.csv", status=1).err


def test_the_guides_tasks_are_short():
    sources, configs = manual.blocks(GUIDE, "python"), manual.blocks(GUIDE, "yaml")
    assert max((code + config).count("\n") for code, config in zip(sources, configs, strict=True)) < 100


def test_the_guides_last_task_learns_the_banknotes(own_tasks, real_data):
    shutil.copy(next(real_data.glob("banknote/*.csv")), "banknotes.csv")
    run_commands(GUIDE, "notes")
    assert read_json("scores.json")["val/acc"] >= 0.98
    cli("predict --ckpt_path runs/notes --input banknotes.csv")
    said, true = read_csv("predictions.csv"), np.loadtxt("banknotes.csv", delimiter=",")[:, 4]
    assert np.mean([int(row["label"]) for row in said] == true) >= 0.98


def test_the_guides_last_task_gets_the_rest_for_nothing(own_tasks, monkeypatch):
    line = f"fit {NOTES} --trainer.callbacks+ tests.parts.Trouble"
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
    cli(f"check {NOTES}"), cli("export --ckpt_path run")


def test_the_guides_last_task_can_be_timed(own_tasks):
    cli(f"fit {NOTES} --config trainer/profile --run_dir run"), cli(f"benchmark {NOTES} --steps 2")
    assert Path("run/trace_rank0.json").exists()
    assert read_json("benchmark.json")["steps"] == 2


def test_the_example_metric(own_tasks):
    (method,) = manual.blocks("docs/guides/editing.md", "python")
    with open("my_birds/notes.py", "a") as file:
        file.write(textwrap.indent(method, "    "))
    cli(f"fit {NOTES} --trainer.max_epochs 1 --run_dir run")
    matrix = np.loadtxt("run/confusion.csv", delimiter=",", skiprows=1)[:, 1:] / 40
    chance = matrix.sum(0) @ matrix.sum(1)
    assert column("run", "val/kappa") == pytest.approx([(matrix.trace() - chance) / (1 - chance)], abs=1e-5)


def test_the_example_cache_holds_the_encoders_features(photos):
    (members,) = [own for own in manual.blocks("docs/reference/hooks.md", "python") if "cache_jobs" in own]
    names = {name: getattr(data, name) for name in ("FeatureCache", "ImageData", "read_image", "resize")}
    exec(f"class Cached(ImageData):\n{textwrap.indent(members, '    ')}", names)
    cached = names["Cached"](root=str(photos), image_size=16, cache_dir="cache", num_workers=0)
    model = models.ImageClassifier(backbone=nets.ConvNet(), pretrained=False, freeze=True)
    project.fit(overrides={"trainer.max_epochs": 1, "pictures": False}, model=model, data=cached)
    expected = model.cpu().eval().backbone(cached.encoder_input(0)[None])[0]
    torch.testing.assert_close(cached.load(0, False)["input"], expected, rtol=0, atol=1e-4)


def test_a_script_moves_over(tmp_path, monkeypatch):
    Path("mine.py").write_text("from tests.plain import Regression as MyModule, LineData as MyData")
    monkeypatch.syspath_prepend(tmp_path)
    exec(*manual.blocks("docs/modules.md", "python"), {})
    assert read_json("runs/first/summary.json")["epochs"] == 10
    del sys.modules["mine"]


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


def test_the_schedule_page_shows_each_overlay():
    page = (REPOSITORY / "docs/guides/schedules.md").read_text()
    for overlay in REPOSITORY.glob("configs/schedules/*.yaml"):
        assert f"`schedules/{overlay.stem}`" in page
        assert f"pictures/{overlay.stem}.png" in page


def test_the_reference_has_every_public_name_and_field():
    homes = ("", ".models", ".data", ".nets", ".optim", ".callbacks")
    sources = (Path(importlib.import_module(PACKAGE + home).__file__).read_text() for home in homes)
    names = {name for source in sources for name in re.findall(r"import (\w+) as \1", source)}
    names |= {field.name for kind in (spec.DataSpec, spec.InputSpec) for field in dataclasses.fields(kind)}
    assert len(names) > 50
    assert not names - set(re.findall(r"`(\w+)", (REPOSITORY / "docs/reference/hooks.md").read_text()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        if left_out(path):
            continue
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings
        ], anchor


@pytest.mark.parametrize("page", [p for p in PAGES if p.stem != "own_task"], ids=lambda page: page.name)
def test_the_configs_and_keys_in_a_pages_commands_exist(page):
    for line in manual.commands(page):
        if line.startswith("fit") and "--config" in line and "--help" not in line:
            cli(f"{line} --print_config")


@pytest.mark.parametrize("path", sorted(REPOSITORY.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_are_stored_without_outputs(path):
    assert not any(cell.get("outputs") for cell in json.loads(path.read_text())["cells"])

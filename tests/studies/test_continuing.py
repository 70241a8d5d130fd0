"""A sweep reuses a run only if its config and its data are the same."""

import os
import shutil
from pathlib import Path

import pytest
import torch

from project.data import ImageData
from project.engine.fit import resolve_config
from project.studies.inputs import Inputs
from project.studies.trial import Trial
from tests import make
from tests.run import REPOSITORY, cli, tiny


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Two trials, each with its own photos and optimizer."""
    home = tmp_path_factory.mktemp("continued")
    roots = [make.photos(home / "live" / name, 4) for name in "ab"]
    line = f"sweep {tiny('image', None)} --trainer.max_epochs 1 --run_dir {home}/live/s"
    line += f" --vary data.root={roots[0]},{roots[1]}"
    cli(line)
    shutil.copytree(home / "live", home / "kept")
    return home, line


@pytest.fixture
def finished(original):
    """The same, put back as it was by a copy that keeps the files' times."""
    home, line = original
    shutil.rmtree(home / "live")
    return shutil.copytree(home / "kept", home / "live"), line


def test_nothing_is_trained_again_and_each_root_is_listed_once(finished, monkeypatch):
    (home, line), listed, read = finished, [], ImageData.read
    monkeypatch.setattr(ImageData, "read", lambda self, root: listed.append(root) or read(self, root))
    assert "/seed_0" not in cli(f"{line} --data.num_workers 1").out
    assert listed == [home / "a", home / "b"]


def test_a_new_mapping_is_refused(finished):
    refusal = cli(f"{finished[1]} --model.class_weights '{{red: 5}}'", 1).err
    assert "model.class_weights.red was None, not 5" in refusal


def test_a_setting_of_a_later_trial_is_refused():
    line = f"sweep {tiny('image', make.photos('photos', 4))} --trainer.max_epochs 1 --run_dir s"
    line += " --config own.yaml --vary model.optimizer=SGD,AdamW"
    Path("own.yaml").write_text("model.optimizer.eps: 0.001")
    cli(line)
    Path("own.yaml").write_text("model.optimizer.eps: 0.002")
    assert "in trial_001, model.optimizer.eps was 0.001, not 0.002" in cli(line, 1).err


def test_a_later_trials_new_sample_is_refused(finished):
    home, line = finished
    make.picture(home / "b/red/new.png")
    assert "no longer those in" in cli(line, 1).err


def test_edited_pixels_are_refused_unless_the_user_vouches_for_them(finished):
    home, line = finished
    make.picture(home / "b/red/0.png")
    refusal = cli(line, 1).err
    assert "The files of data have changed since trial_001 began" in refusal
    os.remove(refusal.split()[-1].rstrip("."))
    cli(line)
    make.picture(home / "a/red/0.png")
    assert "since trial_000 began" in cli(line, 1).err


def test_trials_with_other_validation_samples_are_warned_of(photos):
    line = f"sweep {tiny('image', photos)} --trainer.max_epochs 1 --run_dir s --vary data.split_seed=0,1"
    assert "different validation sets" in cli(line).err


def stamps(task, root, **keys):
    config = resolve_config(REPOSITORY / f"tests/configs/{task}.yaml", {"data.root": str(root), **keys})
    inputs = Inputs(Path("s"))
    inputs.note(Trial(0, {}, config=config))
    return inputs.stamps["trial_000"]


def touch(path):
    os.utime(path, ns=(0, path.stat().st_mtime_ns + 1000))


def test_a_mask_counts(scenes):
    root = shutil.copytree(scenes, Path("scenes"))
    before = stamps("segmentation", root)
    touch(next(path for path in root.rglob("*.png") if "masks" in path.parts))
    assert stamps("segmentation", root) != before


def test_a_table_counts_by_its_content_with_its_files_and_not_their_neighbours():
    rows = [f"{path},{path.parent.name},{path.stem}" for path in sorted(make.photos("photos").glob("*/*"))]
    (table := Path("table.csv")).write_text("\n".join(["path,label,group", *rows]))
    before = stamps("image", table)
    touch(table)
    make.picture("photos/red/unlisted.png")
    assert stamps("image", table) == before
    touch(Path("photos/red/0.png"))
    assert (touched := stamps("image", table)) != before
    table.write_text(table.read_text().replace("red,0", "red,1"))
    assert stamps("image", table) != touched


def test_runs_and_litter_among_the_data_do_not_count_but_starting_weights_do():
    torch.save({}, "weights.pt")
    keys = {"model.pretrained": "weights.pt", "init_from": "weights.pt"}
    before = stamps("image", root := make.photos("photos"), **keys)
    (root / "red/.DS_Store").touch()
    (root / "red/run").mkdir()
    for name in (".lock", "metrics.csv"):
        (root / "red/run" / name).touch()
    touch(Path("weights.pt"))
    after = stamps("image", root, **keys)
    assert {key for key in before if before[key] != after[key]} == keys.keys()

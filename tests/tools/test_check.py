import shutil
from pathlib import Path

import pytest
from PIL import Image

from tests import make
from tests.parts import seen
from tests.run import cli, fit, read_csv, tiny


@pytest.mark.parametrize(
    ("task", "words"), [("image", "24 6"), ("video", "seconds"), ("segmentation", "height 18 21 24")]
)
def test_clean_data_passes_with_a_contact_sheet(roots, task, words):
    result = cli(f"check {tiny(task, roots[task])}")
    assert words in " ".join(result.out.split())
    assert result.err == ""
    assert Image.open("check.png").width > 1000


def test_every_problem_is_reported_at_once():
    make.photos(".", count=4, suffix="jpg")
    Path("red/0.jpg").write_bytes(Path("red/0.jpg").read_bytes()[:-40])
    Path("red/1.jpg").write_bytes(b"")
    shutil.copy("blue/0.jpg", "blue/3.jpg")
    rows = [
        f"{c}/{n}.jpg,{c},{'val' if n == 3 else 'train'},{c}{n % 3}" for c in make.COLOURS for n in range(4)
    ]
    rows += ["gone.jpg,red,train,x", "green/0.jpg,,train,x", "green/1.jpg,red,train,green1"]
    Path("list.csv").write_text("\n".join(["path,label,split,group", *rows]))
    error = cli(f"check {tiny('image', 'list.csv')}", status=1).err
    for problem in ("red/0.jpg", "red/1.jpg", "row 14", "left out: 15", "two labels", "blue0, green0, red0"):
        assert problem in error
    assert "identical: blue/0.jpg (train), blue/3.jpg (val)" in error
    assert error.count("Error:") == 4


@pytest.mark.parametrize(
    ("command", "status"), [("check", 1), ("fit", 1), ("check", 0), ("fit --trainer.max_steps 1", 0)]
)
def test_a_fault_that_many_files_share_is_told_once(command, status):
    for number in range(5):
        Path(make.photos("photos", 1), f"red/scan {number}.png").write_text("text")
    make.photos("photos", 4)
    skipping = "" if status else "--data.skip_unreadable true"
    error = cli(f"{command} {tiny('image', 'photos')} {skipping}", status).err
    assert error.count("not an image") == error.count("5 have this fault") == 1


def test_an_unreadable_sample_stops_fit_before_training():
    (make.photos("photos") / "red/3.png").write_text("text")
    assert "red/3.png" in fit("image", "photos", status=1).err
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "caching", ["", "--model.freeze true --data.cache_features true", "--data.cache_pixels true"]
)
def test_unreadable_samples_can_be_skipped_and_are_listed(caching):
    make.photos("photos/train", count=4), make.photos("photos/val", count=2)
    for name in ("train/red/3.png", "val/blue/0.png"):
        Path("photos", name).write_text("text")
    options = f"--data.skip_unreadable true --trainer.callbacks+ tests.parts.Witness {caching}"
    assert "Skipped 2 unreadable" in fit("image", "photos", options).err
    assert len(Path("run/unreadable.txt").read_text().splitlines()) == 2
    assert [len(rows) for rows in seen("run")["rows"]] == [4] * 6


def test_odd_class_names_stay_text():
    names = ["=1+1", "[red]", "$x$", "a/b", "../x", "-1", "007", "NA", "猫", "\x1b[2J"]
    rows = [
        f"{make.picture(f'{n}_{copy}.png', seed=n)},{name}" for n, name in enumerate(names) for copy in "ab"
    ]
    Path("list.csv").write_text("\n".join(["path,label", *rows]), encoding="utf-8")
    out = fit("image", "list.csv", "--pictures true --trainer.logger true --trainer.max_epochs 1").out
    out += cli("validate --ckpt_path run --predictions each.csv").out
    assert all(name in out for name in names[:-1])
    assert "\x1b" not in out
    assert {row["label"] for row in read_csv("each.csv")} == {"'=1+1", *names[1:]}
    assert "=1+1" in cli("validate --ckpt_path run --data.root each.csv").out.split()

"""Files that do not lie where their table says."""

import ntpath
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from project import UserError
from project.data import ImageData
from project.data.images import IMAGES
from project.data.sources.manifest import read_inputs
from project.data.sources.source import TableSettings
from tests import make
from tests.data.listed import labels, read, touch, write
from tests.run import cli


@pytest.mark.parametrize("start", ["/data/upload/", "C:\\Users\\me\\", "../input/set/", "set/"])
def test_a_file_is_found_by_the_longest_end_of_its_path(start, caplog):
    touch("media/p1/view.jpg", "media/p2/view.jpg")
    table = write("list.csv", "photo,label", f"{start}p1/view.jpg,x", f"{start}p2/view.jpg,y")
    assert labels(read(table)) == {"media/p1/view.jpg": "x", "media/p2/view.jpg": "y"}
    assert not caplog.text


def test_a_shorter_end_finds_no_namesake_of_a_missing_file():
    touch("media/cats/1.jpg", "media/dogs/2.jpg", "test/3.jpg")
    with pytest.raises(UserError, match=r"row 3: there is no file '/old/cats/2\.jpg'"):
        read(write("list.csv", "path,label", "/old/cats/1.jpg,x", "/old/cats/2.jpg,x"))
    with pytest.raises(UserError, match="row 2: there is no file"):
        read(write("list.csv", "path,label", "/old/train/3.jpg,x"))


def test_files_that_share_only_their_names_with_the_table_get_a_warning(caplog):
    touch("download/1.jpg")
    assert labels(read(write("list.csv", "path,label", "/upload/1.jpg,x"))) == {"download/1.jpg": "x"}
    assert "by their names alone: /upload/1.jpg is download/1.jpg" in caplog.text


def test_letter_case_counts_unless_nothing_is_found_with_it():
    touch("all/0.png", "all/1.png", *(f"all/{n}.png" for n in range(2, 6)))
    table = write("list.csv", "ID,SICK", *(f"{n}.PNG,{n % 2}" for n in range(6)))
    assert labels(read(table)) == {f"all/{n}.png": str(n % 2) for n in range(6)}
    touch("all/a.png", "all/b.png")
    with pytest.raises(UserError, match="row 3: there is no file 'B'"):
        read(write("list.csv", "path,label", "a,x", "B,y"))


@pytest.mark.parametrize("name", ["{}_000010.jpg", "v_{}.jpg", "0a1f-img-{} (1).jpg"])
def test_a_file_is_found_by_a_name_that_holds_its_id(name):
    touch(*(name.format(own) for own in ("-a_b", "12", "123")))
    table = write("list.csv", "id,label", "-a_b,x", "12,y")
    assert labels(read(table)) == {name.format("-a_b"): "x", name.format("12"): "y"}


def test_an_id_must_be_in_one_name_and_in_the_place_of_the_others():
    touch("a_7.jpg", "b_8.jpg", "c_1.jpg", "c_2.jpg")
    with pytest.raises(UserError, match="row 4: there is no file '7'"):
        read(write("list.csv", "id,label", "a,x", "b,x", "7,y"))
    with pytest.raises(UserError, match=r"row 4: 'c' could be c_1\.jpg or c_2\.jpg"):
        read(write("list.csv", "id,label", "a,x", "b,x", "c,y"))


def test_an_image_beats_its_mask():
    touch("images/a.jpg", "annotations/trimaps/a.png")
    assert labels(read(write("list.csv", "id,label", "a,x"))) == {"images/a.jpg": "x"}


def test_a_loose_match_nearby_does_not_beat_file_root():
    touch("near/old/1.jpg", "far/new/1.jpg")
    index = read_inputs(
        write("near/list.csv", "path", "new/1.jpg"), IMAGES, TableSettings(file_root=Path("far"))
    )
    assert index.path(0).samefile("far/new/1.jpg")


def test_rows_without_a_file_can_be_skipped_unless_all_are():
    touch("a.jpg"), write("list.csv", "path,label", "a.jpg,x", "b.jpg,y")
    with pytest.raises(UserError, match=r"row 3: there is no file.*skip_unreadable true"):
        ImageData().read(Path("list.csv"))
    data = ImageData(skip_unreadable=True)
    assert labels(data.read(Path("list.csv"))) == {"a.jpg": "x"}
    assert ["row 3" in reason for reason in data.catalogue.skipped()] == [True]
    with pytest.raises(UserError, match=r"row 2: there is no file.*file_root changes that\.$"):
        data.read(write("list.csv", "path,label", "b.jpg,y"))


def test_names_keep_forward_slashes_on_windows(monkeypatch):
    touch("a/0.png", "a/1.png")

    def exists(path):
        return os.path.exists(path.replace("\\", "/"))

    windows = SimpleNamespace(
        **vars(os.path) | {"normpath": ntpath.normpath, "exists": exists, "isfile": exists}
    )
    monkeypatch.setattr(
        "project.data.sources.finder.os", SimpleNamespace(**vars(os) | {"sep": "\\", "path": windows})
    )
    assert list(labels(read(write("list.csv", "path,label", "a/0.png,x", "a\\1.png,y")))) == [
        "a/0.png",
        "a/1.png",
    ]


@pytest.mark.parametrize("output", ["out/deeper/p.csv", "../elsewhere/p.json"])
def test_a_table_of_predictions_can_be_trained_on(trained, output, monkeypatch):
    (make.photos("work/photos", 1) / "red/broken.png").write_text("text")
    run, home = trained("image"), Path("work").absolute()
    monkeypatch.chdir(home)
    cli(f"predict --ckpt_path {run} --input photos --output {output}", status=1)

    def names(**settings):
        return list(
            labels(ImageData(skip_unreadable=True, **settings).read(Path(os.path.abspath(home / output))))
        )

    expected = [str(home / "photos" / colour / "0.png") for colour in make.COLOURS]
    assert names() == expected
    monkeypatch.chdir(home.parent)
    if "elsewhere" in output:
        with pytest.raises(UserError, match=r"--data\.file_root"):
            names()
    assert names(file_root="work") == expected

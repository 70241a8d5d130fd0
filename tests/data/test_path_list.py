import os
from pathlib import Path

import pytest

from project import UserError
from project.data.folders import FileKind
from project.data.images import IMAGES
from project.data.sources.path_list import PathList
from project.data.sources.source import TableSettings
from tests.data.listed import labels, read, touch, write

CLIPS = FileKind("videos", frozenset({".avi"}), IMAGES.suffixes)


@pytest.mark.parametrize("header", ["", "path{}label"])
@pytest.mark.parametrize("separator", [" ", "   ", "\t", ",", "; "])
@pytest.mark.parametrize("suffix", [".jpg", ""])
def test_paths_and_labels_may_hold_spaces(suffix, separator, header):
    touch("my set/a.jpg", "my set/a 2.jpg")
    lines = header, f"my set/a{suffix}{{}}red fox", f"my set/a 2{suffix}{{}}7"
    index = read(write("list.txt", *(line.format(separator) for line in lines)))
    assert labels(index) == {"my set/a.jpg": "red fox", "my set/a 2.jpg": "7"}


def test_numbered_classes_are_named_after_their_folders():
    touch("clips/Hop/1.avi", "clips/Spin/2.avi", "val/3.avi")
    train = write("lists/trainlist01.txt", "Hop/1.avi 1", "Spin/2.avi 2")
    assert read(train, CLIPS).classes == ["Hop", "Spin"]
    assert read(train, CLIPS, label_columns=["2"]).classes == ["1", "2"]
    assert read(write("lists/testlist01.txt", "Spin/2.avi"), CLIPS).classes == ["Spin"]
    assert labels(read(write("lists/vallist01.txt", "3.avi 2"), CLIPS)) == {"../val/3.avi": "Spin"}


def test_folders_that_are_no_classes_name_nothing():
    touch("a/1.jpg", "a/2.jpg", "b/3.jpg")
    assert read(write("list.txt", "a/1.jpg 0", "a/2.jpg 1", "b/3.jpg 1")).classes == ["0", "1"]


def test_a_count_of_frames_is_no_label():
    touch("raw/take/1.jpg", "raw/take 2/1.jpg")
    index = read(write("list.txt", "take 163 5", "take 2 122 7"), CLIPS)
    assert labels(index) == {"raw/take": "5", "raw/take 2": "7"}
    index = read(write("list.txt", "take 163 1 3", "take 2 122 7"), CLIPS, label_kind="tags")
    assert index.classes == ["1 3", "7"]


def test_several_fields_need_a_setting():
    touch("images/a.jpg")
    with pytest.raises(UserError, match=r"row 1: .*--data\.label_kind tags.*--data\.label_columns 2"):
        read(write("list.txt", "a.jpg\tn01\t9"))
    assert read("list.txt", label_kind="tags").classes == ["n01|9"]
    assert read("list.txt", label_columns=["2"]).classes == ["n01"]
    assert read("list.txt", label_kind="numbers", label_columns=["3"]).values.tolist() == [[9]]


def test_fields_of_marks_are_columns():
    touch("a.jpg", "b.jpg")
    index = read(write("list.txt", "a.jpg 0 1", "b.jpg 1 1"), label_kind="tags")
    assert index.values.tolist() == [[0, 1], [1, 1]]


@pytest.mark.parametrize(
    ("lines", "message"),
    [(["gone.jpg 1", "a.jpg 2"], "row 1: there is no file"), (["b.jpg 1", "", "a.jpg"], "row 3: the label")],
)
def test_a_bad_line_is_named(lines, message):
    touch("a.jpg", "b.jpg")
    with pytest.raises(UserError, match=message):
        read(write("list.txt", *lines))


@pytest.mark.parametrize("header", ["rust spot", "image_id rust spot"])
@pytest.mark.parametrize("separator", [" ", ";", "\t"])
def test_a_count_is_skipped_and_names_above_marks_are_their_tags(header, separator):
    touch("all/1.jpg", "all/2.jpg")
    lines = (line.replace(" ", separator) for line in ("2", header, "1.jpg -1 1", "2.jpg 1 -1"))
    index = read(write("list.txt", *lines), label_kind="tags")
    assert (index.classes, index.values.tolist()) == (["rust", "spot"], [[0, 1], [1, 0]])
    assert read("list.txt", label_kind="tags", label_columns=["2", "3"]).classes == ["2", "3"]


def test_names_that_do_not_fit_their_columns_are_refused():
    touch("a.jpg")
    with pytest.raises(UserError, match="row 2: 4 names stand above 2 numbers"):
        read(write("list.txt", "1", "leaf rust black spot", "a.jpg 1 -1"), label_kind="tags")


def test_a_header_is_known_by_more_than_its_first_word():
    touch("image 1.jpg", "b.jpg")
    assert labels(read(write("list.txt", "image 1.jpg x", "b.jpg y"))) == {"image 1.jpg": "x", "b.jpg": "y"}
    table = write("list.csv", "Image Index,Finding Labels,Age", "b.jpg,y,50")
    with pytest.raises(UserError, match="could be under Finding Labels, Age"):
        read(table, label_kind="tags")
    assert read(table, label_columns=["finding labels"]).classes == ["y"]
    assert read(table, label_columns=["2"]).classes == ["y"]


@pytest.mark.parametrize(
    ("first", "message"), [("12", "joined to others by ids"), ("xx", "begin with its path")]
)
def test_a_path_after_another_field_is_refused(first, message):
    touch("images/cat/a.jpg", "images/dog/b.jpg")
    with pytest.raises(UserError, match=message):
        read(write("images.txt", f"{first[0]} cat/a.jpg", f"{first[1]} dog/b.jpg"))


def test_a_list_finds_its_files_as_a_table_does():
    touch("clips/v_a1_05.avi", "clips/v_b2_07.avi")
    expected = {"clips/v_a1_05.avi": "x", "clips/v_b2_07.avi": "y"}
    assert labels(read(write("list.txt", "a1 x", "b2 y"), CLIPS)) == expected
    assert (
        labels(read(write("list.txt", "/my disk/clips/v_a1_05.avi x", "/my disk/clips/v_b2_07.avi y"), CLIPS))
        == expected
    )


@pytest.mark.parametrize("kind", ["class", "tags"])
def test_times_after_a_video_are_refused(kind):
    touch("a1.avi")
    with pytest.raises(UserError, match=r"labels with times.*path,start,end,label"):
        read(write("hop.txt", "a1  0.1 1.0"), CLIPS, label_kind=kind)


def test_a_header_with_digits_is_a_header():
    touch("a.jpg"), write("list.csv", "id,0,1", "a,0,1")
    assert not PathList(IMAGES, TableSettings()).reader_for(Path("list.csv"))


def test_the_folders_are_searched_once_to_recognise_a_list_and_to_read_it(monkeypatch):
    touch("deep/1.jpg", "deep/2.jpg")
    walks, walk = [], os.walk
    monkeypatch.setattr(os, "walk", lambda top, **options: walks.append(top) or walk(top, **options))
    assert labels(read(write("list.txt", "1 cat", "2 dog"))) == {"deep/1.jpg": "cat", "deep/2.jpg": "dog"}
    assert len(walks) == 1

"""Tables as competitions publish them: other headings, ids, and files in another folder."""

import logging
from pathlib import Path

import pytest

from project import UserError
from project.data.images import IMAGES
from project.data.sources.manifest import read_inputs
from project.data.sources.source import TableSettings
from tests.data.listed import labels, read, touch, write


@pytest.mark.parametrize("folder", ["", "train/", "train_images/", "train/train/", "jpeg/train/"])
@pytest.mark.parametrize(
    "text",
    [
        "id,breed\na.1,x\nb,y",
        "image,label\na.1.JPG,x\nb.png,y",
        "Spring survey;\ndiagnosis;id_code\nx;a.1\ny;b",
        ",Id,Genus\n0,a.1,x\n1,b,y",
        "age,isic_id,target\n70,a.1,x\n30,b,y",
    ],
)
def test_files_are_found_by_their_ids(folder, text):
    touch(f"{folder}a.1.JPG", f"{folder}b.png", "test/c.png")
    assert labels(read(write("labels.csv", text))) == {f"{folder}a.1.JPG": "x", f"{folder}b.png": "y"}


def test_what_was_understood_is_said(caplog):
    caplog.set_level(logging.INFO, "project")
    touch("train/a.jpg")
    read(write("labels.csv", "id,breed", "a,x"))
    assert caplog.messages == ["labels.csv: images under id (a is train/a.jpg); labels under breed."]


def test_files_may_lie_in_several_folders_or_beside_a_folder_of_tables():
    touch("set/part_1/a.jpg", "set/part_2/b.jpg")
    index = read(write("set/annotations/all.csv", "id,dx", "a,x", "b,y"))
    assert labels(index) == {"../part_1/a.jpg": "x", "../part_2/b.jpg": "y"}


def test_a_missing_file_is_not_replaced_by_its_namesake():
    touch("a.jpg", "old/b.jpg", "train/1.jpg", "test/1.jpg", "test/2.jpg")
    with pytest.raises(UserError, match=r"row 3: there is no file 'b\.jpg'"):
        read(write("list.csv", "path,label", "a.jpg,x", "b.jpg,y"))
    with pytest.raises(UserError, match="row 3: there is no file '2'"):
        read(write("train.csv", "id,label", "1,x", "2,y"))


def test_a_split_or_file_root_decides_between_folders():
    touch("train/1.jpg", "test/1.jpg")
    assert labels(read(write("train.csv", "id,label", "1,x"))) == {"train/1.jpg": "x"}
    both = write("both.csv", "id,label,split", "1,x,train", "1,y,test")
    assert labels(read(both)) == {"train/1.jpg": "x", "test/1.jpg": "y"}
    with pytest.raises(UserError, match=r"could be test/1\.jpg or train/1\.jpg.*--data\.file_root"):
        read(write("labels.csv", "id,label", "1,x"))
    assert labels(read("labels.csv", file_root=Path("test"))) == {"test/1.jpg": "x"}
    assert labels(read(write("labels.csv", "id,label", "test/1,x"))) == {"test/1.jpg": "x"}


@pytest.mark.parametrize("heading", ["id", "path"])
def test_files_elsewhere_need_file_root(heading):
    touch("far/a.jpg")
    with pytest.raises(UserError, match=r"--data\.file_root"):
        read(write("near/list.csv", f"{heading},label", "a,x"))
    assert read("near/list.csv", file_root=Path("far")).path(0).samefile("far/a.jpg")


def test_labels_that_could_be_ids_are_labels():
    touch(*(f"{number}.jpg" for number in range(6)))
    index = read(write("list.csv", "has_cactus,id", *(f"{number % 2},{number}" for number in range(6))))
    assert (index.classes, index.values, len(index)) == (["0", "1"], None, 6)


@pytest.mark.parametrize(
    ("header", "row", "key", "value"),
    [
        ("left,right,label", "a,b,y", "path_column", "right"),
        ("image,file,label", "a,b,y", "path_column", "file"),
        ("id,genus,species", "b,x,y", "label_columns", ["species"]),
        ("path,class,category", "b,x,y", "label_columns", ["category"]),
    ],
)
def test_rival_columns_are_named_with_the_setting_that_decides(header, row, key, value):
    touch("a.jpg", "b.jpg")
    with pytest.raises(UserError, match=rf"--data\.{key}"):
        read(write("list.csv", header, row))
    assert labels(read("list.csv", **{key: value})) == {"b.jpg": "y"}
    with pytest.raises(UserError, match=rf"data\.{key}: list\.csv has no column 'z'"):
        read("list.csv", **{key: "z"})


def test_a_named_column_shows_the_header_and_a_numbered_one_does_not():
    touch("1.jpg", "7.jpg")
    table = write("list.csv", "Files,Findings", "scan,dx", "1,2", "7,3")
    assert labels(read(table, label_columns=["dx"])) == {"1.jpg": "2", "7.jpg": "3"}
    table = write("list.csv", "scan,dx", "1,2", "7,3")
    assert labels(read(table, path_column="1", label_columns=["2"])) == {"1.jpg": "2", "7.jpg": "3"}


def test_tags_stay_text_and_may_be_none_or_spread_over_rows():
    touch("a.jpg", "b.jpg")
    index = read(write("list.csv", "id,tags", "a,rust spot", "b,", "a,mould"), label_kind="tags")
    assert labels(index) == {"a.jpg": "rust spot\nmould", "b.jpg": ""}


def test_columns_of_marks_are_all_labels():
    touch("a.jpg", "b.jpg")
    index = read(write("list.csv", "id,rust,spot,split", "a,1.0,False,train", "b,TRUE,1,val"))
    assert (index.classes, index.values.tolist()) == (["rust", "spot"], [[1, 0], [1, 1]])


def test_numbers_keep_their_headings():
    touch("a.jpg")
    table = write("list.csv", "id;age;group", "a;3,5;-2")
    index = read(table, label_kind="numbers")
    assert (index.classes, index.values.tolist(), index.groups.tolist()) == (["age"], [[3.5]], [b"-2"])
    index = read(table, label_kind="numbers", label_columns=["group", "age"])
    assert (index.classes, index.values.tolist(), index.groups.tolist()) == (
        ["group", "age"],
        [[-2, 3.5]],
        [b""],
    )


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b,,7", "row 3: the age is empty"),
        ("b,nan,7", "row 3: the age is 'nan'"),
        ("a,2,7", "a.jpg has two labels"),
    ],
)
def test_a_bad_number_is_named(row, message):
    touch("a.jpg", "b.jpg")
    table = write("list.csv", "id,age,size", "a,1,7", row)
    with pytest.raises(UserError, match=message):
        read(table, label_kind="numbers", label_columns=["age", "size"])


def test_a_row_without_any_number_is_left_out(caplog):
    touch("a.jpg", "b.jpg")
    table = write("list.csv", "id;age;size", "b;; ", "a;1.250;2.5")
    index = read(table, label_kind="numbers", label_columns=["age", "size"])
    assert (index.name(0), index.values.tolist()) == ("a.jpg", [[1.25, 2.5]])
    assert "1 row has no label yet, and will be left out: 2." in caplog.text


def inputs(table, **settings):
    index = read_inputs(table, IMAGES, TableSettings(**settings))
    return [index.name(row) for row in range(len(index))]


@pytest.mark.parametrize("remembered", [{}, {"file_root": Path("train"), "path_column": "photo"}])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("sample_submission.csv", "id,x,y\n2,0.5,0.5\n1,0.5,0.5"),
        ("test.csv", "id\n2\n1"),
        ("test.csv", "photo,image\nblurred,2.jpg\nsharp,1.jpg"),
        ("testlist.txt", "2.jpg 0\n1.jpg 0"),
    ],
)
def test_predict_finds_the_test_files(name, text, remembered):
    touch("train/1.jpg", "train/2.jpg", "test/1.jpg", "test/2.jpg")
    assert inputs(write(name, text), **remembered) == ["test/2.jpg", "test/1.jpg"]


def test_predict_keeps_what_the_table_wrote():
    touch("test/1.jpg")
    assert read_inputs(write("test.csv", "id", "1", "gone"), IMAGES).columns["written"].tolist() == [
        b"1",
        b"gone",
    ]


def test_predict_shows_what_the_table_wrote():
    touch("test/1.jpg")
    assert read_inputs(write("test.csv", "id", "1"), IMAGES).shown(0) == "1"
    assert read_inputs(write("test.jsonl", '{"path": "test/1.jpg"}'), IMAGES).shown(0) == "test/1.jpg"


def test_predict_takes_file_root_only_where_the_table_leaves_a_doubt():
    touch("set/train/1.jpg", "set/new/1.jpg", "far/2.jpg")
    with pytest.raises(UserError, match="could be new/1"):
        inputs(write("set/list.csv", "id", "1"), file_root=Path("set/train"))
    assert inputs(Path("set/list.csv"), file_root=Path("set/new")) == ["new/1.jpg"]
    assert inputs(write("set/list.csv", "id", "2"), file_root=Path("far")) == [
        str(Path("far/2.jpg").absolute())
    ]

import json
from pathlib import Path

import pytest

from project import UserError
from project.data.images import IMAGES
from project.data.record import Record, hashes
from project.data.sources.metadata import MetadataTables
from project.data.sources.source import TableSettings
from tests.data.listed import labels, read, splits, touch, write

ROWS = {"part0/1.jpg": "x", "part0/2.jpg": "y", "part1/3.jpg": "x"}


def metadata(path, rows, heading="label"):
    touch(*(f"{path.rpartition('/')[0]}/{name}" for name in rows))
    if path.endswith(".csv"):
        return write(path, f"file_name,{heading}", *(f"{name},{label}" for name, label in rows.items()))
    return write(path, *(json.dumps({"file_name": name, heading: label}) for name, label in rows.items()))


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize("folder", ["", "train/"])
def test_the_table_labels_the_files_and_not_their_folders(folder, suffix):
    metadata(f"root/{folder}metadata.{suffix}", ROWS)
    assert labels(read("root")) == {folder + name: label for name, label in ROWS.items()}


def test_a_table_in_the_root_takes_its_splits_from_the_folders(caplog):
    metadata("root/metadata.csv", {"train/1.jpg": "x", "validation/1.jpg": "y"}), touch("root/test/1.jpg")
    assert splits(read("root")) == {"train/1.jpg": "train", "validation/1.jpg": "val"}
    assert "test is left out" in caplog.text


def test_files_that_the_table_lacks_are_counted(caplog):
    metadata("root/metadata.csv", ROWS), touch("root/part1/4.jpg", "root/part1/5.jpg")
    assert len(read("root")) == 3
    assert "2 images are left out" in caplog.text


def test_each_split_has_its_own_marks():
    touch("root/train/1.jpg", "root/valid/1.jpg")
    write("root/train/_classes.csv", "filename, action, group, image", "1.jpg, 1, 0, 1")
    write("root/valid/_classes.csv", "filename, image, group", "1.jpg, 0, 1")
    index = read("root")
    assert (index.classes, index.values.tolist()) == (["action", "group", "image"], [[1, 0, 1], [0, 1, 0]])
    assert splits(index) == {"train/1.jpg": "train", "valid/1.jpg": "val"}


def test_json_lists_are_tags():
    metadata("root/metadata.jsonl", {"1.jpg": ["red fox"], "2.jpg": [1, 2], "3.jpg": []})
    assert list(labels(read("root", label_kind="tags")).values()) == ["red fox|", "1|2|", ""]


@pytest.mark.parametrize("line", ['{"file_name": "1.jpg"', "[1]"])
def test_a_bad_line_is_named(line):
    write("root/metadata.jsonl", "", line)
    with pytest.raises(UserError, match="row 2: this is not one whole JSON object"):
        read("root")


@pytest.mark.parametrize(("heading", "cells"), [("label", "001"), ("class", "xyz"), ("breed", "xxy")])
def test_the_table_beats_the_folders_unless_a_run_has_learned_them(caplog, heading, cells):
    table = metadata("root/metadata.csv", dict(zip(ROWS, cells, strict=True)), heading)
    assert read("root").classes == sorted(set(cells))
    assert ("To learn the folders part0, part1 instead, rename" in caplog.text) == (heading == "breed")

    def continued(learned):
        return read("root", records=[Record(hashes([]), hashes([]), learned)]).classes

    assert continued(hashes([b"part0", b"part1"])) == continued(None) == ["part0", "part1"]
    assert continued(hashes([cell.encode() for cell in cells])) == sorted(set(cells))
    table.rename("root/notes.csv")
    assert read("root").classes == ["part0", "part1"]


@pytest.mark.parametrize(("headings", "cells"), [("text", "xyz"), ("width,height", ["3,4"] * 3)])
def test_a_table_without_classes_leaves_the_folders_their_names(caplog, headings, cells):
    metadata("root/metadata.csv", dict(zip(ROWS, cells, strict=True)), headings)
    assert read("root").classes == ["part0", "part1"]
    assert "not read: metadata.csv" in caplog.text


def test_a_split_whose_table_lacks_a_tags_column_is_refused():
    metadata("root/train/metadata.csv", {"1.jpg": "0,1,1"}, "r,g,b")
    metadata("root/test/metadata.csv", {"1.jpg": "0,1"}, "r,g")
    with pytest.raises(UserError, match="need the same label columns"):
        read("root", label_kind="tags")


def test_tables_that_disagree_are_refused():
    kept, spare = metadata("root/train/metadata.csv", ROWS), metadata("root/train/metadata.jsonl", ROWS)
    with pytest.raises(UserError, match="several tables in one folder"):
        read("root")
    assert len(read(spare)) == len(read(kept)) == 3
    spare.unlink()
    assert len(read("root")) == 3
    touch("root/val/1.jpg"), write("root/val/metadata.csv", "file_name,x,y", "1.jpg,0,1")
    with pytest.raises(UserError, match="need the same label columns"):
        read("root")


def test_a_folder_without_a_table_is_not_this_layout():
    touch("root/1.jpg")
    assert not MetadataTables(IMAGES, TableSettings()).reader_for(Path("root"))

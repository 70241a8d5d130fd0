"""What is not read is named, with its way out."""

import json
from pathlib import Path

import pytest

from project import UserError
from project.data import ImageData
from project.data.images import IMAGES
from project.data.sources.manifest import read_inputs
from project.tasks.video.decoding import read_timing
from tests.data.listed import labels, read, touch, write


@pytest.mark.parametrize(
    ("file", "root", "words"),
    [
        ("data/train-00000.parquet", "data", "Parquet.*write each row's bytes to a file"),
        ("data/train-00000.parquet", "data/train-00000.parquet", "Parquet"),
        ("data/sick/1.DCM", "data", "DICOM.*PNG"),
        ("data/sick/1.nii.gz", "data/sick/1.nii.gz", "volumes"),
        ("labels.xlsx", "labels.xlsx", "spreadsheet.*CSV"),
    ],
)
def test_a_root_in_another_format_is_named(file, root, words, caplog):
    touch(file)
    with pytest.raises(UserError, match=words):
        read(root)
    assert not caplog.text


def test_so_are_inputs_and_the_files_of_a_table_of_ids():
    touch("scans/a.dcm", "scans/b.dcm")
    with pytest.raises(UserError, match="DICOM"):
        read_inputs(Path("scans"), IMAGES)
    with pytest.raises(UserError, match="DICOM"):
        read(write("train.csv", "patient,target", "a,0", "b,1"))
    touch("labels.xlsx")
    with pytest.raises(UserError, match=r"--data\.file_root changes that\.$"):
        read(write("train.csv", "path,target", "c,0"))


def test_a_video_in_another_format_is_named():
    with pytest.raises(UserError, match=r"take\.eaf holds annotations in XML"):
        read_timing(write("take.eaf", "<ANNOTATION_DOCUMENT/>"))


@pytest.mark.parametrize("skips", [False, True])
def test_dicom_is_known_by_its_content_and_named_once(skips):
    for number in range(6):
        Path(f"IM{number}").write_bytes(bytes(128) + b"DICM")
    write("train.csv", "path,label", *(f"IM{n},{n % 2}" for n in range(6)))
    with pytest.raises(UserError, match=r"IM0 holds DICOM.*PNG.*\s+6 have this fault") as error:
        ImageData(root="train.csv", skip_unreadable=skips).setup("fit")
    assert "skip_unreadable" not in str(error.value)


@pytest.mark.parametrize("lines", [False, True])
def test_json_with_flat_rows_is_a_table(lines):
    touch("a.jpg", "b.jpg")
    rows = [{"id": "a", "label": "x", "notes": {"by": 1}}, {"id": "b", "label": 7}]
    table = write("list.json", *map(json.dumps, rows if lines else [rows]))
    assert labels(read(table)) == {"a.jpg": "x", "b.jpg": "7"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.json", '{"images": [{"file_name": "a.jpg"}]}'),
        ("list.json", '[{"id": 1, "data": {"image": "a.jpg"}}]'),
        ("list.jsonl", '{"image": "a.jpg", "label": [{"x": 3}]}'),
        ("list.csv", 'image,label\na.jpg,"{""choices"": [""x"", ""y""]}"'),
    ],
)
def test_nested_json_is_refused(name, text):
    touch("a.jpg")
    with pytest.raises(UserError, match=r"nested JSON.*path,label"):
        read(write(name, text), label_kind="tags")


def test_a_data_sets_parts_are_not_its_classes(caplog):
    touch("images/a.jpg", "Annotations/trimaps/a.png", "Annotations/trainval.txt")
    with pytest.raises(UserError, match=r"parts, not classes.*Annotations/trainval\.txt"):
        read(".")
    touch("drawings/a.jpg")
    assert len(read(".").classes) == 3
    assert "parts, not classes" in caplog.text

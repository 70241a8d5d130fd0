import csv
import unicodedata
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from project import UserError
from project.core.text import escape_cell
from project.data.images import IMAGES
from project.data.sources.manifest import Manifest, read_inputs
from project.data.table import parse_time
from project.tasks.video.segments import read_segments

QUICK = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
CLEAN = "path,label\nin/a.png,café\nin/b.png,007\nin/c.png,NA\nin/d.png,None\n"


@pytest.fixture(autouse=True)
def files(in_own_folder):
    Path("in").mkdir()
    for name in "abcd":
        Path(f"in/{name}.png").touch()


def table(text, encoding="utf-8"):
    Path("list.csv").write_bytes(text.encode(encoding))
    return Path("list.csv")


def pairs(path):
    index = Manifest(IMAGES).read(path)
    return [(index.name(row), index.classes[label]) for row, label in enumerate(index.labels)]


VARIANTS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "padded header": CLEAN.replace("path,label", " PATH , Label "),
    "file, class": CLEAN.replace("path,label", "file,class"),
    "filename": CLEAN.replace("path", "File Name"),
    "other order": "".join(f"{','.join(line.split(',')[::-1])}\n" for line in CLEAN.splitlines()),
    "extra columns": CLEAN.replace("\n", ",note\n"),
    "empty rows": CLEAN.replace("\n", "\n\n,\n"),
    "title": f"Photos, spring 2024\n\n{CLEAN}",
    "backslashes": CLEAN.replace("/", "\\"),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "spaces after commas": CLEAN.replace(",", ", "),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_an_ordinary_table_reads_like_a_clean_one(variant, encoding):
    expected = [("in/a.png", "café"), ("in/b.png", "007"), ("in/c.png", "NA"), ("in/d.png", "None")]
    assert pairs(table(VARIANTS[variant], encoding)) == expected


def test_a_path_finds_its_file_however_its_accents_are_stored():
    Path(unicodedata.normalize("NFD", "é.png")).touch()
    assert Path(pairs(table(unicodedata.normalize("NFC", "path,label\né.png,x")))[0][0]).exists()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("in/a.png,x\n\nin/gone.png,y", r"list\.csv, row 4: there is no file 'in/gone\.png'"),
        ("in/a.png, ", "has no labels yet. Type them under label"),
        ("in/a.png,x\nin/b.png,x\n./in/a.png,y", "rows 2 and 4: in/a.png has two labels, x and y"),
        ("in/a.png,x,y", "row 2: 3 cells under 2 headings"),
        ('in/a.png,"x\nin/b.png,y\nin/c.png,z', "row 2: .*quote"),
        ("in/a.png," + "x" * 200_000, "row 2: field larger"),
        ("x" * 2_000_000, "a line of more than"),
        ("http://localhost/a.png,x", "there is no file"),
        ("", "lists no images"),
    ],
    ids=lambda value: value[:25],
)
def test_a_bad_row_is_named(rows, message):
    with pytest.raises(UserError, match=message):
        pairs(table(f"path,label\n{rows}"))


def test_a_missing_or_doubtful_header_is_refused():
    with pytest.raises(UserError, match="needs a header row with the columns path, label"):
        pairs(table("in/a.png,x"))
    with pytest.raises(UserError, match="could each be the label"):
        pairs(table("path,class,category\nin/a.png,x,y"))


@pytest.mark.parametrize(
    "text",
    [
        "path,start,end,label\nin/a.png,75.5,3675,x",
        "path;start;end;label\nin/a.png;75,5;3675,0;x",
        'path,start,end,label\nin/a.png,"75,5",3675,x',
        "Label,End (s),Start_Time,Video\nx,01:01:15,1:15.5,in/a.png",
    ],
)
def test_times_as_people_write_them(text):
    assert read_segments(table(text), None).columns["spans"][0] == [(75.5, 3675, "x")]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("in/a.png,5,3,x,train", "row 2: the segment ends at 3 s, before its start"),
        ("in/a.png,-1,3,x,train", "row 2: '-1' is not a time"),
        ("in/a.png,0,nan,x,train", "row 2: 'nan' is not a time"),
        ("in/a.png,0,1:75,x,train", "row 2: '1:75' is not a time"),
        ("in/a.png,0,1,x,train\nin/a.png,1,2,x,val", "row 3: in/a.png has another split"),
        ("in/a.png,0,1,x,holdout", "row 2: the split is 'holdout'"),
    ],
)
def test_a_bad_segment_is_named(rows, message):
    with pytest.raises(UserError, match=message):
        read_segments(table(f"path,start,end,label,split\n{rows}"), None)


@QUICK
@given(st.integers(0, 10**8), st.sampled_from(".,"))
def test_every_spelling_of_a_time_is_the_same_time(milliseconds, point):
    seconds, fraction = milliseconds // 1000, f"{point}{milliseconds % 1000:03}"
    spellings = [
        seconds,
        f"{seconds // 60}:{seconds % 60:02}",
        f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}",
    ]
    assert [parse_time(f"{text}{fraction}") for text in spellings] == pytest.approx([milliseconds / 1000] * 3)


@QUICK
@given(st.text("0123456789:.,-e s", max_size=10))
def test_any_text_is_a_time_or_a_value_error(text):
    try:
        seconds = parse_time(text)
    except ValueError:
        return
    assert 0 <= seconds < float("inf")


@QUICK
@given(
    st.lists(
        st.text("ab0,;|\t\"'=-é猫 ", min_size=1, max_size=6).filter(lambda s: s == s.strip()),
        min_size=4,
        max_size=4,
    ),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-16"]),
)
def test_whatever_a_csv_writer_writes_is_read_back(labels, delimiter, encoding):
    rows = [(f"in/{name}.png", label) for name, label in zip("abcd", labels, strict=True)]
    with open("list.csv", "w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=delimiter).writerows(
            [("path", "label"), *((n, escape_cell(x)) for n, x in rows)]
        )
    assert pairs(Path("list.csv")) == rows


@QUICK
@given(st.binary(max_size=60))
def test_any_bytes_are_a_table_or_a_user_error(tail):
    Path("list.csv").write_bytes(b"path,label\nin/a.png,x\n" + tail)
    try:
        found = pairs(Path("list.csv"))
    except UserError:
        return
    assert found[0] == ("in/a.png", "x")


def test_one_file_is_one_sample_however_it_is_spelled():
    for other in (Path("in/a.png").absolute(), f"../{Path.cwd().name}/in/a.png"):
        with pytest.raises(UserError, match="two labels"):
            pairs(table(f"path,label\nin/a.png,x\n{other},y"))


def test_times_in_another_unit_are_refused():
    with pytest.raises(UserError, match="must hold seconds"):
        read_segments(table("path,start (ms),end (ms),label\nin/a.png,0,900,x"), None)


def test_a_list_of_inputs_may_have_commas_in_its_paths():
    assert read_inputs(table("path\nin/a,b.png\nin/c.png"), IMAGES).name(0) == "in/a,b.png"

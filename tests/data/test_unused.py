"""Columns of ids, and of classes beside captions."""

import pytest

from project import UserError
from project.data import ImageData, VideoData
from tests import make
from tests.data.listed import read, write


@pytest.fixture(autouse=True)
def pictures(in_own_folder):
    for number in range(30):
        make.picture(f"{number}.png")


def table(heading, cell, name="list.csv", numbers=range(30)):
    return write(name, f"path,label,{heading}", *(f"{n}.png,{'xy'[n // 15]},{cell(n)}" for n in numbers))


def split(root="list.csv", **settings):
    data = ImageData(root=root, **settings)
    data.setup("fit")
    return [{int(data.index.name(row)[:-4]) for row in data.index.rows(own)} for own in ("train", "val")]


@pytest.mark.parametrize(
    ("heading", "cell"),
    [("Patient ID", "{}"), ("lesionId", "{}"), ("subject", "S{}"), ("origin", "HAM_00{}")],
)
def test_ids_on_both_sides_get_a_warning_whose_remedy_works(heading, cell, caplog):
    table(heading, lambda n: cell.format(n // 3))
    train, val = ({n // 3 for n in side} for side in split())
    assert f"{len(train & val)} of the 10 values of {heading} are in more than one split" in caplog.text
    assert "--data.group_column" in caplog.text
    caplog.clear()
    train, val = ({n // 3 for n in side} for side in split(group_column=heading.upper()))
    assert (len(train), len(val), caplog.text) == (8, 2, "")


@pytest.mark.parametrize(
    ("heading", "cell"), [("row_id", str), ("class_id", lambda n: n // 15), ("valid", lambda n: n % 5)]
)
def test_other_columns_get_none(heading, cell, caplog):
    table(heading, cell), split()
    assert not caplog.text


def test_ids_are_compared_across_tables(caplog):
    table("patient", lambda n: n // 3, numbers=range(1, 29))
    split(val_root=str(table("patient", lambda n: n // 3, "val.csv", [0, 29])))
    assert "2 of the 10 values of patient are in more than one split: 0, 9" in caplog.text


def test_a_group_column_is_needed_to_train_but_not_to_score():
    table("patient", str)
    with pytest.raises(UserError, match=r"nothing under 'person'\. It has the columns path, label, patient"):
        split(group_column="person")
    with pytest.raises(UserError, match=r"nothing under 'person'\. Name a table"):
        split(str(make.photos("photos", 2)), group_column="person")
    ImageData(root="list.csv", group_column="person").setup("validate")


def test_videos_have_groups_too(caplog):
    rows = [
        f"{n}.mp4,{start},{start + 1},{label},P{n // 2},{start}"
        for n in range(6)
        for start, label in enumerate("xy")
    ]
    for number in range(6):
        make.video(f"{number}.mp4", make.numbered_frames(2))
    write("list.csv", "path,start,end,label,actor_id,verb_id", *rows)
    VideoData(root="list.csv").setup("fit")
    assert ["--data.group_column actor_id" in message for message in caplog.messages] == [True]
    (data := VideoData(root="list.csv", group_column="actor_id")).setup("fit")
    assert len(set(data.index.groups[data.index.rows("val")])) == 1 < data.count("val")


@pytest.mark.parametrize(("count", "warns"), [(6, True), (30, False)])
def test_captions_beside_a_column_of_classes_get_a_warning(count, warns, caplog):
    rows = (f"{n}.png,a {'xy'[n % 2]} thing {n % 4},{'xy'[n % 2]},{n % 3}" for n in range(count))
    read(write("list.csv", "path,label,template,camera", *rows))
    assert ("fewer under template: to learn those, set --data.label_columns template" in caplog.text) == warns

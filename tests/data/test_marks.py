"""Tags in columns."""

from pathlib import Path

import pytest

from project import UserError
from project.data import ImageData
from tests import make
from tests.data.listed import touch, write
from tests.run import cli, fit, read_csv, read_json

TAGS = "--data.label_kind tags --trainer.max_steps 1"


def tags(header, *rows, **settings):
    touch(*(f"{number}.jpg" for number in range(len(rows))))
    write("list.csv", f"path;{header}", *(f"{number}.jpg;{row}" for number, row in enumerate(rows)))
    data = ImageData(label_kind="tags", **settings)
    index = data.as_kind(data.read(Path("list.csv")))
    return [index.label(row) for row in range(len(index))]


@pytest.mark.parametrize("cells", [("1", "0"), ("1.0", "0,0"), ("1", "-1"), ("TRUE", "False"), ("Yes", "no")])
def test_one_column_of_marks_is_one_tag(cells):
    assert tags("rust", *cells) == ["rust", ""]


@pytest.mark.parametrize("cells", [["0", "1", "2"], ["1", ""], ["no", "rust"]])
def test_one_column_of_other_cells_names_tags(cells):
    assert tags("label", *cells) == cells


def test_minus_one_is_no_only_in_a_column_without_another_no():
    assert tags("a;b", "-1;0", "1;1") == ["", "a b"]
    with pytest.raises(UserError, match=r"row 2: the a is '-1', not 0 or 1"):
        tags("a;b", "-1;0", "0;1")
    with pytest.raises(UserError, match=r"row 2: the a is '-1', not 0 or 1"):
        tags("a;b", "-1;0", ";1", tag_values={"": False})


def test_other_cells_are_counted_and_tag_values_says_what_they_mean():
    rows = "1;", "-1.0;0", "0;", "?;-1"
    with pytest.raises(
        UserError, match=r"""2 empty, 2 of '-1', 1 of '\?'.*tag_values "{'': false, '-1': f"""
    ):
        tags("a;b", *rows, label_columns=["a", "b"])
    assert tags("a;b", *rows, tag_values={"": False, -1: True, "?": False}) == ["a", "a", "", "b"]
    assert tags("sick", "X", "", tag_values={"x": True, "": False}) == ["sick", ""]


def test_tag_values_are_not_silently_unused():
    with pytest.raises(UserError, match=r"needs --data\.label_kind tags"):
        ImageData(tag_values={"": False})
    with pytest.raises(UserError, match="must be true or false"):
        ImageData(label_kind="tags", tag_values={"": -1})
    with pytest.raises(UserError, match="row 2: the sick is 'maybe'"):
        tags("sick", "maybe", "x", tag_values={"x": True})


def table(name, columns, cells="01"):
    rows = (",".join(cells[number >> place & 1] for place in range(len(columns))) for number in range(16))
    paths = (make.picture(f"{name}/{number}.png", seed=number) for number in range(16))
    return write(f"{name}.csv", ",".join(["path", *columns]), *map("{},{}".format, paths, rows))


def test_a_table_that_lacks_a_tags_column_is_refused_wherever_it_is_scored():
    fit("image", table("train", "rgb"), TAGS)
    short = table("short", "rg")
    for result in (
        cli(f"validate --ckpt_path run --data.root {short}", status=1),
        cli(f"test --ckpt_path run --data.root {short}", status=1),
        fit("image", "train.csv", f"{TAGS} --data.val_root {short}", "other", status=1),
        fit("image", short, f"{TAGS} --data.val_root train.csv", "other", status=1),
    ):
        assert "short.csv has no column for the tags b; it has r, g" in result.err
    cli(f"test --ckpt_path run --data.root {table('whole', 'bgr')}")


def test_a_model_of_one_tag_trains_and_predicts():
    assert "Tags        1: r" in fit("image", table("train", "r"), TAGS).out
    cli("predict --ckpt_path run --input train.csv")
    assert list(read_csv("predictions.csv")[0]) == ["path", "label", "r"]


def test_a_run_keeps_its_tag_values_and_groups():
    root = table("train", "rgb", ["", "-1"])
    options = f"{TAGS} --data.label_columns [r,g] --data.tag_values \"{{'': false, -1: true}}\""
    fit("image", root, options)
    cli("validate --ckpt_path run --data.root train.csv --data.val_root train.csv --output scores.json")
    assert read_json("scores.json")["val/count/r"] == 8
    cli("fit --config run/config.yaml --run_dir run --trainer.max_steps 2")
    for key, value in [("tag_values", "'{-1: false}'"), ("group_column", "b")]:
        refusal = fit("image", root, f"{options} --data.{key} {value}", status=1).err
        assert f"cannot be continued with these changes:\n  data.{key}" in refusal

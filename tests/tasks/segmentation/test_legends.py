"""Tables that name the masks' values or colours, and masks that declare a value to be none."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

from project import Predictor, UserError
from project.data import SegmentationData
from project.spec import BLANK, InputSpec
from project.tasks.segmentation.mask_classes import mask_image
from tests import make
from tests.run import assert_same_run, fit, scores

LABELS = np.repeat([0, 1, 2], [9, 4, 3])[None].repeat(16, 0)
NAMES = ["ground", "café", "tree"]
COLOURS = np.uint8([[0, 0, 0], [200, 10, 30], [20, 160, 90]])
BY_VALUE = {
    "headings": "Pixel Value, Class\n0, ground\n1, café\n2, tree",
    "more columns": "Idx,Ratio,Train,Val,Name\n2,0.1,5,1,tree\n0,0.6,5,2,ground\n1.0,0.3,4,0,café",
    "numbered labels": "name,label\nground,0\ncafé,1\ntree,2",
    "both": "id,name,r,g,b\n0,ground,0,0,0\n1,café,200,10,30\n2,tree,20,160,90",
    "value first": "0,ground\n1,café\n2,tree",
    "spaces": "0 ground\n1 café\n2 tree",
    "name first": "ground: 0\ncafé: 1\ntree: 2",
}
BY_COLOUR = {
    "channels": "name,r,g,b\nground,0,0,0\ncafé,200,10,30\ntree,20,160,90",
    "reversed channels": "Class,Blue,Green,Red\nground,0,0,0\ncafé,30,10,200\ntree,90,160,20",
    "hex": "label,hex\nground,000000\ncafé,#C80A1E\ntree,14a05a",
    "triples": 'class,colour\nground,"(0, 0, 0)"\ncafé,"(200, 10, 30)"\ntree,"(20, 160, 90)"',
    "colons": "# label:color_rgb:parts:actions\nground:0,0,0::\ncafé:200,10,30:roof,door:\ntree:20,160,90::",
    "no colons": "# label,color_rgb,parts,actions\nground,0,0,0,,\ncafé,200,10,30,,\ntree,20,160,90,,",
    "colour first": "0 0 0\tground\n200 10 30\tcafé\n20 160 90\ttree",
    "both": BY_VALUE["both"],
}


def write(mask, legend=None, name="labels.csv", root="root", suffix="png", palette=None, **options):
    for number in range(5):
        make.picture(f"{root}/images/{number}.png", size=(16, 16))
        Path(root, "masks").mkdir(exist_ok=True)
        image = Image.fromarray(mask if mask.dtype == np.int32 else np.uint8(mask))
        if palette is not None:
            image.putpalette(np.uint8(palette).tobytes())
        image.save(f"{root}/masks/{number}.{suffix}", **options)
    if legend:
        Path(root, name).write_text(legend, "utf-8")


def served(root="root", **options):
    return make.served(SegmentationData(root=root, val_fraction=0, **options), InputSpec())


def assert_read(data, names, target=LABELS):
    assert data.spec.classes == names
    assert np.array_equal(data.load(0, training=False)["target"], target)
    assert data.spec.class_counts == [5 * (target == number).sum() for number in range(len(names))]


@pytest.mark.parametrize(
    ("mask", "legend"),
    [pytest.param(LABELS, text, id=f"values-{name}") for name, text in BY_VALUE.items()]
    + [pytest.param(COLOURS[LABELS], text, id=f"colours-{name}") for name, text in BY_COLOUR.items()],
)
def test_a_legend_names_the_classes_however_it_is_saved(mask, legend, caplog):
    write(mask)
    for text, encoding in (
        (legend, "utf-8"),
        (legend.replace(",", ";").replace("\n", "\r\n"), "cp1252"),
        (legend.replace(",", "\t").replace("\n", "\n\t\t\n\n"), "utf-16"),
        (legend.upper(), "utf-8-sig"),
    ):
        Path("root/LabelMap.txt").write_bytes(text.encode(encoding))
        assert_read(served(), [name.upper() if text.isupper() else name for name in NAMES])
    assert not caplog.messages


def test_a_class_list_may_be_a_legend():
    write(LABELS, "2,tree\n\n0,ground\n1,café", "classes.txt")
    assert_read(served(), NAMES)


@pytest.mark.parametrize(
    ("mask", "legend", "row"),
    [
        (LABELS, "id,name\n1,café\n2,tree", "0,ground"),
        (COLOURS[LABELS], "café,#c80a1e\ntree,#14a05a", "ground,#000000"),
    ],
)
def test_what_the_legend_lacks_is_ignored_with_a_warning(mask, legend, row, caplog):
    write(mask, legend)
    assert_read(served(), NAMES[1:], LABELS - 1)
    assert f"{row.strip('ground,')} in 56.2% of the pixels" in caplog.text
    write(mask, f"{legend}\n{row}")
    assert sorted(served().spec.classes) == sorted(NAMES)


@pytest.mark.parametrize("palette", [None, COLOURS, COLOURS[[2, 0, 0, 1]]], ids=["rgb", "same", "other"])
def test_predicted_masks_have_the_values_and_colours_of_the_training_masks(palette):
    mask = (
        COLOURS[LABELS]
        if palette is None
        else np.uint8([0, 1, 2] if len(palette) == 3 else [2, 3, 0])[LABELS]
    )
    write(mask, BY_COLOUR["channels"], palette=palette)
    assert_read(data := served(), NAMES)
    predicted = mask_image(LABELS, data.spec.mask_values, data.spec.mask_colours)
    assert np.array_equal(predicted.convert("RGB"), COLOURS[LABELS])
    assert np.array_equal(predicted, LABELS if palette is None else mask)


def test_a_legend_of_colours_serves_masks_whose_palettes_differ():
    write(LABELS, BY_VALUE["both"], palette=COLOURS)
    turned = Image.fromarray(np.uint8(2 - LABELS))
    turned.putpalette(COLOURS[::-1].tobytes())
    turned.save("root/masks/0.png")
    assert_read(served(), NAMES)


@pytest.mark.parametrize("form", ["{},{v}", "{},{v},{v},{v}"])
@pytest.mark.parametrize("tones", [[0, 255], [0, 128, 255]])
def test_white_is_a_class_among_tones(tones, form):
    labels = LABELS % len(tones)
    write(np.array(tones)[labels], "\n".join(form.format(n, v=v) for n, v in zip(NAMES, tones, strict=False)))
    assert_read(data := served(), NAMES[: len(tones)], labels)
    assert data.spec.mask_values == tones


def test_the_ignored_value_stays_ignored_though_the_legend_names_it(caplog):
    write(np.array([0, 1, 255])[LABELS], "0,ground\n1,café\n255,void")
    assert_read(served(), NAMES[:2], np.where(LABELS == 2, BLANK, LABELS))
    assert "--data.ignore_index null" in caplog.text
    assert_read(served(ignore_index=None), [*NAMES[:2], "void"])
    assert_read(served(ignore_index=0), ["café", "void"], LABELS - 1)


@pytest.mark.parametrize(
    "table",
    [
        "id,class\n0,day\n1,night\n2,day\n3,day\n4,night",
        "name,id,trainId\nground,0,2\ncafé,1,0\ntree,2,1",
        "name,count\nground,2\ncafé,1\ntree,0",
        "name,r,g,b\nsea,0,0,0\nsand,255,255,255\nrock,9,9,90",
        "ground\ncafé\ntree",
    ],
)
def test_a_table_that_is_no_legend_of_these_masks_is_named(table, caplog):
    write(LABELS, table)
    assert_read(served(), ["0", "1", "2"])
    (warning,) = caplog.messages
    assert "not read: root/labels.csv" in warning.replace("\\", "/")


@pytest.mark.parametrize(
    ("row", "message"), [("x,bush", "a class needs"), ("2,bush", "2 is both tree and bush")]
)
def test_a_bad_row_is_named(row, message):
    write(LABELS, f"{BY_VALUE['headings']}\n{row}")
    with pytest.raises(UserError, match=f"row 5: {message}"):
        served()


def test_the_legends_of_the_splits_must_agree():
    write(LABELS, "0,ground\n1,café", root="root/train"), write(LABELS, "0,ground\n2,tree", root="root/valid")
    assert_read(served(), NAMES)
    Path("root/valid/labels.csv").write_text("0,ground\n1,tree")
    with pytest.raises(UserError, match=r"calls 1 café, but .* calls it tree"):
        served()
    assert_read(served(mask_values={"0": "a", "1": "b", "2": "c"}), ["a", "b", "c"])


def test_a_class_list_beats_a_legend(caplog):
    write(LABELS, BY_VALUE["headings"]), Path("root/classes.txt").write_text("a\nb\nc")
    assert_read(served(), ["a", "b", "c"])
    assert "classes.txt names the classes" in caplog.text


@pytest.mark.parametrize(("values", "names"), [([0, 1, 2], ["1", "2"]), ([-9999, 0, 1], ["0", "1"])])
def test_a_declared_nodata_is_ignored(values, names, caplog):
    write(np.int32(values)[LABELS], suffix="tif", tiffinfo={42113: f"{values[0]}"})
    assert_read(data := served(), names, LABELS - 1)
    assert data.spec.mask_values == values[1:]
    mapping = yaml.safe_load(re.search("--data.mask_values '(.*?)'", caplog.text)[1])
    assert_read(served(mask_values=mapping), ["0", "1", "2"])


@pytest.mark.parametrize(("labels", "legend"), [(LABELS % 2, None), (LABELS, BY_VALUE["headings"])])
def test_a_nodata_that_is_named_or_is_one_of_two_values_stays_a_class(labels, legend, caplog):
    write(labels, legend, suffix="tif", tiffinfo={42113: "0"})
    assert_read(served(), NAMES if legend else ["0", "1"], labels)
    assert "--data.ignore_index 0" in caplog.text


@pytest.mark.parametrize(
    "declared", [{"legend": "id,name\n1,café\n2,tree"}, {"tiffinfo": {42113: "0"}}], ids=["legend", "nodata"]
)
def test_a_run_that_was_trained_on_bare_numbers_goes_on_with_them(declared):
    write(LABELS, suffix="tif")
    whole = fit("segmentation", "root", "--config schedules/constant", "whole").folder
    run = fit("segmentation", "root", "--config schedules/constant --trainer.max_epochs 1").folder
    for path in run.glob("checkpoints/*.ckpt"):  # as a release wrote it
        stored = torch.load(path, weights_only=True)
        del stored["SegmentationData"]["declared_classes"], stored["data_spec"]["mask_colours"]
        torch.save(stored, path)
    before = scores(run)
    write(LABELS, suffix="tif", **declared), write(LABELS, root="moved", suffix="tif", **declared)
    assert scores(run) == before
    assert scores(run, "--data.root moved")["val/miou"] == pytest.approx(
        scores(run, "--data.root moved --data.mask_values '{0: 0, 1: 1, 2: 2}'")["val/miou"]
    )
    assert_same_run(fit("segmentation", "root", "--config schedules/constant").folder, whole)


def test_a_run_with_a_legend_is_continued_and_predicts_its_colours():
    write(COLOURS[LABELS], "café,#c80a1e\ntree,#14a05a")
    fit("segmentation", "root", "--trainer.max_epochs 1")
    predictor = Predictor(fit("segmentation", "root").folder, "cpu")
    assert predictor.classes == NAMES[1:]
    (row,) = predictor("root/images/0.png")
    assert np.array_equal(row["mask"].convert("RGB"), COLOURS[1:][np.array(row["mask"])])

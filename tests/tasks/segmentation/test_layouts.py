"""Segmentation data in the folders and under the names with which it is published."""

import logging
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from project import UserError
from project.data import Cityscapes, MaskFolders, MasksBeside, PascalVOC, SegmentationData
from project.spec import BLANK, InputSpec
from tests import make
from tests.run import fit, scores


def write(image, mask=None, values=(0, 1)):
    """An image and a mask below `root`. The mask has a stripe of each value."""
    if image:
        make.picture(f"root/{image}", size=(12, 8))
    if mask:
        Path("root", mask).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.resize(np.array(values, np.uint8), (8, 12))).save(f"root/{mask}")


def served(root="root", **options):
    return make.served(SegmentationData(root=root, val_fraction=0, **options), InputSpec())


def listed(data, split="train"):
    index = data.index
    return [(index.name(row), index.columns["mask"][row].decode()) for row in index.rows(split)]


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("images/{}_01.jpg", "masks/{}_01_mask.gif"),
        ("imgs/{}.jpg", "gt/{}_segmentation.png"),
        ("Images/{}_sat.jpg", "Labels/{}_anything.png"),
        ("images/{}.jpg", "annotations/trimaps/{}.png"),
        ("set/set/images/images/{}.jpg", "set/set/masks/{}.png"),
        ("train/train/{}.jpg", "train_masks/train_masks/{}_mask.gif"),
        ("{}.jpg", "{}_seg.png"),
        ("{}.jpg", "{}.png"),
        ("patient/{}_sat.tif", "patient/{}_mask.tif"),
        ("images/{}.jpg", "masks/mask_{}.png"),
        ("images/Image_{}.jpg", "masks/Mask_{}.png"),
        ("images/img-{}.jpg", "masks/{}.png"),
        ("images/img_{}_sat.jpg", "masks/img_{}_mask.png"),
        ("images/label_{}.jpg", "masks/label_{}.png"),
        ("image_{}.png", "mask_{}.png"),
        ("label_{}.png", "label_{}_mask.png"),
    ],
)
def test_masks_are_found_under_other_names(images, masks, caplog):
    caplog.set_level(logging.INFO)
    expected = [(images.format(stem), masks.format(stem)) for stem in ("a", "b_1", "b_1_2")]
    for names in expected:
        write(*names)
    assert sorted(listed(served())) == sorted(expected)
    assert [record.levelname for record in caplog.records] == ["INFO"]
    assert "3 pairs, such as" in caplog.text


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("{}/a.png", "{}_labels/a_L.png"),
        ("{}/a.png", "{}annot/a.png"),
        ("{}_images/a.png", "{}_masks/a.png"),
        ("ADE/images/{}/a.jpg", "ADE/annotations/{}/a.png"),
        ("img_dir/{}2017/a.jpg", "ann_dir/{}2017/a.png"),
        ("{0}_set/{0}_set/img/a.jpg", "{0}_set/{0}_set/label/a.png"),
        ("{}/a.jpg", "{}/a_mask.png"),
    ],
)
def test_folders_name_the_splits(images, masks):
    for name in ("training", "val"):
        write(images.format(name), masks.format(name))
    write(images.format("test"))
    data = served()
    assert listed(data) == [(images.format("training"), masks.format("training"))]
    assert listed(data, "val") == [(images.format("val"), masks.format("val"))]
    assert not data.count("test")


def test_a_shortened_name_pairs_only_where_there_is_no_doubt(caplog):
    write("images/img_1.png", "masks/img_1.png")
    write("images/img_2.png", "masks/1.png")
    write("images/photo_2.png", "masks/2.png")
    assert listed(served()) == [("images/img_1.png", "masks/img_1.png")]
    assert "2 masks that have no image" in caplog.text


def test_whatever_is_left_out_is_named(caplog):
    write("images/a.png", "masks/a.png")
    write("images/b.png", "masks/c.png")
    write("images/d.png", "labels/a.png")
    Path("root/val.txt").write_text("a")
    assert listed(served()) == [("images/a.png", "masks/a.png")]
    for words in ("2 images that have no mask", "1 masks that", "not read: labels.", "not read: val.txt."):
        assert words in caplog.text


@pytest.mark.parametrize(
    ("masks", "message", "source"),
    [
        ("gt/a.png labels/a.png", "gt, labels.*source.masks", MaskFolders(masks="gt")),
        ("masks/a_x.png masks/a_y.png", "_x, _y.*MaskFolders.*suffix=_x", MaskFolders(mask_suffix="_x")),
        ("masks/gt_a.png masks/seg_a.png", r"seg_\*.*suffix='gt_\*'", MaskFolders(mask_suffix="gt_*")),
        ("manual/a.png", "images, manual.*source.masks", MaskFolders(images="images", masks="manual")),
        ("images/a_mask.png images/a_mask_1.png", "_mask, _mask_1.*Beside", MasksBeside(mask_suffix="_mask")),
        ("images/a_roads.png", "MasksBeside.*mask_suffix", MasksBeside(mask_suffix="_roads")),
    ],
)
def test_a_setting_decides_where_there_is_no_single_reading(masks, message, source):
    for mask in masks.split():
        write("images/a.png", mask)
    with pytest.raises(UserError, match=message):
        served()
    assert listed(served(source=source)) == [("images/a.png", masks.split()[0])]


def test_a_pattern_chooses_a_folder_for_each_split():
    for split in ("train", "val"):
        write(f"{split}_images/a.png", f"{split}_masks/a.png")
        write(f"{split}_rgb/a.png")
    with pytest.raises(UserError, match=r"source\.images"):
        served()
    assert listed(served(source=MaskFolders(images="*_rgb")), "val") == [("val_rgb/a.png", "val_masks/a.png")]


def test_several_data_sets_are_not_merged():
    for name in ("one", "two"):
        write(f"{name}/images/a.png", f"{name}/masks/a.png")
    with pytest.raises(UserError, match=r"one, two.*data\.root"):
        served()
    assert served("root/one").count("train") == 1


def write_voc(top="VOCdevkit/VOC2012"):
    """What `PascalVOC` reads, with a photo that has no mask and a pair that is in no list."""
    for stem in "abcde":
        write(f"{top}/JPEGImages/{stem}.jpg", f"{top}/SegmentationClass/{stem}.png", (0, 1, 2, 255))
    write(f"{top}/JPEGImages/bare.jpg", f"{top}/SegmentationObject/a.png")
    (lists := Path(f"root/{top}/ImageSets/Segmentation")).mkdir(parents=True)
    for name, stems in {
        "train": "a\nc\n",
        "val": "b\r\nd\r\n",
        "trainval": "a\nb\nc\nd",
        "test": "z",
    }.items():
        (lists / f"{name}.txt").write_text(stems)


def test_voc_follows_its_lists(caplog):
    write_voc()
    data = served()
    assert isinstance(data.source, PascalVOC)
    assert [[Path(name).stem for name, _ in listed(data, split)] for split in ("train", "val")] == [
        ["a", "c"],
        ["b", "d"],
    ]
    assert data.load(0, False)["target"][0, :4].tolist() == [0, 1, 2, BLANK]
    for words in ("1 images that have no mask", "1 listed names", "1 pairs that are in no list"):
        assert words in caplog.text


def write_cityscapes(images="leftImg8bit", masks="gtFine", kinds=("labelIds", "labelTrainIds", "color")):
    for split in ("train", "val", "test"):
        for stem in (f"{split}/ulm/ulm_0_1", f"{split}/ulm/ulm_0_2"):
            for kind in kinds:
                values = (7, 9, 26, 33) if kind == "labelIds" else (0, 255, 13, 18)
                write(f"{images}/{stem}_leftImg8bit.png", f"{masks}/{stem}_gtFine_{kind}.png", values)


@pytest.mark.parametrize(
    "folders", [(), ("leftImg8bit_trainvaltest/leftImg8bit", "gtFine_trainvaltest/gtFine")]
)
def test_cityscapes_has_its_scored_classes(folders):
    write_cityscapes(*folders)
    data = served()
    assert isinstance(data.source, Cityscapes)
    assert [data.count(split) for split in ("train", "val", "test")] == [2, 2, 0]
    assert data.load(0, False)["target"][0, :4].tolist() == [0, BLANK, 13, 18]
    assert (len(data.spec.classes), data.spec.classes[13], data.spec.mask_values[13]) == (19, "car", 26)
    with pytest.raises(UserError, match="val_root needs"):
        served(val_root=make.scenes("other", 1))


def test_street_scenes_with_only_train_ids_are_read_by_settings():
    write_cityscapes(kinds=("labelTrainIds", "color"))
    source = MaskFolders(images="leftImg8bit", masks="gtFine", mask_suffix="_gtFine_labelTrainIds")
    assert served(source=source).load(0, False)["target"][0, :4].tolist() == [0, BLANK, 13, 18]


def test_a_checkpoint_is_not_tied_to_the_layout_that_was_recognised():
    write_voc()
    run = fit("segmentation", "root", "--trainer.max_epochs 1").folder
    assert "val/miou" in scores(run, f"--data.root {make.scenes('plain', 2)}")

"""Which folders are splits, and what lies beside class folders."""

from pathlib import Path

import pytest

from project import UserError
from project.data.images import IMAGES
from project.data.sources.manifest import read_inputs
from tests.data.listed import read, splits, touch, write


@pytest.mark.parametrize(
    "folders",
    [
        {"training_set": "train", "test_set": "test", "single_prediction": None},
        {"seg_train/seg_train": "train", "seg_test/seg_test": "test", "seg_pred/seg_pred": None},
        {"train2017": "train", "val2017": "val"},
        {"Train_Images": "train", "Validation Data": "val", "TestSet": "test"},
        {"train/Train": "train", "test1": "test"},
        {"train": "train", "val": "val", "train_2": None, "test_tube": None},
        {"trainset": "train"},
        {"unpacked/train": "train", "unpacked/val": "val"},
    ],
    ids=" ".join,
)
def test_longer_names_and_doubled_folders_are_splits(folders):
    touch(*(f"root/{folder}/cat/1.jpg" for folder in folders))
    index = read("root")
    assert splits(index) == {f"{folder}/cat/1.jpg": split for folder, split in folders.items() if split}
    assert index.classes == ["cat"]


@pytest.mark.parametrize(
    "classes",
    [
        ["freight_train/day", "test_tube/day"],
        ["doll/day", "train_set/day"],
        ["contest", "strain", "trainer", "valley"],
        ["other", "speed_test", "speed_train"],
        ["test1/day", "test2/day"],
        ["cat/day"],
    ],
    ids=" ".join,
)
def test_classes_are_not_mistaken_for_splits(classes):
    touch(*(f"root/{name}/1.jpg" for name in classes))
    index = read("root")
    assert (index.classes, splits(index)) == ([name.partition("/")[0] for name in classes], {})


def test_doubtful_pairs_get_a_warning(caplog):
    touch(*(f"root/{name}_{split}/1.jpg" for name in ("cat", "dog") for split in ("train", "test")))
    assert len(read("root").classes) == 4
    assert "not read as splits: cat_test, cat_train, dog_test, dog_train" in caplog.text


def test_a_doubled_root():
    touch("pets/pets/cat/1.jpg", "pets/pets/dog/1.jpg", "pets/README.md")
    assert read("pets").classes == ["cat", "dog"]


@pytest.mark.parametrize("folder", ["test", "test/test"])
def test_a_flat_test_folder_is_left_to_predict(caplog, folder):
    touch("root/train/cat/1.jpg", f"root/{folder}/2.jpg")
    assert splits(read("root")) == {"train/cat/1.jpg": "train"}
    assert f"predict --input root/{folder}" in caplog.text
    assert len(read_inputs(Path("root", folder), IMAGES)) == 1


def test_a_table_beside_class_folders_is_named(caplog):
    touch("root/train/cat/1.jpg", "root/val/images/2.jpg", "root/LICENSE.txt")
    touch("root/labels.xlsx", "root/val/val_annotations.txt")
    read("root")
    assert "not read: labels.xlsx, val/val_annotations.txt. " in caplog.text


def test_a_table_without_class_folders_is_offered():
    touch("root/train_images/1.jpg", "root/test_images/2.jpg"), write("root/train.csv", "id,kind", "1,x")
    with pytest.raises(UserError, match=r"not read: train\.csv.*--data\.root"):
        read("root")
    assert read("root/train.csv").classes == ["x"]

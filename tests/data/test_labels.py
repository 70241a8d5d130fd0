"""A name that looks the same is the same class, wherever it is read."""

from pathlib import Path

import pytest

from project.data import ImageData
from project.data.images import IMAGES
from project.data.sources.class_folders import ClassFolders
from project.data.sources.manifest import Manifest
from project.tasks.segmentation.mask_classes import MaskClasses, read_class_names
from project.tasks.video.segments import read_segments
from tests import make

pytestmark = pytest.mark.parametrize(
    "odd", ["red\u00a0fox", "red\u202ffox", "red\u2007fox", "red \u200bfox", "red fox\ufeff"], ids=ascii
)


def written(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return Path(name)


def test_in_a_table_with_groups(odd):
    make.picture("a.png"), make.picture("b.png")
    table = written("list.csv", f"path,label,group\na.png,red fox,red fox\nb.png,{odd},{odd}")
    index = Manifest(IMAGES).read(table)
    assert (index.classes, index.groups.tolist()) == (["red fox"], [b"red fox"] * 2)


def test_in_timed_segments(odd):
    Path("a.mp4").touch()
    table = written("list.csv", f"path,start,end,label\na.mp4,0,1,red fox\na.mp4,1,2,{odd}")
    assert read_segments(table, None).classes == ["red fox"]


def test_in_class_folders(odd):
    make.picture("root/train/red fox/1.png"), make.picture(f"root/val/{odd}/1.png")
    index = ClassFolders(IMAGES).read(Path("root"))
    assert index.classes == ["red fox"]
    assert index.path(1).exists()


def test_in_the_classes_of_masks(odd):
    written("classes.txt", f"grass\n{odd}\n")
    assert read_class_names(Path()) == ["grass", "red fox"]
    assert MaskClasses.mapped({"1": odd, "2": "red fox"}, None, None).numbers == {1: 0, 2: 0}


def test_in_the_labels_of_shards(odd):
    make.shard("root/train-0", [0, 1])
    written("root/labels.txt", f"0:grass\n1:{odd}\n")
    assert ImageData().read(Path("root")).classes == ["grass", "red fox"]

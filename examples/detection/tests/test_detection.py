"""A tiny transformer without weights stands in for DINOv2, so nothing is downloaded."""

import csv
import json
import shutil

import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detection import Predictor, fit
from detection.data import BoxData
from detection.demo import write_shapes
from detection.formats import Box
from detection.head import box_loss, find_boxes
from project import UserError
from project.cli import main

TINY = {"model.backbone": "test_vit", "model.pretrained": False, "model.image_size": 96}


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """The demo, with a crowd."""
    write_shapes(root := tmp_path_factory.mktemp("shapes"))
    coco = json.loads((root / "boxes.json").read_text())
    for number, box in enumerate(coco["annotations"], 1):
        box |= {"id": number, "area": box["bbox"][2] ** 2, "iscrowd": int(number % 10 == 0)}
    (root / "boxes.json").write_text(json.dumps(coco | {"info": {}}))
    return root


@pytest.fixture(scope="module")
def run(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    data = {"data.root": str(shapes), "data.val_root": str(shapes), "data.cache_dir": str(folder / "cache")}
    short = {"trainer.max_epochs": 8, "trainer.check_val_every_n_epoch": 8, "trainer.accelerator": "cpu"}
    return fit("detection", TINY | data | short, run_dir=folder / "run")


def test_its_scores_are_those_of_pycocotools_for_its_predictions(run, shapes, tmp_path):
    scores, table = tmp_path / "scores.json", tmp_path / "found.csv"
    words = ["--ckpt_path", str(run.folder), "--trainer.accelerator", "cpu", "--output"]
    assert main(["validate", *words, str(scores)]) == 0
    assert main(["predict", *words, str(table), "--input", str(shapes)]) == 0
    heading, *lines = csv.reader(table.read_text().splitlines())
    assert heading == ["path", "label", "confidence", "x0", "y0", "x1", "y1"]

    truth, found = COCO(shapes / "boxes.json"), []
    ids = {str(shapes / image["file_name"]): number for number, image in truth.imgs.items()}
    for path, label, *numbers in lines:
        score, x0, y0, x1, y1 = map(float, numbers)
        kind, box = ["disc", "square"].index(label), [x0, y0, x1 - x0, y1 - y0]
        found.append({"image_id": ids[path], "category_id": kind, "score": score, "bbox": box})
    reference = COCOeval(truth, truth.loadRes(found), "bbox")
    reference.evaluate(), reference.accumulate(), reference.summarize()
    ours = json.loads(scores.read_text())
    assert [ours["val/map"], ours["val/map_50"]] == pytest.approx(reference.stats[:2], abs=1e-6)
    assert ours["val/map_50"] > 0.3
    assert run.summary["val/map"] == pytest.approx(ours["val/map"], abs=0.01)  # from cached features


def test_it_draws_boxes_and_takes_images_from_memory(run, shapes):
    assert Image.open(run.folder / "boxes.png").width > 2 * 96
    predictor = Predictor(run.folder)
    from_file, from_memory = predictor(shapes / "3.png"), predictor(Image.open(shapes / "3.png"))
    assert [row["x0"] for row in from_memory] == [row["x0"] for row in from_file] != []


def test_proposals_that_agree_become_their_mean_in_pixels():
    logits = torch.tensor([[[2.0, -9], [2, -9], [-9, 0]]])
    corners = torch.tensor([[[0, 0, 0.5, 0.5], [0, 0, 0.6, 0.5], [0, 0, 0.5, 1.2]]])
    found = find_boxes(logits, corners, torch.tensor([200, 100, 200, 100.0]))
    assert found["labels"].tolist() == [0, 1]
    torch.testing.assert_close(found["boxes"], torch.tensor([[0, 0, 110, 50], [0, 0, 100, 100.0]]))


def test_a_crowd_teaches_nothing_and_a_tiny_box_still_has_a_cell():
    def gradient(box, crowd):
        logits = torch.full((4, 4, 1), -9.0 if not crowd else 0.0, requires_grad=True)
        boxes = torch.tensor([box], dtype=torch.float32)
        true = {"boxes": boxes, "labels": torch.tensor([0]), "iscrowd": torch.tensor([crowd])}
        box_loss(logits, (boxes / 8).expand(4, 4, 4), true, torch.full((4,), 8.0)).backward()
        return logits.grad[..., 0]

    assert (gradient([0, 0, 4, 8], 1) > 0).tolist() == [[False, False, True, True]] * 4
    assert (gradient([3.9, 3.9, 4.1, 4.1], 0) < 0).sum() == 4


def write_voc(root, objects, **lists):
    for folder in ("Annotations", "JPEGImages", "ImageSets/Main"):
        (root / folder).mkdir(parents=True)
    for stem, boxes in objects.items():
        Image.new("RGB", (40, 30)).save(root / f"JPEGImages/{stem}.png")
        item = "<object><name>{}</name><difficult>{}</difficult><bndbox>{}</bndbox></object>"
        sides = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
        items = "".join(item.format(name, hard, sides.format(*box)) for name, hard, box in boxes)
        size = "<size><width>40</width><height>30</height></size>"
        (root / f"Annotations/{stem}.xml").write_text(f"<annotation>{size}{items}</annotation>")
    for name, stems in lists.items():
        (root / f"ImageSets/Main/{name}.txt").write_text("\n".join(stems) + "\n\n")


def test_voc_is_split_by_its_lists_and_boxes_without_area_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr("detection.data.log.warning", (warnings := []).append)
    objects = {"a": [("cat", 0, (1, 2, 9.5, 8)), ("ant", 0, (5, 5, 5, 9))], "b": [("dog", 1, (0, 0, 4, 4))]}
    write_voc(tmp_path, objects | {"c": [], "d": []}, trainval="ab", train="a", val="b", test="c")
    index = BoxData().read(tmp_path)
    assert [index.rows(split).tolist() for split in ("train", "val", "test")] == [[0], [1], [2]]
    assert list(index.columns["boxes"]) == [
        [Box("cat", (1, 2, 9.5, 8), False)],
        [Box("dog", (0, 0, 4, 4), True)],
        [],
    ]
    assert (index.classes, index.name(0)) == (["cat", "dog"], "JPEGImages/a.png")
    assert warnings == [f"{tmp_path}: boxes without area are skipped. There are 1."]


@pytest.mark.parametrize(
    ("file", "image"),
    [
        ("valid/_annotations.coco.json", "valid/a.png"),
        ("annotations/instances_val2017.json", "val2017/a.png"),
        ("annotations/instances_val.json", "images/val/a.png"),
    ],
)
def test_cocos_images_and_split_are_found(file, image, tmp_path):
    coco = {
        "images": [{"id": 7, "file_name": "a.png"}],
        "categories": [{"id": 0, "name": "unused"}, {"id": 90, "name": "cat"}],
        "annotations": [{"image_id": 7, "category_id": 90, "bbox": [1, 2, 3, 4]}],
    }
    for name in (file, image):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(json.dumps(coco))
    index = BoxData().read(tmp_path)
    assert (index.name(0), index.rows("val").tolist(), index.classes) == (image, [0], ["cat"])
    assert index.columns["boxes"][0] == [Box("cat", (1, 2, 4, 6), False)]


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("Annotations/a.xml", "</annotation>", "", r"a\.xml cannot be read as Pascal VOC's XML"),
        ("Annotations/a.xml", "<xmin>1</xmin>", "", "'xmin' is missing"),
        ("Annotations/a.xml", ">40<", ">80<", r"has the size \(40, 30\), but its boxes are for \(80, 30\)"),
        ("ImageSets/Main/val.txt", "b", "a", "a is listed twice"),
        ("ImageSets/Main/val.txt", "b", "c", r"c\.xml cannot be read"),
    ],
)
def test_a_mistake_in_the_files_is_named(file, old, new, message, tmp_path):
    write_voc(tmp_path, {stem: [("cat", 0, (1, 2, 9, 8))] for stem in "ab"}, train="a", val="b")
    (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        (data := BoxData(root=str(tmp_path))).setup("fit"), data.size(0)


def test_vocs_lists_may_have_other_spellings_and_xml_is_no_image(tmp_path):
    write_voc(tmp_path, {stem: [] for stem in "abc"}, Train="a", valid="b", Test="c", cat_val="abc")
    (tmp_path / "JPEGImages/a.xml").touch()
    index = BoxData().read(tmp_path)
    names = [[index.name(row) for row in index.rows(split)] for split in ("train", "val", "test")]
    assert names == [[f"JPEGImages/{stem}.png"] for stem in "abc"]


def test_a_validation_split_without_boxes_is_refused(tmp_path):
    write_voc(tmp_path, {"a": [("cat", 0, (1, 2, 9, 8))], "b": []}, train="a", val="b")
    with pytest.raises(UserError, match="No validation image has a box"):
        BoxData(root=tmp_path).setup("fit")


def test_a_run_or_a_hidden_file_in_the_root_is_no_file_of_boxes(shapes, tmp_path):
    shutil.copytree(shapes, root := tmp_path / "data")
    (root / "run").mkdir()
    for name in ("run/summary.json", "run/config.yaml", "._boxes.json"):
        (root / name).write_text("{}")
    assert len(BoxData().read(root)) == len(list(shapes.glob("*.png")))

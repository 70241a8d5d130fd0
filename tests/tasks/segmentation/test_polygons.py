"""The files of labelling programs, as masks."""

import base64
import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as cocomask
from pycocotools.coco import COCO

from project import UserError
from project.data import Polygons, SegmentationData
from tests import make
from tests.run import cli, fit, tiny

WIDTH, HEIGHT = 32, 24
LARGE, SMALL = [4, 4, 20, 4, 20, 16, 4, 16], [12, 12, 24, 12, 24, 20, 12, 20]
NAMES = [{"id": 3, "name": "red"}, {"id": 7, "name": "green"}]


def write(path, content, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content), encoding)


def coco(file="data/notes.json", folder="data", shapes=((7, [SMALL]), (3, [LARGE])), written="", **changes):
    images, notes = [], []
    for number in range(5):
        make.picture(f"{folder}/{number}.jpg", size=(WIDTH, HEIGHT), seed=number)
        images.append(
            {"id": 10 * number, "file_name": f"{written}{number}.jpg", "width": WIDTH, "height": HEIGHT}
        )
        for kind, shape in shapes:
            own = {"segmentation": shape, "bbox": [0, 0, 3, 2], "id": len(notes)}
            notes.append({"image_id": 10 * number, "category_id": kind} | own)
    write(file, {"images": images, "annotations": notes, "categories": NAMES} | changes)


def yolo(lines=((1, SMALL), (0, LARGE)), names="names: [red, green]", encoding="utf-8"):
    scaled = [(kind, (np.reshape(points, (-1, 2)) / (WIDTH, HEIGHT)).ravel()) for kind, points in lines]
    for number in range(5):
        make.picture(f"data/images/{number}.jpg", size=(WIDTH, HEIGHT))
        text = "\r\n".join(" ".join(map(str, [kind, *points])) for kind, points in scaled)
        write(f"data/labels/{number}.txt", text, encoding)
    write("data/data.yaml", names, encoding)


def labelme(*shapes, **changes):
    for number in range(5):
        make.picture(f"data/{number}.jpg", size=(WIDTH, HEIGHT))
        drawn = [
            {"label": label, "shape_type": kind, "points": np.reshape(points, (-1, 2)).tolist(), "mask": mask}
            for label, kind, points, mask in [(*shape, None)[:4] for shape in shapes]
        ]
        write(f"data/{number}.json", {"shapes": drawn, "imagePath": "..\\old\\name.jpg"} | changes)


def read(root="data", **options):
    data = SegmentationData(root=root, **options)
    data.setup("fit")
    data.serve_any_model()
    return data


def named(data, row=0):
    return np.array([*data.spec.classes, "ignored"])[data.load(row, training=False)["target"]]


def boxes(*layers):
    """From (name, left, top, right, bottom), the last on top. The ends are not included."""
    mask = np.full((HEIGHT, WIDTH), "background")
    for name, left, top, right, bottom in layers:
        mask[top:bottom, left:right] = name
    return mask


def by_pycocotools(file, name):
    truth = COCO(file)
    (image,) = [own for own in truth.dataset["images"] if own["file_name"] == name]
    drawn = [(truth.annToMask(note), note["category_id"]) for note in truth.imgToAnns[image["id"]]]
    names = ["background", *(truth.cats[kind]["name"] for _, kind in drawn)]
    places = np.zeros((image["height"], image["width"]), int)
    for place in np.argsort([-int(mask.sum()) for mask, _ in drawn], kind="stable"):
        places[drawn[place][0] > 0] = place + 1
    return np.array(names)[places]


def test_cocos_polygons_and_run_lengths_are_drawn_as_pycocotools_does():
    generator = np.random.default_rng(0)
    blob = cocomask.encode(np.asfortranarray(generator.random((HEIGHT, WIDTH)) < 0.1, np.uint8))
    shapes = [(3 + 4 * (n % 2), generator.uniform(-3, 30, (1 + n % 2, 10)).tolist()) for n in range(4)]
    shapes += [(7, blob | {"counts": blob["counts"].decode()})]
    shapes += [(3, {"size": [HEIGHT, WIDTH], "counts": [20, 9, HEIGHT * WIDTH - 29]})]
    coco(shapes=shapes)
    assert (named(read()) == by_pycocotools("data/notes.json", "0.jpg")).all()


@pytest.mark.slow
def test_so_are_all_facades(real_data):
    data = read(str(real_data / "facades"))
    assert (data.count("train"), data.count("val"), len(data.spec.classes)) == (82, 42, 11)
    for row in range(len(data.index)):
        path = data.index.path(row)
        assert (named(data, row) == by_pycocotools(path.with_name("_annotations.coco.json"), path.name)).all()


@pytest.mark.parametrize(
    ("file", "folder", "written"),
    [
        ("annotations/instances_{}2017.json", "{}2017", ""),
        ("{}/_annotations.coco.json", "{}", ""),
        ("annotations/instances_{}.json", "images/{}", "C:\\Users\\me\\"),
    ],
)
def test_each_split_finds_its_own_images_among_namesakes(file, folder, written):
    for split, shape in (("train", LARGE), ("valid", SMALL)):
        coco(f"data/{file.format(split)}", f"data/{folder.format(split)}", [(3, [shape])], written)
    write("data/annotations/captions_train2017.json", {"images": [], "annotations": [{"caption": "a"}]})
    data = read()
    for split, area in (("train", 16 * 12), ("val", 12 * 8)):
        rows = data.index.rows(split)
        assert [(named(data, row) == "red").sum() for row in rows] == [area] * 5
        assert all(split in data.index.name(row) for row in rows)


def test_classes_are_matched_by_name_and_roboflows_top_category_is_none():
    above = [{"id": 0, "name": "things"}, *(own | {"supercategory": "things"} for own in NAMES)]
    coco(categories=above)
    coco("held/a.json", "held", categories=[{"id": 3, "name": "green"}, {"id": 7, "name": "red"}])
    data = read(val_root="held/a.json")
    assert data.spec.classes == ["background", "red", "green"]
    assert (
        named(data, data.index.rows("val")[0]) == boxes(("green", 4, 4, 20, 16), ("red", 12, 12, 24, 20))
    ).all()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("names", ["names: [no, grün]", "path: C:\\data\\\nnames:\n  1: grün\n  0: no"])
def test_yolo_takes_the_edges_and_has_the_smaller_on_top(names, encoding):
    yolo(names=names, encoding=encoding)
    Path("data/labels/1.txt").unlink()
    data = read()
    assert (named(data) == boxes(("no", 4, 4, 21, 17), ("grün", 12, 12, 25, 21))).all()
    assert (named(data, 1) == "background").all()


def move(number, folder, stem=None):
    for kind, suffix in (("images", "jpg"), ("labels", "txt")):
        Path(f"data/{kind}/{folder}").mkdir(exist_ok=True)
        Path(f"data/{kind}/{number}.{suffix}").rename(f"data/{kind}/{folder}/{stem or number}.{suffix}")


@pytest.mark.parametrize(
    ("entries", "trained", "judged"),
    [
        ("train: train.txt\nval: ./val.txt", "train/a train/b train/c", "train/d train/e"),
        ("path: C:\\sets\ntrain: lists/train.txt\nval: [lists/val.txt]", "all/a all/b all/c", "all/d all/e"),
        ("train: train.txt\nval: val.txt", "day/a day/b day/c", "night/a night/b"),
        ("train: ../images/north/\nval: /home/me/images/south", "north/a north/b north/c", "south/a south/b"),
        ("train: train/images\nval: valid/images", "train/a train/b train/c", "val/a val/b"),
    ],
)
def test_yolos_lists_and_folders_name_the_splits(entries, trained, judged):
    yolo(names=f"names: [a, b]\n{entries}")
    for number, name in enumerate(f"{trained} {judged}".split()):
        move(number, *name.split("/"))
    for split, names in (("train", trained), ("val", judged)):
        folder = "data/lists" if "lists" in entries else "data"
        write(f"{folder}/{split}.txt", "\n".join(f"./images/{name}.jpg" for name in names.split()))
    index = read().index
    assert [index.name(row) for row in index.rows("val")] == [f"images/{name}.jpg" for name in judged.split()]


def test_yolos_lists_are_said_to_lack_or_miss_images():
    yolo(names="names: [a, b]\ntrain: train.txt\nval: val.txt")
    write("data/train.txt", "0.jpg\n1.jpg\ngone.jpg")
    out = fit("segmentation", "data").err
    assert "1 of the images of 'train: train.txt' are not there" in out
    assert "the images of 'val: val.txt' are not there" in out
    assert "3 images are in no split" in out


def test_each_yolo_file_has_the_nearest_list_of_names():
    yolo([(0, LARGE)])
    move(4, "val")
    write("data/labels/val/classes.txt", "blue\nred")
    data = read()
    assert data.spec.classes == ["background", "red", "green", "blue"]
    assert [named(data, row)[8, 8] for row in range(5)] == ["red"] * 4 + ["blue"]


def test_one_split_of_a_yolo_export_has_its_names():
    yolo()
    Path("data/train").mkdir()
    for folder in ("images", "labels"):
        Path("data", folder).rename(f"data/train/{folder}")
    assert read("data/train").spec.classes == ["background", "red", "green"]


def test_labelme_has_the_later_on_top():
    Image.new("L", (2, 3), 255).save(png := io.BytesIO(), "PNG")
    labelme(
        ("b", "rectangle", [24, 20, 12, 12]),
        ("a", None, LARGE),
        ("__ignore__", "rectangle", [0, 0, 5, 1]),
        ("_background_", "rectangle", [6, 6, 7, 7]),
        ("b", "mask", [28, 1, 29, 3], base64.b64encode(png.getvalue()).decode()),
    )
    layers = [("b", 12, 12, 25, 21), ("a", 4, 4, 21, 17), ("ignored", 0, 0, 6, 2), ("background", 6, 6, 8, 8)]
    assert (named(read()) == boxes(*layers, ("b", 28, 1, 30, 4))).all()


def test_a_circle_goes_through_its_second_point():
    labelme(("a", "circle", [15, 12, 21, 20]))
    distances, inside = np.hypot(*(np.indices((HEIGHT, WIDTH)).T - (12, 15)).T), named(read()) == "a"
    assert inside[distances <= 10].all()
    assert not inside[distances > 11].any()


@pytest.mark.parametrize("size", [(HEIGHT, WIDTH), (WIDTH, HEIGHT)])
def test_the_size_tells_whether_shapes_are_of_the_upright_image(size):
    labelme(("a", "polygon", [0, 0, 3, 0, 3, 1, 0, 1]), imageWidth=size[0], imageHeight=size[1])
    (exif := Image.Exif())[0x0112] = 6
    for number in range(5):
        make.picture(f"data/{number}.jpg", size=(WIDTH, HEIGHT), exif=exif)
    expected = np.zeros(size[::-1], bool)
    expected[:2, :4] = True
    assert ((named(read()) == "a") == (expected if size[0] == HEIGHT else np.rot90(expected, -1))).all()


def test_a_box_among_outlines_is_not_taken_for_background():
    coco(shapes=[(3, [LARGE]), (7, [])])
    assert (named(read()) == boxes(("ignored", 0, 0, 4, 3), ("red", 4, 4, 20, 16))).all()


def test_classes_can_be_merged_or_ignored():
    coco()
    assert set(named(read(ignore_index=0)).ravel()) == {"ignored", "red", "green"}
    assert set(named(read(mask_values={"red": "it", "green": "it"})).ravel()) == {"background", "it"}
    with pytest.raises(UserError, match="has the keys 1, but the classes are background, red, green"):
        read(mask_values={"1": "it"})
    with pytest.raises(UserError, match="have names, not numbers"):
        read(ignore_index=1)


def test_merged_classes_mean_the_same_in_data_that_lacks_one():
    labelme(("dog", None, LARGE), ("tree", None, SMALL))
    data = SegmentationData(root="data", mask_values={"cat": "animal", "dog": "animal", "tree": None})
    data.setup("validate")
    data.serve_any_model()
    assert (named(data) == boxes(("animal", 4, 4, 21, 17), ("ignored", 12, 12, 25, 21))).all()


def test_a_run_goes_on_without_the_class_of_a_new_image():
    labelme(("b", None, LARGE))
    fit("segmentation", "data", "--trainer.max_epochs 1")
    make.picture("data/new.jpg", size=(WIDTH, HEIGHT))
    write("data/new.json", Path("data/0.json").read_text().replace('"b"', '"a"'))
    assert "1 samples that are new to the run" in fit("segmentation", "data", "--trainer.max_epochs 2").err


def test_a_rare_class_is_counted(monkeypatch):
    monkeypatch.setattr(Polygons, "surveyed", 1)
    labelme(("a", None, LARGE))
    write("data/3.json", Path("data/3.json").read_text().replace('"a"', '"rare"'))
    assert read(val_fraction=0).count_classes(np.arange(5))[2] == 17 * 13


def test_a_polygon_may_lack_its_outer_list():
    coco(shapes=[(3, LARGE)])
    assert (named(read()) == boxes(("red", 4, 4, 20, 16))).all()


def change_coco(key, **changes):
    """Of the first image or annotation."""
    coco()
    content = json.loads(Path("data/notes.json").read_text())
    content[key][0] |= changes
    write("data/notes.json", content)


def test_a_malformed_annotation_costs_only_its_image():
    change_coco("annotations", segmentation={"size": [HEIGHT, WIDTH]})
    assert len(read(skip_unreadable=True).index) == 4


def only_a_namesake(file, written):
    coco(file, "data/a", written=written)
    Path("data/b").mkdir()
    Path("data/a/0.jpg").rename("data/b/0.jpg")


def cut_short():
    labelme(("a", None, LARGE))
    write("data/3.json", Path("data/3.json").read_text()[:30])


FAULTS = {
    "notes.json (0.jpg) has a polygon of 2 points": (0, lambda: coco(shapes=[(3, [LARGE, [1, 1, 2, 2]])])),
    "0.txt, row 2 has a polygon of 1 points": (0, lambda: yolo([(0, LARGE), (1, [1, 1])])),
    "0.json has a polygon of 2 points": (0, lambda: labelme(("a", None, LARGE), ("a", None, [1, 1, 2, 2]))),
    "0.json has a line that": (0, lambda: labelme(("a", None, LARGE), ("a", "line", [1, 1, 2, 2]))),
    "notes.json (0.jpg): the category 4 is not declared": (1, lambda: coco(shapes=[(4, [LARGE])])),
    "0.txt, row 1: the class 2 is not declared": (1, lambda: yolo([(2, LARGE)])),
    "0.txt, row 1: points must be shares": (1, lambda: yolo([(0, np.multiply(LARGE, 32))])),
    "notes.json (0.jpg): a point lies far outside": (1, lambda: coco(shapes=[(3, [[1e9, *LARGE[1:]]])])),
    "run lengths are not of the image's size": (
        1,
        lambda: coco(shapes=[(3, {"size": [2, 2], "counts": [4]})]),
    ),
    "0.json were drawn on an image of 64×48": (
        1,
        lambda: labelme(("a", None, LARGE), imageWidth=64, imageHeight=48),
    ),
    "boxes alone, in COCO's": (1, lambda: coco(shapes=[(3, [])])),
    "boxes alone, in YOLO's": (1, lambda: yolo([(0, [9, 9, 4, 4])])),
    "boxes alone, in LabelMe's": (1, lambda: labelme(("a", "rectangle", [1, 1, 5, 5]))),
    "0.json cannot be read as shapes: a class has no name": (1, lambda: labelme((None, None, LARGE))),
    "data.yaml cannot be read: a class has no name": (1, lambda: yolo(names="names:\n  0:\n  1: b")),
    "3.json is no whole JSON file": (1, cut_short),
    "the image '0.jpg', which is not there": (1, lambda: (coco(), Path("data/0.jpg").unlink())),
    "the image 'a/0.jpg', which is not there": (1, lambda: only_a_namesake("data/notes.json", "a/")),
    "a/notes.json names the image '0.jpg'": (1, lambda: only_a_namesake("data/a/notes.json", "")),
    "notes.json (0.jpg): another image has its id, 10": (1, lambda: change_coco("images", id=10)),
    "is in all.json and notes.json": (1, lambda: (coco(), coco("data/all.json"))),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_is_named_with_its_file(words, monkeypatch):
    monkeypatch.setattr("project.tools.check.image_grid", lambda *_: b"")
    status, write_files = FAULTS[words]
    write_files()
    assert words in cli(f"check {tiny('segmentation', 'data')}", status).err


def test_the_remedies_work():
    cut_short()
    assert len(read(skip_unreadable=True).index) == 4
    coco(), coco("data/all.json")
    with pytest.raises(UserError, match="annotations 'PATTERN'"):
        read(skip_unreadable=True)
    assert len(read(source=Polygons("all.*")).index) == 5


def test_a_file_is_parsed_once_and_workers_get_no_copy(monkeypatch):
    coco(shapes=[(3, [LARGE * 2000])])
    loads, parsed = json.loads, []
    monkeypatch.setattr(json, "loads", lambda text: (parsed.append(len(text)), loads(text))[1])
    data = read()
    assert parsed.count(size := Path("data/notes.json").stat().st_size) == 1
    assert len(sent := pickle.dumps(data)) < size / 10
    assert (named(pickle.loads(sent)) == named(data)).all()


def test_polygons_train_and_the_model_needs_them_no_more():
    yolo()
    fit("segmentation", "data")
    Path("data/images").rename("photos")
    cli("predict --ckpt_path run --input photos --output masks")
    assert set(np.unique(Image.open("masks/0.png"))) <= {0, 1, 2}

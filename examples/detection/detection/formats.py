"""Reading boxes from Pascal VOC's XML and from COCO's JSON."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from project import UserError
from project.core.errors import require


class Box(NamedTuple):
    label: str
    corners: tuple[float, ...]  # x0, y0, x1, y1 in pixels
    ignored: bool  # a crowd or a difficult object: finding it is neither right nor wrong


class Scene(NamedTuple):
    image: Path
    size: tuple[int, int]  # the width and height on which the boxes were drawn; 0 if unknown
    split: str | None
    boxes: list[Box]


def read_scenes(root: Path) -> list[Scene]:
    if root.is_file():
        return read_coco(root, None)
    if (root / "Annotations").is_dir() and (root / "JPEGImages").is_dir():
        return read_voc(root)
    # COCO's own folder also has files of captions and of keypoints, and a run's has a summary.
    files = sorted(root.glob("annotations/instances*.json")) or sorted(root.glob("*/[!.]*.json"))
    files = [f for f in files if not f.with_name("config.yaml").exists()] or sorted(root.glob("[!.]*.json"))
    require(files, f"{root} holds neither VOC's folders Annotations and JPEGImages, nor COCO's JSON files.")
    return [scene for file in files for scene in read_coco(file, split_in(file.relative_to(root)))]


def read_voc(root: Path) -> list[Scene]:
    splits: dict[str, str | None] = {}
    for listing in sorted(root.glob("ImageSets/Main/*.txt"), key=lambda file: split_in(file.name) or ""):
        # `trainval` comes first, and the others divide it. A list such as `cat_train` is of one class.
        if listing.stem.lower() == "trainval" or (listing.stem.isalpha() and split_in(listing.name)):
            for stem in filter(None, map(str.strip, listing.read_text("utf-8-sig", "replace").splitlines())):
                require(not splits.get(stem), f"{listing}: {stem} is listed twice. Give it one split.")
                splits[stem] = split_in(listing.name)
    splits = splits or {file.stem: None for file in sorted(root.glob("Annotations/[!.]*.xml"))}
    require(splits, f"{root} has no XML files in Annotations itself, and no lists in ImageSets/Main.")
    images = {file.stem: file for file in sorted(root.glob("JPEGImages/*")) if file.suffix != ".xml"}
    scenes = []
    for stem, split in splits.items():
        with reading(file := root / f"Annotations/{stem}.xml", "Pascal VOC's XML"):
            tree = ElementTree.parse(file)
            width, height = (int(float(tree.findtext(f"size/{side}") or 0)) for side in ("width", "height"))
            boxes = [voc_box(item) for item in tree.findall("object")]
        scenes.append(Scene(images.get(stem, root / f"JPEGImages/{stem}.jpg"), (width, height), split, boxes))
    return scenes


def voc_box(item: ElementTree.Element) -> Box:
    own = {tag.tag: tag.text.strip() for tag in (*item, *item.findall("bndbox/*")) if tag.text}
    corners = tuple(float(own[key]) for key in ("xmin", "ymin", "xmax", "ymax"))
    return Box(own["name"], corners, own.get("difficult") == "1")


def read_coco(file: Path, split: str | None) -> list[Scene]:
    with reading(file, "COCO's JSON"):
        coco, scenes = json.loads(file.read_bytes()), {}
        top, part = file.absolute().parents[1], file.stem.removeprefix("instances_")
        places = file.parent, file.parent / "images", top / part, top / "images" / part, top / "images"
        for image in coco["images"]:
            paths = [place / image["file_name"] for place in places]
            size = int(image.get("width", 0)), int(image.get("height", 0))
            require(image["id"] not in scenes, f"{file}: two images have the id {image['id']}. Change one.")
            scenes[image["id"]] = Scene(next(filter(Path.exists, paths), paths[0]), size, split, [])
        names = {category["id"]: str(category["name"]) for category in coco["categories"]}
        for item in coco["annotations"]:
            x, y, width, height = map(float, item["bbox"])
            box = Box(names[item["category_id"]], (x, y, x + width, y + height), bool(item.get("iscrowd")))
            scenes[item["image_id"]].boxes.append(box)
    return list(scenes.values())


def split_in(path: Path | str) -> str | None:
    """As in `valid/_annotations.coco.json` or `annotations/instances_val2017.json`."""
    found = re.search(r"(?<![a-z])(train|val|test)(id|idation|ing)?(?![a-z])", str(path).lower())
    return found[1] if found else None


@contextmanager
def reading(file: Path, kind: str) -> Iterator[None]:
    """A `UserError` is printed without a traceback."""
    try:
        yield
    except (OSError, ElementTree.ParseError, ValueError, KeyError, TypeError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UserError(f"{file} cannot be read as {kind}: {reason}. Mend or replace it.") from error

"""COCO's JSON: polygons and run lengths for many images, also as Roboflow and CVAT export it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NotRequired, TypedDict, cast

from project.core.errors import import_extra
from project.tasks.segmentation.shapes import (
    MALFORMED,
    Drawing,
    Notes,
    Parsed,
    Points,
    Runs,
    Shape,
    cause,
    class_name,
    require_near,
)


class RunLengths(TypedDict):
    size: list[int]  # height and width
    counts: Runs


class Annotation(TypedDict):
    image_id: int
    category_id: int
    segmentation: NotRequired[list[Points] | Points | RunLengths | None]
    bbox: NotRequired[Points]


class Category(TypedDict):
    id: int
    name: str
    supercategory: NotRequired[str]


class Picture(TypedDict):
    id: int
    file_name: str
    width: int
    height: int


class Coco(TypedDict):
    images: list[Picture]
    annotations: list[Annotation]
    categories: list[Category]


def parse(path: Path, content: Coco, notes: Notes) -> Parsed:
    by_image = defaultdict(list)
    for note in content["annotations"]:
        by_image[note["image_id"]].append(note)
    ids = Counter(image["id"] for image in content["images"])
    for unlisted in by_image.keys() - ids.keys():
        notes.skipped.append(f"{path} has shapes for the image id {unlisted}, which it does not list.")
    # Roboflow declares the data set's own name as a category above the others.
    used = {note["category_id"] for note in content["annotations"]}
    above = {own.get("supercategory") for own in content["categories"] if own["id"] in used}
    kept = [own for own in content["categories"] if own["id"] in used or own["name"] not in above]
    names = {own["id"]: class_name(own["name"]) for own in sorted(kept, key=lambda own: own["id"])}

    def drawings() -> Iterator[Drawing]:
        for image in content["images"]:
            where = f"{path} ({image.get('file_name')})"
            try:
                if ids[image["id"]] > 1:
                    raise ValueError(f"another image has its id, {image['id']}")
                size = int(image["width"]), int(image["height"])
                shapes = [_shape(note, names, size, where, notes) for note in by_image[image["id"]]]
                yield Drawing(image["file_name"], size, list(filter(None, shapes)))
            except MALFORMED as error:
                notes.faults.append(f"{where}: {cause(error)}.")

    if any(note.get("segmentation") for note in content["annotations"]):
        import_extra("pycocotools", "pycocotools", "Drawing COCO's shapes")
    return Parsed("COCO", list(names.values()), drawings())


def _shape(
    note: Annotation, names: dict[int, str], size: tuple[int, int], where: str, notes: Notes
) -> Shape | None:
    if (label := names.get(note["category_id"])) is None:
        raise ValueError(f"the category {note['category_id']} is not declared among its categories")
    if not (outline := note.get("segmentation")):
        notes.boxes.append(where)
        x, y, width, height = note.get("bbox") or (0, 0, 0, 0)
        require_near(corners := [x, y, x + width, y + height], size)
        return Shape(None, "box", corners) if width and height else None
    notes.outlines += 1
    if isinstance(outline, dict):
        counts = outline["counts"]
        is_whole = isinstance(counts, str) or (sum(counts) == size[0] * size[1] and min(counts) >= 0)
        if tuple(outline["size"]) != size[::-1] or not is_whole:
            raise ValueError(f"a shape's run lengths are not of the image's size, {size[0]}×{size[1]}")
        return Shape(label, "coco runs", [], counts)
    # Some programs write a lone polygon without the list around it.
    polygons = cast(list[Points], outline if isinstance(outline[0], list) else [outline])
    parts = [part for part in polygons if notes.has_corners(part, where)]
    for part in parts:
        require_near(part, size)
    return Shape(label, "coco polygons", [], parts) if parts else None

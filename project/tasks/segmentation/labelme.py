"""LabelMe's JSON: a file for each image, in whose order the shapes lie on each other."""

from pathlib import Path
from typing import NotRequired, TypedDict

from project.data.images import MAX_PIXELS
from project.tasks.segmentation.shapes import Drawing, Notes, Parsed, Points, Shape, class_name, require_near

IGNORED = "__ignore__"
POLYGONS = ("polygon", "oriented_rectangle", "rotation")
TWO_POINTS: dict[str, str] = {"rectangle": "box", "circle": "circle", "mask": "bitmap"}


class Drawn(TypedDict):
    label: str
    points: list[Points]
    shape_type: NotRequired[str | None]
    mask: NotRequired[str | None]


class LabelMe(TypedDict):
    shapes: list[Drawn]
    imagePath: NotRequired[str]
    imageWidth: NotRequired[int]
    imageHeight: NotRequired[int]


def parse(path: Path, content: LabelMe, notes: Notes) -> Parsed:
    width, height = content.get("imageWidth"), content.get("imageHeight")
    size, shapes = (int(width), int(height)) if width and height else None, []
    for drawn in content["shapes"]:
        kind, label = drawn.get("shape_type") or "polygon", class_name(drawn["label"])
        points = [float(value) for x, y in drawn["points"] for value in (x, y)]
        require_near(points, size or (MAX_PIXELS**0.5, 0))
        if kind in POLYGONS:
            if not notes.has_corners(points, str(path)):
                continue
        elif kind not in TWO_POINTS or len(points) < 4:
            notes.skipped.append(f"{path} has a {kind} that covers no area, which is left out.")
            continue
        notes.outlines += kind != "rectangle"
        notes.rectangles += kind == "rectangle"
        own = TWO_POINTS.get(kind, "polygon"), points, drawn.get("mask") or ""
        shapes.append(Shape(None if label == IGNORED else label, *own))  # type: ignore[arg-type]
    return Parsed("LabelMe", [], [Drawing(content.get("imagePath", ""), size, shapes, on_top="later")])

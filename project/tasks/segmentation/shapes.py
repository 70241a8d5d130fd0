"""What the parsers of labelling programs' files return, and how it is drawn as a mask."""

import base64
import io
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from project.core.errors import import_extra
from project.spec import BLANK

BACKGROUND = "background"
MALFORMED = (KeyError, TypeError, ValueError, AttributeError, OverflowError)  # JSON of another build
Points = list[float]  # x, y, x, y, …
Runs = str | list[int]


class Shape(NamedTuple):
    """`label` is None for pixels that are to be ignored."""

    label: str | None
    kind: Literal["polygon", "box", "circle", "bitmap", "coco polygons", "coco runs"]
    points: Points
    content: Runs | list[Points] = ""  # a bitmap's PNG in base64, or what pycocotools takes


class Drawing(NamedTuple):
    """One image's shapes."""

    image: str  # as the file names it
    size: tuple[int, int] | None  # width and height, if the file tells
    shapes: list[Shape]
    in_shares: bool = False  # the points are shares of the width and the height
    on_top: Literal["smaller", "later"] = "smaller"


class Parsed(NamedTuple):
    """What one file says. It is read once, so `drawings` may be made as they are asked for."""

    format: str
    classes: list[str]  # those that it declares
    drawings: Iterable[Drawing]


class Notes:
    """What the parsers have to tell. Each message begins with its file."""

    def __init__(self) -> None:
        self.skipped: list[str] = []  # shapes that cover no pixel
        self.faults: list[str] = []  # for which an image is left out
        self.boxes: list[str] = []  # where an object has no outline
        self.outlines = self.rectangles = 0  # counts

    def has_corners(self, points: Sequence[float], where: str) -> bool:
        if len(points) < 6 or len(points) % 2:
            count = f"{len(points) / 2:g} points"
            self.skipped.append(f"{where} has a polygon of {count}, which is left out. It needs at least 3.")
            return False
        return True


def cause(error: Exception) -> str:
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error)


def class_name(written: object) -> str:
    if written is None or not (name := str(written).strip()):
        raise ValueError("a class has no name")
    return name


def require_near(points: Sequence[float], size: tuple[float, float]) -> None:
    """Drawing a far point would take any amount of memory."""
    if not (math.isfinite(sum(points)) and max(map(abs, points), default=0) <= 3 * max(size)):
        raise ValueError("a point lies far outside its image")


def draw(drawing: Drawing, size: tuple[int, int], numbers: Mapping[str, int]) -> NDArray[np.int32]:
    """The (H, W) class numbers, with 0 where there is no shape. `size` is the width and the height."""
    scale = np.array(size if drawing.in_shares else (1, 1))
    layers = [(shape, *_cover(shape, size, scale)) for shape in drawing.shapes]
    if drawing.on_top == "smaller":  # a box without an outline hides no shape
        layers.sort(key=lambda layer: (layer[0].label is not None, -np.count_nonzero(layer[2])))
    mask = np.zeros(size[::-1], np.int32)
    for shape, window, covered in layers:
        mask[window][covered] = BLANK if shape.label is None else numbers[shape.label]
    return mask


def _cover(
    shape: Shape, size: tuple[int, int], scale: NDArray[np.int64]
) -> tuple[tuple[slice, slice], NDArray[np.bool_]]:
    """The part of the mask that a shape touches, and its pixels there. Hundreds of them are held at once."""
    image = _by_pycocotools(shape, size) if shape.kind.startswith("coco") else _by_pillow(shape, size, scale)
    left, top, right, bottom = box = image.getbbox() or (0, 0, 0, 0)
    return (slice(top, bottom), slice(left, right)), np.asarray(image.crop(box), bool)


def _by_pycocotools(shape: Shape, size: tuple[int, int]) -> Image.Image:
    """It takes the pixels whose centres lie inside."""
    tools, (width, height) = import_extra("pycocotools.mask", "pycocotools", "Drawing COCO's shapes"), size
    runs = {"size": [height, width], "counts": shape.content}
    if shape.kind == "coco polygons":
        runs = tools.merge(tools.frPyObjects(shape.content, height, width))
    elif not isinstance(shape.content, str):
        runs = tools.frPyObjects(runs, height, width)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of its own use of NumPy
        return Image.fromarray(tools.decode(runs).T).transpose(Image.Transpose.TRANSPOSE)


def _by_pillow(shape: Shape, size: tuple[int, int], scale: NDArray[np.int64]) -> Image.Image:
    """It takes the edges too."""
    image, points = Image.new("L", size), np.reshape(shape.points, (-1, 2)) * scale
    pen, low, high = ImageDraw.Draw(image), points.min(0), points.max(0)
    if shape.kind == "polygon":
        pen.polygon(points.ravel().tolist(), fill=1, outline=1)
    elif shape.kind == "box":
        pen.rectangle([*low, *high], fill=1)
    elif shape.kind == "circle":
        radius = math.dist(*points)
        pen.ellipse([*points[0] - radius, *points[0] + radius], fill=1, outline=1)
    else:
        bitmap = Image.open(io.BytesIO(base64.b64decode(cast(str, shape.content))), formats=["PNG"])
        image.paste(bitmap.convert("L"), (int(low[0]), int(low[1])))
    return image

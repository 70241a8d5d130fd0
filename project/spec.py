"""The plain records that describe data and models. Checkpoints hold them all."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from project.core.errors import require

Batch = dict[str, Any]  # `input`, `target` and `index`; a task may add more
LabelKind = Literal["class", "tags", "numbers", "none"]  # what a sample has: one class, any tags, or numbers
BLANK = -1  # the target of what has no label: padding, a gap in a timeline, an ignored pixel


@dataclass(frozen=True)
class DataSpec:
    """What the data tells the model's `build`. A data module's `make_spec` returns it.

    Most tasks need only `classes` and `label_kind`. In a batch of N samples, with K = len(classes), the
    `target` is (N) int64 for `class`, and (N, K) float32 for `tags` and `numbers`. For `none`, there is
    whatever `target` the data module's `load` gives, and `classes` is empty unless its index names some.
    """

    classes: list[str]  # or the names of the tags, or of the numbers
    dense: bool = False  # a label for each step or pixel, not one for the sample
    background: int | None = None  # the class that fills a timeline's gaps
    mask_values: list[int] | None = None  # what a mask holds for each class
    channels: int = 3
    encoded: bool = False  # samples are the user's own features, `channels` wide
    class_counts: list[int] | None = None  # in the training split
    mean: list[float] | None = None  # the data's own normalisation, which beats the backbone's
    std: list[float] | None = None
    # From the data's config. These beat the backbone's own.
    size: tuple[int, int] | None = None
    whole_picture: bool = False
    fps: float | None = None
    window: int | None = None  # steps of a video that are trained on at once
    aliases: dict[str, int] = field(default_factory=dict)  # other names of the classes
    label_kind: LabelKind = "class"
    label_mean: list[float] | None = None  # of each number, in the training split
    label_std: list[float] | None = None
    samples: int | None = None  # what `class_counts` of tags are out of
    clip_seconds: float | None = None  # the median length of the training videos, if each has one label
    mask_colours: list[str] | None = None  # of each class, as `#rrggbb`, where masks tell classes by colour


@dataclass(frozen=True)
class InputSpec:
    """What the model tells the loaders."""

    size: tuple[int, int] | None = None  # height and width; None takes any
    crop: float | None = 1.0  # the central share that evaluation keeps; None resizes the whole image
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    fps: float | None = None
    clip_frames: int = 1  # frames in one step of a video
    # How an image is fitted before `crop`: `center` by its shorter side, `border` by its longer one, with
    # the mean colour around it, and `squash` by both.
    crop_mode: str = "center"
    feature_axis: int | None = None  # of the net's output, whose others are averaged; None finds it out


class TimmModel(TypedDict):
    """The config.json of a timm model on the hub or in a folder."""

    architecture: str
    config: dict[str, object]
    arguments: dict[str, object]


class TransformersModel(TypedDict):
    """The config.json of a Hugging Face vision model, and its preprocessing as an `InputSpec`'s fields."""

    config: dict[str, object]
    input_spec: dict[str, object]


@dataclass
class Blueprint:
    """What a model needs, beyond its arguments, to build the same backbone again."""

    timm_models: dict[str, TimmModel] = field(default_factory=dict)  # by name; filled as they are first read
    # First built by code that wrote format 1, and so trained with that code's preprocessing: a centre crop,
    # features on axis 1, and clips of 16 frames at 15 a second.
    format_1: bool = False
    transformers_models: dict[str, TransformersModel] = field(default_factory=dict)  # like `timm_models`


def height_and_width(size: int | list[int] | tuple[int, int] | None, key: str) -> tuple[int, int] | None:
    if size is None:
        return None
    sides = [size, size] if isinstance(size, int) else size
    require(
        len(sides) == 2 and all(1 <= side <= 16384 for side in sides),
        f"{key} must be a number from 1 to 16384, or [height, width], not {size}.",
    )
    return sides[0], sides[1]

"""A bundle's README.md: what the model is, how good it is, and how to use it."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from project.core.checkpoint import data_state
from project.core.protocols import Checkpoint
from project.core.text import printable
from project.data.index import SPLITS
from project.data.record import Record
from project.engine.config import Config
from project.models.task import Task
from project.spec import InputSpec

GIVES = {"class": "one class", "tags": "any number of tags", "numbers": "numbers"}
CARD = """# Model card

This model gives {gives}. Its task is {task}, and its backbone is {backbone}.

## Use

```sh
pip install -r requirements.txt
python predict.py photo.jpg more_photos --output {output}
python serve.py --port 8000
curl --data-binary @photo.jpg http://127.0.0.1:8000/predict{saved}
```

The server has no passwords and no TLS, and only this machine can reach it unless you set `--host`.
The Dockerfile has its commands at the top.

## Data

{counts}

{outputs}

## Scores

{scores}

## Preprocessing

An image is turned upright by its EXIF tag, and made 8-bit RGB with white behind what is transparent.
{depth}
{fitting}
Normalisation is inside `model.onnx`, which takes uint8 pixels of shape (batch, 3, height, width).

{agreement}

## Limits

- The scores hold only for images like the validation images. Another camera, place or season may lower them.
- {unknown}
- An image is refused if it is damaged, a TIFF of several pages or of a rare kind, or HEIC without
  `pillow-heif`. Of an animation, the first frame is used. Colour profiles are ignored.
- The licences of the backbone's weights and of the training data may limit how you use this model.
"""
UNKNOWN = (
    "`--unknown true`, or `/predict?unknown=true`, adds `familiarity` from 0 to 1, and leaves any label "
    "empty under {least_familiar}. That share of ordinary images is refused too, and a new class that looks "
    "like a known one often passes. `familiarity.npz` holds features of the training images."
)


def model_card(
    task: Task,
    config: Config,
    checkpoint: Checkpoint,
    about: Mapping[str, object],
    scores: Mapping[str, float],
    agreement: str,
) -> str:
    """`about` is the ONNX file's metadata, and `scores` is empty if the data was not at hand."""
    spec, white, reason = task.data_spec, about["white_level"], about["why_no_familiarity"]
    bright = f"the value {white}" if white else "the highest value of their depth"
    strange = "It answers for any image, however strange." + ("" if spec.dense else f" {reason}")
    return CARD.format(
        gives="a class for each pixel of an image"
        if spec.dense
        else f"{GIVES[spec.label_kind]} for an image",
        task=code(type(task).__name__),
        backbone=code(_backbone(config)),
        output="masks" if spec.dense else "predictions.csv",
        saved=" --output mask.png" if spec.dense else "",
        counts=_counts(checkpoint),
        outputs=_outputs(task),
        scores=_scores(scores, checkpoint),
        depth=f"In images of more than 8 bits, {bright} is white.",
        fitting=_tiling(task.input_spec, about["tile"]) if spec.dense else _fitting(task.input_spec),
        agreement=agreement,
        unknown=strange if reason else UNKNOWN.format(**about),
    )


def code(text: str) -> str:
    """A code span, in which neither Markdown nor HTML means anything."""
    text = printable(text).replace("\n", r"\n")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _backbone(config: Config) -> str:
    named = config["model"]["init_args"].get("backbone") or "of its own"
    name = str(named.get("class_path") if isinstance(named, dict) else named)
    return Path(name).name if os.path.isabs(name) else name  # this machine's paths are nobody's business


def _counts(checkpoint: Checkpoint) -> str:
    records = Record.all_in(data_state(checkpoint)) if checkpoint else []
    counts = {
        split: sum(np.sum(own.splits == SPLITS.index(split)) for own in records) for split in SPLITS[:3]
    }
    listed = ", ".join(f"{count:,} {split}" for split, count in counts.items() if count)
    return f"The run had these images: {listed}." if listed else "The number of training images is not known."


def _outputs(task: Task) -> str:
    """A list and no table, whose cells would end at a bar in a name."""
    spec, columns = task.data_spec, dict[str, Sequence[object]]()
    if spec.label_kind == "numbers":
        statistics = {"mean": spec.label_mean, "standard deviation": spec.label_std}
        columns = {name: [f"{value:.4g}" for value in own] for name, own in statistics.items() if own}
    elif spec.class_counts and spec.dense:
        total = sum(spec.class_counts) or 1
        columns["share of training pixels"] = [f"{count / total:.1%}" for count in spec.class_counts]
    elif spec.class_counts:
        columns["training images"] = [f"{count:,}" for count in spec.class_counts]
    if spec.dense:
        columns["in a mask"] = spec.mask_colours or spec.mask_values or range(len(spec.classes))
    lines = [
        f"{'Classes' if spec.label_kind == 'class' else spec.label_kind.title()}, in the model's order:",
        "",
    ]
    for place, name in enumerate(spec.classes):
        facts = ", ".join(f"{title}: {own[place]}" for title, own in columns.items())
        lines.append(f"- {code(name)} ({facts})" if facts else f"- {code(name)}")
    return "\n".join(lines)


def _scores(scores: Mapping[str, float], checkpoint: Checkpoint) -> str:
    rows = []
    for name, value in (scores or checkpoint.get("metrics", {})).items():
        ends = [f"{scores[key]:.4g}" for key in (f"low/{name}", f"high/{name}") if key in scores]
        if name.startswith("val/"):
            rows.append(f"| {code(name)} | {float(value):.4g} | {' to '.join(ends)} |")
    if not rows:
        return "This model was not scored, because no validation images were at hand."
    origin = (
        f"These were measured on {scores['samples']:,} validation images when the model was exported."
        if scores
        else "These are from training. Export had no validation images, so there are no intervals."
    )
    caution = "Images that chose the checkpoint, or calibrated it, give scores that are a little too good."
    return "\n".join([origin, caution, "", "| Score | Value | 95% interval |", "|---|---|---|", *rows])


def _fitting(spec: InputSpec) -> str:
    assert spec.size
    size, method = "{1}×{0} pixels".format(*spec.size), f"with Pillow's {spec.interpolation} resampling"
    if spec.crop is None:
        return f"All of it is resized to {size}, {method}."
    goal = "{1}×{0}".format(*(int(side / spec.crop) for side in spec.size))
    how = {"center": f"until it just covers {goal}", "border": f"until it just fits into {goal}"}
    resized = how.get(spec.crop_mode, f"to {goal}")
    return f"It is resized {resized}, {method}, and the model sees the central {size}."


def _tiling(spec: InputSpec, tile: object) -> str:
    size = "is resized to {1}×{0} pixels".format(*spec.size) if spec.size else "keeps its size"
    tiles = f" A side of more than {tile} pixels is cut into overlapping tiles." if tile else ""
    return f"It {size}, and its mask has the size of the upright image.{tiles}"

"""Whether a bundle's own predict.py, in a process of its own, writes what `predict` does."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from project.core.errors import UserError, require
from project.core.protocols import Checkpoint
from project.data.images import ORIENTATION_TAG
from project.data.module import DataModule
from project.engine.load import Loaded
from project.models.steps import Row
from project.models.task import Task
from project.spec import DataSpec
from project.tools.needs import as_data_module, as_task
from project.tools.predictions import PredictionWriter

IMAGES, MASKS = 16, 4  # of the run's own
TOP_K = 3
TOLERANCE = 0.005  # of a probability, or of a number's deviation
MASK_TOLERANCE = 0.001  # of the pixels
REMEDY = (
    "It was not written. A bundle knows only the usual way to read images and to write rows, not changes to "
    "`load`, `infer` or `rows`. Move such changes into `forward`, or write only the ONNX model with --output."
)


def sample_files(task: Task, data: DataModule, scratch: Path) -> tuple[list[Path], int]:
    """Images from all over the validation split, then generated ones; and how many are of the first kind."""
    files = []
    if hasattr(data, "index"):
        rows = data.index.rows("val") if data.count("val") else np.arange(len(data.index))
        rows = rows[~np.isin(rows, list(data.unreadable))]
        count = min(MASKS if task.data_spec.dense else IMAGES, len(rows))
        for row in rows[np.linspace(0, len(rows) - 1, count).astype(int)].tolist():
            source = getattr(data, "source", None)
            content = source.open(data.index, row) if source else data.index.path(row)
            files.append(content if isinstance(content, Path) else scratch / f"packed {row}.jpg")
            if not isinstance(content, Path):
                files[-1].write_bytes(content)
    # Users' images may be turned, or larger than a tile, even if the run's are not.
    colours = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8))
    (exif := Image.Exif())[ORIENTATION_TAG] = 6
    colours.resize((131, 97)).save(turned := scratch / "turned.jpg", exif=exif)
    colours.resize((min(getattr(task, "tile", 0), 4096) + 150, 64)).save(wide := scratch / "wide.png")
    return [*files, turned, wide], len(files)


def check_bundle(
    folder: Path, loaded: Loaded, familiar: Checkpoint | None, files: list[Path], scratch: Path
) -> str:
    """Say how closely they agree, or raise. With a `familiar` checkpoint, check `--unknown` too."""
    task = as_task(loaded.model, "--bundle")
    spec, suffix = task.data_spec, "" if task.data_spec.dense else ".jsonl"
    ours, theirs = scratch / f"library{suffix}", scratch / f"bundle{suffix}"
    _run_library(loaded, familiar, files, ours)
    _run_bundle(folder, bool(familiar), files, theirs)
    pairs = []
    for wanted, said in zip(_rows(ours), _rows(theirs), strict=False):
        require(wanted.get("error") or not said.get("error"), f"In the bundle, {said.get('error')}")
        if not wanted.get("error"):
            require(
                list(said) == list(wanted),
                f"The bundle writes the columns {list(said)}, and predict writes {list(wanted)}. {REMEDY}",
            )
            pairs.append((wanted, said))
    require(pairs and len(_rows(ours)) == len(files), f"predict gives no row for each image. {REMEDY}")
    if spec.dense:
        gaps = [_mask_gap(ours / str(wanted["mask"]), theirs / str(said["mask"])) for wanted, said in pairs]
    else:
        gaps = [_row_gap(wanted, said, spec, _steps(familiar)) for wanted, said in pairs]
    worst, (wanted, said) = max(gaps), pairs[int(np.argmax(gaps))]
    if spec.dense:
        require(
            worst <= MASK_TOLERANCE,
            f"The bundle and predict differ in {worst:.1%} of the mask for {wanted['path']}. {REMEDY}",
        )
        return f"the bundle agreed with `predict` on at least {1 - worst:.3%} of each mask's pixels"
    require(worst <= TOLERANCE, f"The bundle says {said}, and predict says {wanted}. {REMEDY}")
    unit = "standard deviations" if spec.label_kind == "numbers" else "in probability"
    return f"the bundle differed from `predict` by at most {worst:.1e} {unit}"


def _run_library(loaded: Loaded, familiar: Checkpoint | None, files: list[Path], output: Path) -> None:
    task, data = as_task(loaded.model, "--bundle"), as_data_module(loaded.data, "--bundle")
    if familiar:
        from project.tools.unknown import mark_unknown

        mark_unknown(task, [familiar])
    task.top_k, data.num_workers = TOP_K, 0
    data.use_inputs(*files)
    loaded.config["trainer"] |= {"accelerator": "cpu", "precision": "32-true"}  # a GPU rounds otherwise
    loaded.run("predict", [PredictionWriter(output, task, data)], {}, return_predictions=False)


def _run_bundle(folder: Path, unknown: bool, files: list[Path], output: Path) -> None:
    options = ["--output", str(output), "--top_k", str(TOP_K), "--unknown", str(unknown)]
    done = subprocess.run(
        [sys.executable, "-B", folder / "predict.py", *options, "--", *files],
        capture_output=True,
        text=True,
        errors="replace",
        env=os.environ | {"PYTHONSAFEPATH": ""},
    )
    if not _table(output).exists() or "Traceback" in done.stderr:
        raise UserError(
            f"The bundle's predict.py failed, so it was not written:\n{done.stderr.strip()[-2000:]}"
        )


def _table(output: Path) -> Path:
    return output if output.suffix else output / "predictions.csv"


def _rows(output: Path) -> list[Row]:
    with _table(output).open(newline="", encoding="utf-8") as file:
        return list(map(json.loads, file) if output.suffix else csv.DictReader(file))


def _mask_gap(one: Path, other: Path) -> float:
    with Image.open(one) as wanted, Image.open(other) as said:
        if (wanted.size, wanted.mode) != (said.size, said.mode):
            return 1.0
        return float(np.atleast_3d(np.asarray(wanted) != np.asarray(said)).any(2).mean())


def _steps(familiar: Checkpoint | None) -> float:
    """How far rounding can move a familiarity: it counts stored distances, of which several may be alike."""
    if not familiar:
        return 0.0
    distances = familiar["familiarity"]["distances"].numpy()
    return float((distances.searchsorted(distances + 1e-4) - np.arange(len(distances))).max() + 1) / len(
        distances
    )


def _row_gap(wanted: Row, said: Row, spec: DataSpec, steps: float) -> float:
    """The largest difference of their numbers, or infinity if anything else differs without a near tie."""
    numbers = [name for name, cell in wanted.items() if isinstance(cell, float)]
    if not all(isinstance(said[name], float) for name in numbers):
        return np.inf
    ours, theirs = (np.array([row[name] for name in numbers]) for row in (wanted, said))
    gaps, may_differ = abs(ours - theirs), False
    if steps:  # the last column is the familiarity
        if gaps[-1] > steps:
            return np.inf
        ours, gaps, may_differ = ours[:-1], gaps[:-1], gaps[-1] > 0
    if spec.label_kind == "numbers":  # less what float32 cannot hold of a large number
        return float(((gaps - 1e-6 * abs(ours)).clip(0) / (spec.label_std or 1)).max())
    margins = ours - 0.5 if spec.label_kind == "tags" else np.diff(ours[:2])
    may_differ |= bool((abs(margins) <= 2 * TOLERANCE).any())
    return float(gaps.max(initial=0)) if may_differ or wanted.get("label") == said.get("label") else np.inf

"""The stored runs, and what is done with one, both when it is recorded and when it is tested."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from tests.released import data
from tests.run import cli, history, read_csv, scores, tiny

HERE = Path(__file__).parent
IMAGE = tiny("image", None)
SMALL = "--trainer.max_epochs 2 --trainer.accelerator cpu --trainer.logger false --checkpoint.keep 0"
PLAIN = "--model tests.plain.Regression --data tests.plain.LineData"
SWEEP = f"sweep {IMAGE} --data.root image --folds 2 --vary model.optimizer.lr=0.0001,0.02"


@dataclass(frozen=True)
class Kind:
    options: str
    stop: int  # one step more is taken, in epoch 2
    write: Callable | None = None  # its data, into a folder of the kind's name
    inputs: str | None = None  # to predict, within that folder
    trust: str = ""


KINDS = {
    "image": Kind(IMAGE, 8, data.image, "red"),
    "video": Kind(tiny("video", None), 4, data.video, "3.mkv"),
    "segmentation": Kind(tiny("segmentation", None), 6, data.segmentation, "images/3.png"),
    "tutorial": Kind(
        f"--config configs/two_branch.yaml --model.hidden 4 --data.batch_size 8 {SMALL} --pictures false",
        6,
        data.tutorial,
        "rows.csv",
    ),
    "calibrated": Kind(f"{IMAGE} --model.calibrate true", 8, data.image, "red"),
    "tags": Kind(f"{IMAGE} --data.label_kind tags --model.calibrate true", 8, data.tags, "red"),
    "numbers": Kind(f"{IMAGE} --data.label_kind numbers --data.label_columns [r,g]", 8, data.numbers, "red"),
    "clips": Kind(tiny("video", None), 3, data.clips, "3.mkv"),
    "transformers": Kind(f"{IMAGE} --model.backbone vit --model.pretrained true", 8, data.image, "red"),
    "plain": Kind(f"{PLAIN} {SMALL}", 8, trust="--trust tests.plain"),
    "starter": Kind(f"--config starter --model.width 4 --data.batch_size 256 {SMALL}", 7),
}


def numbers(rows):
    """CSV rows, with floats in place of the cells that hold numbers."""

    def parse(cell):
        try:
            return float(cell)
        except ValueError:
            return cell

    return [{name: parse(cell) for name, cell in row.items()} for row in rows]


def validated(run, name):
    return [scores(run, KINDS[name].trust)]


def predicted(run, name):
    if not KINDS[name].inputs:
        return []
    inputs = shlex.quote(f"{name}/{KINDS[name].inputs}")
    cli(f"predict --ckpt_path {run} --input {inputs} --output said --trainer.accelerator cpu")
    if Path("said").is_file():
        return numbers(read_csv("said"))
    masks = (np.array(Image.open(f"said/{row['mask']}")) for row in read_csv("said/predictions.csv"))
    return [{"mask": "".join(map(str, mask.ravel()))} for mask in masks]


def continued(run, options=""):
    cli(f"fit --run_dir {run} {options}")
    return numbers(history(run))


def swept(folder, options=""):
    cli(f"{SWEEP} --run_dir {folder} {options}")
    rows = numbers(read_csv(f"{folder}/trials.csv"))
    return [{name: cell for name, cell in row.items() if "seconds" not in name} for row in rows]

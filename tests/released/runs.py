"""What is done with a stored run, both when it is recorded and when it is tested."""

from pathlib import Path

import numpy as np
from PIL import Image

from tests.run import cli, history, read_csv, scores

HERE = Path(__file__).parent


def numbers(rows):
    """CSV rows, with floats in place of the cells that hold numbers."""

    def parse(cell):
        try:
            return float(cell)
        except ValueError:
            return cell

    return [{name: parse(cell) for name, cell in row.items()} for row in rows]


def validated(run):
    return [scores(run)]


def predicted(run, inputs):
    cli(f"predict --ckpt_path {run} --input {inputs} --output said --trainer.accelerator cpu")
    if Path("said").is_file():
        return numbers(read_csv("said"))
    masks = (np.array(Image.open(f"said/{row['mask']}")) for row in read_csv("said/predictions.csv"))
    return [{"mask": "".join(map(str, mask.ravel()))} for mask in masks]


def continued(run, options=""):
    cli(f"fit --run_dir {run} {options}")
    return numbers(history(run))

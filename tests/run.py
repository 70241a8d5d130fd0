"""The command line, called in this process, and readers for what it leaves."""

import csv
import io
import json
import shlex
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import torch

from project.cli import main

REPOSITORY = Path(__file__).parents[1]
TROUBLE = "--trainer.callbacks+ tests.parts.Trouble"
WITNESS = "--trainer.callbacks+ tests.parts.Witness"


@dataclass
class Result:
    status: int
    out: str
    err: str
    folder: Path | None = None


def cli(line, status=0):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        result = Result(main(shlex.split(line)), out.getvalue(), err.getvalue())
    assert result.status == status, result.out + result.err
    return result


def tiny(task, root):
    """The options for a task's tiny config."""
    return f"--config {REPOSITORY}/tests/configs/{task}.yaml" + (f" --data.root '{root}'" if root else "")


def fit(task, root, options="", run_dir="run", status=0):
    result = cli(f"fit {tiny(task, root)} --run_dir {run_dir} {options}", status)
    result.folder = Path(run_dir).absolute()
    return result


def scores(checkpoint, options="", command="validate"):
    cli(f"{command} --ckpt_path {checkpoint} --output scores.json --trainer.accelerator cpu {options}")
    return read_json("scores.json")


def read_json(path):
    return json.loads(Path(path).read_text())


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def column(run_dir, name):
    return [float(row[name]) for row in read_csv(Path(run_dir) / "metrics.csv") if row[name]]


def history(run_dir):
    rows = read_csv(Path(run_dir) / "metrics.csv")
    return [{name: cell for name, cell in row.items() if not name.startswith("time/")} for row in rows]


def checkpoint(run_dir, name="last"):
    return torch.load(Path(run_dir) / "checkpoints" / f"{name}.ckpt", weights_only=True, map_location="cpu")


def assert_same_run(one, other):
    for name in ("last", "best"):
        torch.testing.assert_close(
            checkpoint(one, name)["state_dict"], checkpoint(other, name)["state_dict"], rtol=0, atol=0
        )
    assert history(one) == history(other)

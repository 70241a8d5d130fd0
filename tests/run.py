"""The command line, called in this process, and readers for what it leaves."""

import csv
import io
import json
import re
import shlex
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from project.cli import main

REPOSITORY = Path(__file__).parents[1]
TROUBLE = "--trainer.callbacks+ tests.parts.Trouble"
WITNESS = "--trainer.callbacks+ tests.parts.Witness"
# A copy that was written with --tasks or --lean lists the files, folders and classes that it lacks.
LEFT_OUT = {line for file in REPOSITORY.glob("tests/left_out.txt") for line in file.read_text().split()}
ASKED_FOR = "(?:This needs|no config|no command|no class(?: is named)?|Cannot import|No module named)"


def left_out(path):
    path = Path(path).resolve()
    return any(REPOSITORY.resolve() / name in (path, *path.parents) for name in LEFT_OUT)


def skip_if_left_out(error):
    """Skip the test if this error says that it asked for something that this copy was written without."""
    for asked in re.findall(rf"{ASKED_FOR} '?([\w./]*\w)", error):
        if lacked := {Path(name).stem for name in LEFT_OUT} & set(re.findall(r"\w+", asked)):
            pytest.skip(f"this copy has no {min(lacked)}")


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
    skip_if_left_out(result.err)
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

"""Runs side by side: their scores, the settings in which they differ, and their curves."""

import csv
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from project.callbacks.curves import Rows, draw_runs
from project.callbacks.history import read_table
from project.callbacks.monitor import words
from project.core.errors import UserError, require
from project.engine.config import flatten
from project.engine.summary import read_summary
from project.engine.yaml_text import read_yaml

UNSHOWN = ("time/", "guess/")


@dataclass(frozen=True)
class Result:
    name: str
    settings: dict[str, object]
    scores: dict[str, object]
    rows: Rows  # of metrics.csv


def read_runs(folders: Sequence[Path]) -> list[Result]:
    """Each is named by its path from the folder that holds them all."""
    places = list(dict.fromkeys(Path(os.path.abspath(folder)) for folder in folders))
    shared = os.path.commonpath([place.parent for place in places])
    return [_read_run(place, str(place.relative_to(shared))) for place in places]


def _read_run(folder: Path, name: str) -> Result:
    require(
        (folder / "config.yaml").is_file(),
        f"{folder} is not a run's folder: it has no config.yaml. For the runs in a folder, write FOLDER/*/.",
    )
    finished = (folder / "summary.json").exists()
    try:
        rows = read_table(folder / "metrics.csv")[1] if (folder / "metrics.csv").exists() else []
        values = read_summary(folder) if finished else _newest(rows)
    except (ValueError, csv.Error) as error:
        raise UserError(f"{folder} has a damaged metrics.csv or summary.json. Leave that run out.") from error
    scores = {
        key: value for key, value in values.items() if "lr" not in words(key) and not key.startswith(UNSHOWN)
    }
    return Result(name, flatten(read_yaml(folder / "config.yaml")), scores | {"finished": finished}, rows)


def _newest(rows: Rows) -> dict[str, float]:
    """What an unfinished run has logged last, under the names of summary.json."""
    counts = {"step": "steps", "epoch": "epochs"}
    return {counts.get(name, name): float(cell) for row in rows for name, cell in row.items() if cell}


def table(runs: Sequence[Result]) -> list[list[object]]:
    """A column for each run. The rows are the settings that differ, and then the scores; None is a gap."""
    keys = dict.fromkeys(key for run in runs for key in run.settings)
    settings = [[key, *(run.settings.get(key) for run in runs)] for key in keys]
    differing = [row for row in settings if any(value != row[1] for value in row[2:])]
    names = sorted({name for run in runs for name in run.scores}, key=lambda n: ("val" not in words(n), n))
    scores = [[name, *(run.scores.get(name) for run in runs)] for name in names]
    return [["run", *(run.name for run in runs)], *differing, *scores]


def curves(runs: Sequence[Result]) -> bytes:
    return draw_runs({run.name: run.rows for run in runs})

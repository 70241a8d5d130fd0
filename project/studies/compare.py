"""Runs side by side: their scores, the settings in which they differ, and their curves."""

import csv
import logging
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import torch

from project.callbacks.curves import Rows, draw_runs
from project.callbacks.history import read_table
from project.callbacks.monitor import words
from project.core.checkpoint import find_checkpoint
from project.core.errors import UserError, require, some
from project.core.sweep import best_runs, is_sweep, is_unfinished
from project.data.index import SPLITS
from project.engine.config import flatten
from project.engine.summary import read_summary
from project.engine.yaml_text import read_yaml
from project.studies.samples import samples_of, warn_of_other_validation

log = logging.getLogger(__name__)
UNSHOWN = ("time/", "guess/")
DEPTH = 3  # of the folders in which runs are looked for


@dataclass
class Result:
    """Of a run, or of a sweep's best trial."""

    name: str
    runs: list[Path] = field(default_factory=list)
    settings: dict[str, object] = field(default_factory=dict)
    scores: dict[str, object] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)
    rows: Rows = field(default_factory=list)  # of metrics.csv


def find_runs(paths: Sequence[Path]) -> list[Path]:
    """The runs and sweeps that are named, or that lie in the folders that are named."""
    found = {}
    for path in paths:
        require(path.exists(), f"There is no folder {path}.")
        found[path] = _runs_in(Path(os.path.abspath(path)), DEPTH)
    empty = some([path for path, runs in found.items() if not runs])
    require(any(found.values()), f"There is no run in {empty}. Name a folder that fit or sweep has written.")
    if empty:
        log.warning(f"There is no run in {empty}.")
    return list(dict.fromkeys(run for runs in found.values() for run in runs))


def _runs_in(folder: Path, depth: int) -> list[Path]:
    with suppress(OSError):
        if (folder / "config.yaml").is_file() or is_sweep(folder):
            return [folder]
        inner = sorted(folder.glob("[!.]*/")) if depth else []
        return [run for path in inner for run in _runs_in(path, depth - 1)]
    return []


def read_runs(folders: Sequence[Path]) -> list[Result]:
    """Each is named by its path from the folder that holds them all."""
    shared, results = os.path.commonpath([folder.parent for folder in folders]), []
    for folder in folders:
        try:
            results.append(
                (_read_sweep if is_sweep(folder) else _read_run)(folder, folder.relative_to(shared))
            )
        except (ValueError, TypeError, csv.Error) as error:
            raise UserError(f"{folder} has a damaged .csv or .json file. Leave that run out.") from error
    return results


def _read_run(folder: Path, name: Path) -> Result:
    finished = (folder / "summary.json").exists()
    rows = read_table(folder / "metrics.csv")[1] if (folder / "metrics.csv").exists() else []
    scores = _shown(read_summary(folder) if finished else _newest(rows)) | {"finished": finished}
    sizes = Counter(sample.split for sample in samples_of(folder))
    counts = {f"{split} samples": sizes[split] for split in SPLITS if sizes[split]}
    kind, classes = _classes_of(folder)
    counts |= {kind: len(classes)} if classes else {}
    settings = flatten(read_yaml(folder / "config.yaml"))
    return Result(str(name), [folder], settings, scores, counts, classes, rows)


def _read_sweep(folder: Path, name: Path) -> Result:
    """The scores are the best trial's means. The counts and the curves are those of its first run."""
    if not (runs := best_runs(folder)):
        return Result(str(name), scores={"finished": False})
    result = _read_run(runs[0], name)
    result.runs, result.counts["runs"] = runs, len(runs)
    folds = {key: result.settings[key] for key in result.settings.keys() & {"data.num_folds"}}
    result.settings |= flatten(read_yaml(folder / "best.yaml")) | folds  # without the sweep's own additions
    means = {key[5:]: value for key, value in read_summary(folder).items() if key.startswith("mean/")}
    result.scores = _shown(means) | {"finished": not is_unfinished(folder)}
    return result


def _shown(values: dict[str, float]) -> dict[str, object]:
    return {key: v for key, v in values.items() if "lr" not in words(key) and not key.startswith(UNSHOWN)}


def _newest(rows: Rows) -> dict[str, float]:
    """What an unfinished run has logged last, under the names of summary.json."""
    counts = {"step": "steps", "epoch": "epochs"}
    return {counts.get(name, name): float(cell) for row in rows for name, cell in row.items() if cell}


def _classes_of(run: Path) -> tuple[str, list[str]]:
    """What a task's outputs are, and their names. Mapping the checkpoint leaves its weights unread."""
    with suppress(Exception):  # it may be missing, a plain module's, or damaged in nearly any way
        spec = torch.load(find_checkpoint(run), "cpu", weights_only=True, mmap=True)["data_spec"]
        return spec.get("label_kind", "class").replace("class", "classes"), spec["classes"]
    return "classes", []


def warn_of_unlike(runs: Sequence[Result]) -> None:
    warn_of_other_validation({run.name: run.runs for run in runs})
    known = [set(run.classes) for run in runs if run.classes]
    if known and (odd := set.union(*known) - set.intersection(*known)):
        log.warning(f"These runs have different classes: not all of them know {some(sorted(odd))}.")


def table(runs: Sequence[Result]) -> list[list[object]]:
    """A column for each run. The rows are the settings that differ, scores and counts; None is a gap."""
    keys = dict.fromkeys(key for run in runs for key in run.settings)
    known = [run.settings for run in runs if run.settings]
    differing = [key for key in keys if any(own.get(key) != known[0].get(key) for own in known)]
    settings = [[key, *(run.settings.get(key) for run in runs)] for key in differing]
    names = sorted({name for run in runs for name in run.scores}, key=lambda n: ("val" not in words(n), n))
    scores = [[name, *(run.scores.get(name) for run in runs)] for name in names]
    counted = dict.fromkeys(name for run in runs for name in run.counts)
    counts: list[list[object]] = [[name, *(run.counts.get(name) for run in runs)] for name in counted]
    return [["run", *(run.name for run in runs)], *settings, *scores, *counts]


def curves(runs: Sequence[Result]) -> bytes:
    return draw_runs({run.name: run.rows for run in runs})

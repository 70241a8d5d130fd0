"""A sweep's folder, as those see it who only use its result."""

import json
import logging
from pathlib import Path

from project.core.errors import require
from project.core.files import expand

log = logging.getLogger(__name__)
PLAN, LAST = "sweep.json", "checkpoints/last.ckpt"


def is_sweep(folder: Path) -> bool:
    return (folder / PLAN).is_file()


def is_unfinished(folder: Path) -> bool:
    return json.loads((folder / PLAN).read_bytes()).get("unfinished", False)


def best_runs(folder: Path) -> list[Path]:
    """Those of the best trial, if any trial has ended."""
    if not (summary := folder / "summary.json").exists():
        return []
    result = json.loads(summary.read_bytes())
    if is_unfinished(folder):
        which = "its best trial so far" if result.get("provisional") else "its result before it was extended"
        log.warning(f"The sweep in {folder} is unfinished, and this is {which}. Its command continues it.")
    return [folder / run for run in result["runs"]]


def best_checkpoints(path: str | Path | None) -> list[Path]:
    """The last of each of the best trial's runs, if `path` is a sweep's folder."""
    if not path or not is_sweep(folder := expand(path)):
        return []
    runs = best_runs(folder)
    require(runs, f"No trial of the sweep in {folder} has ended. Its command continues it.")
    return [run / LAST for run in runs]


def only_checkpoint(path: Path) -> Path:
    """For what takes one model. A path that is no sweep's folder stays as it is."""
    first, *others = best_checkpoints(path) or [path]
    require(
        not others,
        f"{path} is a sweep, whose best trial has {1 + len(others)} runs. Name one of them, such as "
        f"{first.parent.parent}, or train one model with fit --config {path / 'best.yaml'}.",
    )
    return first


def require_no_sweep(folder: Path) -> None:
    require(not is_sweep(folder), f"run_dir: {folder} is a sweep's folder. Name another.")

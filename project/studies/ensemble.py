"""A sweep's folder as one model: the mean of the best trial's runs."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from project.core.errors import require
from project.engine.config import Layer
from project.engine.load import Loaded, load
from project.models.ensemble import Ensemble
from project.models.task import Task

log = logging.getLogger(__name__)


def load_ensemble(
    command: str, layers: list[Layer], paths: list[Path], trust: Sequence[str], explains: bool
) -> Loaded:
    run = paths[0].parents[1]
    folder = run.parents[1]
    instead = f"Name one run, as in --ckpt_path {run}, or train one with fit --config {folder / 'best.yaml'}."
    require(command != "validate", f"A sweep's validation scores are in {folder / 'summary.json'}. {instead}")
    require(command != "export", f"export takes one model, and {folder} is a sweep. {instead}")
    require(
        not explains or len(paths) == 1,
        f"--explain shows what one model looks at, and {folder} is the mean of {len(paths)}. {instead}",
    )
    first = load(layers, paths[0], trust)
    if len(paths) == 1:
        return first
    models = [first.model, *(load(layers, path, trust).model for path in paths[1:])]
    tasks = [model for model in models if isinstance(model, Task)]
    require(tasks, f"Only a Task's outputs can be averaged, not {type(first.model).__name__}'s. {instead}")
    log.info(f"Averaging the {len(tasks)} runs in {run.parent}.")
    return replace(first, model=Ensemble(tasks))

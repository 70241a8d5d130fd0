"""What `validate` and `test` share: scoring a checkpoint, and the tables of its scores."""

import logging
import math

import pytorch_lightning as pl

from project.callbacks.bars import BatchBar
from project.cli.arguments import Request
from project.cli.inputs import load_for
from project.core.errors import require
from project.core.exports import optional
from project.core.files import expand, output_path
from project.core.text import format_table, printable
from project.data.module import DataModule
from project.engine.run_folder import write_json
from project.models.task import Task
from project.tools.needs import as_data_module, as_task
from project.tools.predictions import PredictionWriter

log = logging.getLogger(__name__)
MAX_LISTED_CLASSES = 200


def evaluate(request: Request, split: str) -> None:
    loaded = load_for(request)
    model, data = loaded.model, loaded.data
    callbacks: list[pl.Callback] = [BatchBar()]
    if request.predictions:
        task, files = as_task(model, "--predictions"), as_data_module(data, "--predictions")
        callbacks.append(PredictionWriter(expand(request.predictions), task, files))
    if isinstance(data, DataModule):
        data.setup(request.command)
        log.info(f"Scoring {data.count(split):,} {split} samples of {data.index.roots[0]}.")
    if isinstance(model, Task) and isinstance(data, DataModule):
        with optional():
            from project.tools.intervals import Intervals

            callbacks.append(Intervals(model, data, split))
        with optional():
            from project.models.baseline import ConstantGuess

            callbacks.append(ConstantGuess())
    # A config's limit is for training. Only one that is typed holds here.
    limit = f"limit_{split}_batches"
    limits = {} if f"trainer.{limit}" in dict(request.keys) else {limit: None}
    results = loaded.run(request.command, callbacks, limits, verbose=False)
    if isinstance(data, DataModule) and (skipped := data.catalogue.skipped()):
        log.warning(f"Skipped {len(skipped)} unreadable samples.")
    if not loaded.trainer.is_global_zero:
        return
    metrics, per_class, beside = {name: v for result in results for name, v in result.items()}, {}, {}
    if isinstance(model, Task):
        metrics |= {name: value for name, value in model.latest.items() if name.startswith(f"{split}/")}
        beside = {name: value for name, value in model.latest.items() if name not in metrics}
        per_class = _per_class(model, with_iou=f"{split}/miou" in metrics)
    if not metrics:
        log.warning(f"{type(model).__name__} logs nothing here. Call self.log in its step to get scores.")
    if per_class:
        log.info(f"\n{_class_table(per_class)}\n")
    log.info(_scores_table(metrics, beside))
    if request.output:
        by_class = {
            f"{split}/{score}/{name}": v for name, scores in per_class.items() for score, v in scores.items()
        }
        write_json(output_path(request.output, ".json"), metrics | beside | by_class)


def _per_class(model: Task, with_iou: bool) -> dict[str, dict[str, float]]:
    """The scores of each class that is present or predicted."""
    if (found := model.scorekeeper.class_scores) is None:
        return {}
    require(
        found["count"].sum() or model.data_spec.label_kind == "tags",
        "No sample had a label that could be scored.",
    )
    scores = {name: values.tolist() for name, values in found.items()}
    return {
        name: {score: values[number] for score, values in scores.items() if with_iou or score != "iou"}
        for number, name in enumerate(model.data_spec.classes)
        if not math.isnan(scores.get("f1", scores["count"])[number])
    }


def _number(value: float) -> str:
    return f"{value:.3e}" if 0 < abs(value) < 1e-3 else f"{value:.4f}"


def _scores_table(metrics: dict[str, float], beside: dict[str, float]) -> str:
    shown = {name: _number(value) for name, value in beside.items()}
    rows = [["", "score", "95% interval", "constant guess"]]
    for name, value in metrics.items():
        ends = [shown[key] for key in (f"low/{name}", f"high/{name}") if key in shown]
        rows.append([name, _number(value), " to ".join(ends), shown.get(f"guess/{name}", "")])
    filled = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return format_table([list(row) for row in zip(*filled, strict=True)][0 if beside else 1 :])


def _class_table(per_class: dict[str, dict[str, float]]) -> str:
    def cell(score: str, value: float) -> str:
        return f"{value:,.0f}" if score == "count" else "-" if math.isnan(value) else _number(value)

    shown, note = list(per_class), ""
    if len(shown) > MAX_LISTED_CLASSES:
        shown.sort(key=lambda name: per_class[name].get("f1", per_class[name].get("r2", 0)))
        shown = shown[:MAX_LISTED_CLASSES]
        note = f"\nThese are the worst of {len(per_class):,} classes; --output holds all."
    rows = [[printable(name), *(cell(*item) for item in per_class[name].items())] for name in shown]
    return format_table([["class", *per_class[shown[0]]], *rows]) + note

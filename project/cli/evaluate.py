"""`validate` and `test`: score a checkpoint."""

import logging
import math
from typing import Any

from project.callbacks.bars import BatchBar
from project.cli.arguments import Request
from project.core.errors import require
from project.core.files import expand
from project.core.text import format_table, printable
from project.engine.assemble import make_trainer
from project.engine.load import load
from project.engine.run_folder import write_json
from project.tools.predictions import PredictionWriter

log = logging.getLogger(__name__)
MAX_LISTED_CLASSES = 200


def run(request: Request) -> None:
    config, model, data = load(request)
    data.setup(request.command)
    model.connect(data)
    split = "val" if request.command == "validate" else "test"
    writers = [PredictionWriter(expand(request.predictions))] if request.predictions else []
    whole: dict[str, Any] = {"limit_val_batches": None, "limit_test_batches": None} if request.config else {}
    typed = {key.removeprefix("trainer.") for key, _ in request.keys}
    trainer = make_trainer(
        config, [BatchBar(), *writers], **{k: v for k, v in whole.items() if k not in typed}
    )
    log.info(f"Scoring {len(data.index.rows(split)):,} {split} samples of {data.index.roots[0]}.")
    getattr(trainer, request.command)(model, datamodule=data, verbose=False)
    if skipped := data.skipped():
        log.warning(f"Skipped {len(skipped)} unreadable samples.")
    if not trainer.is_global_zero:
        return
    metrics = {name: value for name, value in model.latest.items() if name.startswith(f"{split}/")}
    scores = model.class_scores
    require(scores is None or scores["count"].sum(), "No sample had a label that could be scored.")
    per_class = _per_class(model, with_iou=f"{split}/miou" in metrics)
    if per_class:
        log.info(f"\n{_table(per_class)}\n")
    log.info(format_table([[name, f"{value:.4f}"] for name, value in metrics.items()]))
    if request.output:
        by_class = {
            f"{split}/{score}/{name}": v for name, scores in per_class.items() for score, v in scores.items()
        }
        write_json(expand(request.output), metrics | by_class)


def _per_class(model: Any, with_iou: bool) -> dict[str, dict[str, float]]:
    """The scores of each class that is present or predicted."""
    if model.class_scores is None:
        return {}
    scores = {name: values.tolist() for name, values in model.class_scores.items()}
    return {
        name: {score: values[number] for score, values in scores.items() if with_iou or score != "iou"}
        for number, name in enumerate(model.data_spec.classes)
        if not math.isnan(scores["f1"][number])
    }


def _table(per_class: dict[str, dict[str, float]]) -> str:
    def cell(score: str, value: float) -> str:
        return f"{value:,.0f}" if score == "count" else "-" if math.isnan(value) else f"{value:.4f}"

    shown, note = list(per_class), ""
    if len(shown) > MAX_LISTED_CLASSES:
        shown = sorted(shown, key=lambda name: per_class[name]["f1"])[:MAX_LISTED_CLASSES]
        note = f"\nThese are the worst of {len(per_class):,} classes; --output holds all."
    rows = [[printable(name), *(cell(*item) for item in per_class[name].items())] for name in shown]
    return format_table([["class", *per_class[shown[0]]], *rows]) + note

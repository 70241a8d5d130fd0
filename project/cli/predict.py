"""`predict`: label new files, or save what a plain module's `predict_step` returns."""

import logging

import pytorch_lightning as pl
import torch

from project import callbacks as exported
from project.callbacks.bars import BatchBar
from project.cli.arguments import Request
from project.cli.inputs import load_for
from project.core.checkpoint import read_checkpoint, trusting
from project.core.errors import SharedError, require, require_range
from project.core.files import atomic, expand, output_path
from project.core.launch import torchrun_shape
from project.core.sweep import best_checkpoints
from project.data.module import DataModule
from project.data.sampler import Sharding
from project.engine.load import Loaded
from project.models.task import Task
from project.tools.explain import Explainer
from project.tools.needs import as_data_module, as_task, as_timeline_model, members_of
from project.tools.predictions import PredictionWriter
from project.tools.tta import average_views

log = logging.getLogger(__name__)


def run(request: Request) -> None:
    require_range("--top_k", request.top_k, 1)
    loaded = load_for(request)
    if request.input or isinstance(loaded.data, DataModule):
        data = as_data_module(loaded.data, "--input")
        require(request.input, "predict needs --input: a file, a folder or a CSV file.")
        data.sharding = Sharding()
        data.use_inputs(str(request.input))
    if request.top_k > 1:
        as_task(loaded.model, "--top_k").top_k = request.top_k
    if request.tta:
        require(request.ckpt_path, "--tta takes its views from a training run. Name one with --ckpt_path.")
        paths = best_checkpoints(request.ckpt_path) or [expand(str(request.ckpt_path))]
        with trusting(request.trust):
            for member, path in zip(members_of(loaded.model), paths, strict=True):
                average_views(as_task(member, "--tta"), read_checkpoint(path))
    callbacks: list[pl.Callback] = [BatchBar()]
    if request.explain:
        task, data = as_task(loaded.model, "--explain"), as_data_module(loaded.data, "--explain")
        callbacks.append(Explainer(expand(request.explain), task, data))
    timeline = request.timeline or request.watch or request.min_seconds
    if timeline or request.clip_seconds is not None:
        for member in members_of(loaded.model):
            as_timeline_model(member).predict_timelines(request.clip_seconds, request.min_seconds)
        if request.watch:
            callbacks.append(exported.TimelineFiles(expand(request.watch), loaded.data))  # type: ignore[arg-type]
    if isinstance(loaded.model, Task) and isinstance(loaded.data, DataModule):
        _write_table(loaded, loaded.model, loaded.data, request.output, callbacks)
    else:
        _save_outputs(loaded, request.output or "predictions.pt")


def _write_table(
    loaded: Loaded, task: Task, data: DataModule, output: str | None, callbacks: list[pl.Callback]
) -> None:
    """A file that cannot be read gets a marked row, and the others go on."""
    writer = PredictionWriter(
        expand(output or f"predictions{'' if task.predicts_pictures else '.csv'}"), task, data
    )
    loaded.run("predict", [*callbacks, writer], {}, return_predictions=False)
    log.info(f"Wrote the predictions for {len(data.index) - writer.failures:,} inputs to {writer.output}.")
    if writer.failures:
        raise SharedError(
            f"{writer.failures:,} of {len(data.index):,} inputs could not be read. "
            f"The error column of {writer.table} says why."
        )


def _save_outputs(loaded: Loaded, output: str) -> None:
    # Several processes would each hold a share of unknown shape, which could not be put in order again.
    require(not torchrun_shape(), "A plain module predicts on one process. Start it without torchrun.")
    loaded.config["trainer"] |= {"devices": 1, "num_nodes": 1, "strategy": "auto"}
    outputs = loaded.run("predict", [BatchBar()], {}, return_predictions=True)
    with atomic(output_path(output, ".pt", ".pth")) as file:
        torch.save(outputs, file)
    log.info(f"Wrote {output}: a list of what predict_step returned for each batch. Read it with torch.load.")

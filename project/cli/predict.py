"""Label new files, or run predict_step."""

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from project.cli.arguments import ConfigParser, Request
from project.core.errors import SharedError, require, require_range
from project.core.files import atomic, expand, output_path
from project.core.launch import torchrun_shape
from project.core.sweep import best_checkpoints

if TYPE_CHECKING:
    import pytorch_lightning as pl

    from project.core.protocols import Checkpoint
    from project.engine.load import Loaded
    from project.tools.predictions import PredictionWriter

log = logging.getLogger(__name__)


def true_or_false(word: str) -> bool:
    return bool(["false", "true"].index(word.lower()))


parser = ConfigParser(__doc__)
parser.add_checkpoint()
parser.add_path("--input", "a file, a folder or a CSV file")
parser.add_path("--output", "where the predictions are written")
parser.add_argument("--top_k", type=int, default=1, metavar="K", help="classes to write for each sample")
parser.add_argument("--tta", type=true_or_false, metavar="true", help="average over several views")
parser.add_argument("--unknown", type=true_or_false, metavar="true", help="give strange inputs no label")
parser.add_path("--explain", "draw what the model looked at", "FOLDER")
parser.add_argument("--timeline", type=true_or_false, metavar="true", help="write segments")
parser.add_argument("--clip_seconds", type=float, metavar="S", help="the sliding window")
parser.add_argument("--min_seconds", type=float, default=0.0, metavar="S", help="a segment's least length")
parser.add_path("--watch", "write each timeline as a picture and WebVTT", "FOLDER")


def run(request: Request) -> None:
    from project.callbacks.bars import BatchBar
    from project.cli.inputs import load_for
    from project.data.module import DataModule
    from project.data.sampler import Sharding
    from project.models.task import Task
    from project.tools.needs import as_data_module, as_task, as_timeline_model, members_of
    from project.tools.predictions import PredictionWriter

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
        from project.tools.tta import average_views

        require(request.ckpt_path, "--tta takes its views from a training run. Name one with --ckpt_path.")
        for member, checkpoint in zip(members_of(loaded.model), _checkpoints(request), strict=True):
            average_views(as_task(member, "--tta"), checkpoint, request.trust)
    if request.unknown:
        from project.tools.unknown import mark_unknown

        require(
            request.ckpt_path, "--unknown compares with a run's training data. Name one with --ckpt_path."
        )
        mark_unknown(as_task(loaded.model, "--unknown"), _checkpoints(request))
    callbacks: list[pl.Callback] = [BatchBar()]
    if request.explain:
        from project.tools.explain import Explainer

        task, data = as_task(loaded.model, "--explain"), as_data_module(loaded.data, "--explain")
        callbacks.append(Explainer(expand(request.explain), task, data))
    timeline = request.timeline or request.watch or request.min_seconds
    if timeline or request.clip_seconds is not None:
        for member in members_of(loaded.model):
            as_timeline_model(member).predict_timelines(request.clip_seconds, request.min_seconds)
        if request.watch:
            from project.tasks.video.data import VideoData
            from project.tasks.video.watch import TimelineFiles

            callbacks.append(TimelineFiles(expand(request.watch), cast(VideoData, loaded.data)))
    if isinstance(loaded.model, Task) and isinstance(loaded.data, DataModule):
        output = request.output or f"predictions{'' if loaded.model.predicts_pictures else '.csv'}"
        writer = PredictionWriter(expand(output), loaded.model, loaded.data)
        loaded.run("predict", [*callbacks, writer], {}, return_predictions=False)
        _report(writer, len(loaded.data.index))
    else:
        _save_outputs(loaded, callbacks, request.output or "predictions.pt")


def _checkpoints(request: Request) -> Iterator["Checkpoint"]:
    """That of the run, or those of a sweep's best runs."""
    from project.core.checkpoint import read_checkpoint, trusting

    for path in best_checkpoints(request.ckpt_path) or [expand(str(request.ckpt_path))]:
        with trusting(request.trust):
            checkpoint = read_checkpoint(path)
        yield checkpoint


def _report(writer: "PredictionWriter", inputs: int) -> None:
    """A file that cannot be read has got a marked row, and the others have gone on."""
    log.info(f"Wrote the predictions for {inputs - writer.failures:,} inputs to {writer.output}.")
    if writer.failures:
        raise SharedError(
            f"{writer.failures:,} of {inputs:,} inputs could not be read. "
            f"The error column of {writer.table} says why."
        )


def _save_outputs(loaded: "Loaded", callbacks: list["pl.Callback"], output: str) -> None:
    import torch

    # Several processes would each hold a share of unknown shape, which could not be put in order again.
    require(not torchrun_shape(), "A plain module predicts on one process. Start it without torchrun.")
    loaded.config["trainer"] |= {"devices": 1, "num_nodes": 1, "strategy": "auto"}
    outputs = loaded.run("predict", callbacks, {}, return_predictions=True)
    with atomic(output_path(output, ".pt", ".pth")) as file:
        torch.save(outputs, file)
    log.info(f"Wrote {output}: a list of what predict_step returned for each batch. Read it with torch.load.")

"""From a checkpoint and files to predictions."""

import copy
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Protocol, cast, runtime_checkable

import numpy as np
import torch
from lightning_fabric.utilities import move_data_to_device
from PIL import Image

from project.core.checkpoint import read_checkpoint, trusting
from project.core.construct import construct
from project.core.errors import UnreadableError, UserError, require, require_range
from project.core.files import expand
from project.core.sweep import best_checkpoints
from project.data.held import HELD, Held
from project.data.index import Index
from project.data.module import DataModule
from project.engine.load import stored_parts
from project.models.steps import Row
from project.tools.needs import as_data_module, as_task, as_timeline_model, members_of

Input = str | os.PathLike[str] | bytes | Image.Image | np.ndarray | torch.Tensor


class Live(Protocol):
    def push(self, frame: Input) -> Row | None:
        """Take the next frame. Return the answer if that completes a step, and else None."""


@runtime_checkable
class LiveData(Protocol):
    def live(self, models: Sequence[object], fps: float) -> Live: ...


class Predictor:
    """A trained model with its preprocessing.

        predictor = Predictor("runs/my_run")
        predictor("photo.jpg")  # [{"path": "photo.jpg", "label": "rose", "confidence": 0.98}]

    Args:
        checkpoint: A checkpoint file, or a run folder for its best one.
        device: Where the model runs. Unset, it is a CUDA GPU if there is one.
        top_k: Classes to name for each sample.
        trust: Modules whose classes the checkpoint may name, beyond this package's.
    """

    def __init__(
        self,
        checkpoint: str | Path,
        device: str | torch.device | None = None,
        top_k: int = 1,
        trust: Sequence[str] = (),
        tta: bool = False,  # average over views of each image
        timeline: bool = False,  # segments from a model of whole clips
        clip_seconds: float | None = None,  # its sliding window
        min_seconds: float = 0.0,  # the least length of a segment
        unknown: bool = False,  # add `familiarity`, and leave the label of a strange input empty
    ) -> None:
        require_range("top_k", top_k, 1)
        paths: Sequence[str | Path] = [checkpoint]
        paths = best_checkpoints(checkpoint) or paths
        tasks, checkpoints = [], []
        for path in paths:
            with trusting(trust):
                contents = read_checkpoint(path)
            with torch.random.fork_rng(devices=[]):  # the first weights leave the caller's numbers alone
                parts = construct(stored_parts(contents, trust), trust)
                require("model" in parts, f"{checkpoint} does not say which model it holds.")
                self.model = as_task(parts["model"], "Predictor")
                self.data = as_data_module(parts.get("data"), "Predictor")
                self.model.restore(contents, self.data)
            self.model.to(device or ("cuda" if torch.cuda.is_available() else "cpu")).eval()
            self.model.top_k = top_k
            if tta:
                from project.tools.tta import average_views

                average_views(self.model, contents, trust)
            if timeline or min_seconds or clip_seconds is not None:
                as_timeline_model(self.model).predict_timelines(clip_seconds, min_seconds)
            self.model.freezing.use_fast_copies(self.model.device)
            self.model.on_predict_start()
            tasks.append(self.model)
            checkpoints += [contents] if unknown else []
        if len(tasks) > 1:
            from project.models.ensemble import mean_of

            self.model = mean_of(tasks)
        self.unknown = unknown
        if unknown:
            from project.tools.unknown import mark_unknown

            mark_unknown(self.model, checkpoints)

    @property
    def classes(self) -> list[str]:
        return self.model.data_spec.classes

    def __call__(self, path: Input | Sequence[Input], fps: float | None = None) -> list[Row]:
        """The rows that `predict` would write. Several threads may call this at once.

        It takes the path of a file, a folder or a CSV file; a PIL image, an array or a file's bytes; or a
        list of any of these, which is predicted in batches. What has no path is named `input N`, from 0.
        `fps` is the rate of a video's frames that are given as an array.
        """
        return list(self.stream(path, fps))

    def stream(self, path: Input | Sequence[Input], fps: float | None = None) -> Iterator[Row]:
        """The same, a batch at a time. An input that cannot be read raises `UserError`."""
        inputs = cast(list[Input], list(path) if isinstance(path, list | tuple) else [path])
        if fps is not None:
            require_range("fps", fps, 1e-3, 1e4)
            has_frames = any(isinstance(item, np.ndarray | torch.Tensor) for item in inputs)
            require(has_frames and self.model.input_spec.fps, "fps is for a video's frames in an array.")
        data = copy.copy(self.data)  # a call changes nothing that another sees
        data.input_fps = fps
        names: dict[str, str] = {}  # of those that had to be written
        with ExitStack() as cleanup:
            folder = cache(lambda: cleanup.enter_context(tempfile.TemporaryDirectory()))

            def write(item: Input, name: str) -> Path:
                names[str(file := data.write_input(item, Path(folder(), name)))] = name
                return file

            listed = [_listed(data, item, f"input {place}", write) for place, item in enumerate(inputs)]
            for part in _copies_for(data, listed):
                for row in self._predict(part):
                    yield row | {"path": names.get(row["path"], row["path"])}

    def live(self, fps: float) -> Live:
        """Label a video whose frames come one by one, `fps` of them a second.

        live = predictor.live(fps=25)
        row = live.push(frame)  # {"time", "label", "confidence"}, or None until the next step
        """
        if not isinstance(self.data, LiveData):
            raise UserError("live is for video models. Give this one its inputs as in predictor(image).")
        require(not self.unknown, "live gives no familiarity. Leave out unknown.")
        return self.data.live(members_of(self.model), fps)

    def _predict(self, data: DataModule) -> Iterator[Row]:
        data.serve(self.model.data_spec, self.model.input_spec)
        for batch in data.predict_dataloader():
            if reasons := list(batch["unreadable"].values()):
                raise UnreadableError(reasons[0])
            with torch.inference_mode():
                samples = self.model.predict_step(move_data_to_device(batch, self.model.device))
            for sample, rows in zip(batch["index"].tolist(), samples, strict=True):
                for row in rows:
                    require("error" not in row, row.get("error", ""))
                    yield {"path": data.sample_name(sample)} | row


def _listed(data: DataModule, item: Input, name: str, write: Callable[[Input, str], Path]) -> Path | Index:
    """An input's file, or the index of one that stays in memory."""
    if isinstance(item, str | os.PathLike):
        return expand(item)
    held, hooks = Held(name, item, partial(write, item, name)), {"hold_input", "write_input", "read_inputs"}
    # A subclass that writes or lists inputs in a way of its own gets files.
    may_hold = "hold_input" in next(vars(cls) for cls in type(data).__mro__ if hooks & vars(cls).keys())
    return (may_hold and data.hold_input(held)) or held.path


def _copies_for(data: DataModule, inputs: Sequence[Path | Index]) -> Iterator[DataModule]:
    """Copies that have these inputs, in order: one for each run of inputs that are opened in the same way."""
    copies = [copy.copy(data) for _ in inputs]
    for own, item in zip(copies, inputs, strict=True):
        own.index = item if isinstance(item, Index) else own.read_inputs(item)
    if any(HELD in own.index.columns for own in copies):
        for own in copies:
            own.index.columns.setdefault(HELD, np.full(len(own.index), None))  # to share their batches
            own.num_workers = 0  # or each would get a copy of all that is held
    for _, group in groupby(copies, lambda own: (type(vars(own).get("source")), set(own.index.columns))):
        alike = list(group)
        alike[-1].catalogue.use_inputs(*(own.index for own in alike))
        yield alike[-1]

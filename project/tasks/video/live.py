"""Labelling a video while it is being recorded."""

import logging
import math
import os
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from project.core.errors import UserError, require, require_range
from project.core.files import expand
from project.data.held import Held
from project.data.images import centre, fitted_size, read_image, resize, stack_pixels
from project.models.objectives import Objective, unused
from project.models.steps import Row
from project.spec import DataSpec, InputSpec
from project.tasks.video.decoding import TOLERANCE
from project.tasks.video.features import load_features
from project.tasks.video.steps import DEFAULT_CLIP_SECONDS, DEFAULT_FPS, as_steps, squeezed

log = logging.getLogger(__name__)


@runtime_checkable
class StepModel(Protocol):
    """What `VideoClassifier` has, and so does a project's own copy of it."""

    data_spec: DataSpec
    input_spec: InputSpec
    target_kind: Objective
    device: torch.device
    top_k: int
    sliding_steps: int
    min_seconds: float

    def encode(self, steps: Tensor) -> Tensor: ...
    def classify(self, features: Tensor) -> Tensor: ...


class Window:
    """One model's features of the latest steps."""

    def __init__(self, model: object) -> None:
        if not isinstance(model, StepModel):
            raise UserError(
                f"live needs a VideoClassifier's encode and classify, not a {type(model).__name__}."
            )
        data, spec = model.data_spec, model.input_spec
        self.model, self.length, self.features = model, data.window or 1, list[Tensor]()
        if not data.dense:  # as long as the clips that it has learned
            seconds = data.clip_seconds or DEFAULT_CLIP_SECONDS
            steps = max(round(seconds * (spec.fps or DEFAULT_FPS) / spec.clip_frames), 1)
            self.length = model.sliding_steps or min(steps, self.length)

    def add(self, step: Tensor, times: int) -> None:
        features = self.model.encode(step.to(self.model.device))
        if not self.features and self.model.data_spec.dense:
            self.length = self._reach(features)
        self.features = (self.features + [features] * min(times, self.length))[-self.length :]

    def logits(self) -> Tensor:
        return self._classify(torch.cat(self.features))

    def _classify(self, features: Tensor) -> Tensor:
        """(K) logits, of the last step or of the whole window."""
        logits = self.model.classify(features[None])[0].float()
        return logits[:, -1] if self.model.data_spec.dense else logits

    def _reach(self, features: Tensor) -> int:
        """Most heads look back less than a window. A step whose NaN never reaches the last is not kept."""
        kept = 1
        while kept < self.length:
            steps = features.repeat(self.length, 1)
            steps[:-kept] = torch.nan
            logits = self._classify(steps)
            if logits.isfinite().all() and logits.allclose(self._classify(steps[-kept:]), atol=1e-4):
                return kept
            kept *= 2
        return self.length


class Live:
    """One stream of frames, from `Predictor.live`. It takes the frames that `predict` would take of a file.

    Give each stream its own. Several of them may share a predictor, each in its own thread.
    """

    def __init__(self, models: Sequence[object], fps: float, white_level: int | None) -> None:
        require(fps is not None, "live needs the rate at which frames are pushed, as in live(fps=25).")
        require_range("fps", fps, 1e-3, 1e4)
        self.windows = [Window(model) for model in models]  # a sweep's folder has several
        self.model, self.fps, self.white_level = self.windows[0].model, float(fps), white_level
        # Of features that were learned without a rate, each row is a step.
        is_timed = self.model.data_spec.fps or not self.model.data_spec.encoded
        self.models_fps = (self.model.input_spec.fps or DEFAULT_FPS) if is_timed else self.fps
        self.tolerance = TOLERANCE if is_timed else 0.5 / self.fps
        self.pushed, self.taken = 0, 0  # frames at the stream's rate, and at the model's
        self.clip: list[Tensor] = []  # the frames of the step under way
        if self.model.min_seconds:
            log.warning("min_seconds is for whole videos. A live answer may change at any step.")

    @torch.inference_mode()
    def push(self, frame: object) -> Row | None:
        """Take the next RGB image or row of features. Return the answer if that completes a step, else None.

        `time` is the moment that the answer is about, in seconds from the first frame: the middle of the
        latest step, or for a model of whole clips that of its window.

        A frame that is refused changes nothing. The caller may use a frame's memory again at once.
        """
        if not isinstance(frame, os.PathLike | str | bytes | bytearray | Image.Image | np.ndarray | Tensor):
            raise UserError(
                f"A frame is an array, a PIL image, bytes or a path, not a {type(frame).__name__}."
            )
        # A frame stays on screen until the next, so a slow stream's frame is taken several times.
        due = math.ceil(((self.pushed + 1) / self.fps - self.tolerance) * self.models_fps - 1e-9)
        row = self._take(self._prepared(frame), due - self.taken) if due > self.taken else None
        self.pushed += 1
        return row

    def _prepared(self, frame: object) -> Tensor:
        name, data, spec = f"frame {self.pushed}", self.model.data_spec, self.model.input_spec
        if data.encoded:
            shape = tuple(getattr(frame, "shape", ()))
            require(
                shape == (data.channels,), f"This model takes a row of {data.channels} features at a time."
            )
            return load_features(Held(name, frame), np.zeros(1, np.int64), data.channels, False)[0]
        source = expand(frame) if isinstance(frame, os.PathLike | str) else Held(name, frame)
        pixels = read_image(source, self.white_level)
        return centre(
            resize(pixels, fitted_size(*squeezed(*pixels.shape[1:]), spec), spec.interpolation), spec
        )

    def _take(self, frame: Tensor, times: int) -> Row | None:
        size = self.model.input_spec.clip_frames
        steps, left = divmod(len(self.clip) + times, size)
        if steps and self.clip:
            self._encode([*self.clip, *[frame] * size][:size], 1)
        if still := steps - bool(steps and self.clip):  # those that show only this frame are all alike
            self._encode([frame] * size, still)
        self.clip = [frame] * left if steps else self.clip + [frame] * times
        self.taken += times
        return self._answer() if steps else None

    def _encode(self, frames: list[Tensor], times: int) -> None:
        is_row = self.model.data_spec.encoded
        step = frames[0][None] if is_row else as_steps(stack_pixels(frames), len(frames))
        for window in self.windows:
            window.add(step, times)

    def _answer(self) -> Row:
        objective, each = self.model.target_kind, [window.logits() for window in self.windows]
        logits = objective.pool(torch.stack(each)) if len(each) > 1 else each[0]
        (row,) = objective.rows(logits[None], self.model.top_k)
        steps = 1 if self.model.data_spec.dense else len(self.windows[0].features)
        last, frames = self.taken - len(self.clip) - 1, steps * self.model.input_spec.clip_frames
        own: Row = {"time": (last - (frames - 1) / 2) / self.models_fps}
        if self.model.data_spec.label_kind == "tags":  # that of the most doubtful tag
            own |= {"label": row.pop("label"), "confidence": float(logits.abs().min().sigmoid())}
        return own | {unused(name, own | row) if name in own else name: cell for name, cell in row.items()}

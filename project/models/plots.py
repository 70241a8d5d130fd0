"""Pictures of a run, drawn from its validations."""

import logging
import math
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import pytorch_lightning as pl
from matplotlib.figure import Figure
from numpy.typing import NDArray

from project.callbacks.figures import caption, new_figure, to_png
from project.callbacks.monitor import validated_in_training
from project.callbacks.tensorboard import find_board
from project.core import ranks
from project.core.errors import require
from project.core.output import log_to_file
from project.core.protocols import datamodule_of, exact
from project.models.task import Task

log = logging.getLogger(__name__)
T = TypeVar("T")
MAX_CLASSES = 30
DRAWING_SHARE = 0.03  # of the run's time


class Pictures(pl.Callback):
    """Draws the confusion matrix, if the task keeps one. A task's own pictures extend `draw`.

    The first and the last validation are always drawn, and those between as long as that costs the run no
    more than 3% of its time.
    """

    _next_drawing = -math.inf
    _undrawn = False

    def draw(self, trainer: pl.Trainer, model: Task) -> None:
        """Called on the first process, with what the newest validation left."""
        if model.confusion is not None:
            size = 3.5 + 0.24 * min(len(model.confusion), MAX_CLASSES)
            with new_figure(size + 0.4, size) as figure:
                _draw_confusion(figure, model.confusion.numpy(), model.data_spec.classes)
                self.publish(trainer, "val/confusion", to_png(figure))

    def publish(self, trainer: pl.Trainer, tag: str, png: bytes) -> None:
        if board := find_board(trainer):
            board.log_png(tag, png, trainer.global_step)

    def from_all_processes(self, trainer: pl.Trainer, found: list[T]) -> list[T]:
        """What they have noted about samples, as far as the first process can read those samples."""
        parts, sharding = ranks.gather(found), getattr(datamodule_of(trainer), "sharding", None)
        if sharding and not sharding.same_files_everywhere:
            parts = parts[: trainer.num_devices]
        return [item for part in parts for item in part]

    @contextmanager
    def harmless(self) -> Iterator[None]:
        """A missing picture is no reason to lose a run."""
        try:
            yield
        except Exception as error:
            log.warning(f"{type(self).__name__} cannot draw this run: {error!r}. Set --pictures false.")
            log_to_file(traceback.format_exc())
            self._next_drawing = math.inf

    def setup(self, trainer: pl.Trainer, model: pl.LightningModule, stage: str) -> None:
        require(isinstance(model, Task), f"{type(self).__name__} needs a Task. See docs/tutorial.md.")

    def on_validation_end(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        self._undrawn = validated_in_training(trainer) and trainer.is_global_zero

    def on_step_saved(self, trainer: pl.Trainer, model: Task) -> None:
        started = time.monotonic()
        if self._undrawn and (exact(trainer).position.finished or started >= self._next_drawing):
            with self.harmless():
                self.draw(trainer, model)
                self._next_drawing = started + (time.monotonic() - started) / DRAWING_SHARE
        self._undrawn = False


def _draw_confusion(figure: Figure, matrix: NDArray[np.int64], classes: list[str]) -> None:
    errors = matrix.sum(0) + matrix.sum(1) - 2 * matrix.diagonal()
    shown = np.sort(np.argsort(-errors, kind="stable")[:MAX_CLASSES])
    counts = matrix[np.ix_(shown, shown)]
    shares = counts / matrix.sum(1)[shown, None].clip(min=1)
    as_counts = counts.max() < 1000
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(counts if as_counts else shares >= 0.005):
        text = str(counts[row, column]) if as_counts else f"{100 * shares[row, column]:.0f}"
        axes.text(
            column,
            row,
            text,
            ha="center",
            va="center",
            color="white" if shares[row, column] > 0.5 else "black",
        )
    names = [caption(classes[number]) for number in shown]
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    title = "Counts" if as_counts else "Per cent of each true class"
    title += f", for the {len(shown)} most confused classes" if len(shown) < len(classes) else ""
    axes.set(xlabel="predicted", ylabel="true", title=title)

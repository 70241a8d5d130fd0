"""Pictures of a run, drawn from its validations."""

import math
import time
from typing import Any

import numpy as np
import pytorch_lightning as pl
from matplotlib.figure import Figure

from project.callbacks.figures import caption, new_figure, to_png
from project.callbacks.monitor import validated_in_training
from project.callbacks.tensorboard import find_board
from project.core import ranks

MAX_CLASSES = 30
DRAWING_SHARE = 0.03  # of the run's time


class Pictures(pl.Callback):
    """Draws the confusion matrix, if the task keeps one. A task's own pictures extend `draw`.

    The first and the last validation are always drawn, and those between as long as that costs the run no
    more than 3% of its time.
    """

    _next_drawing = -math.inf
    _undrawn = False

    def draw(self, trainer: pl.Trainer, model: Any) -> None:
        """Called on the first process, with what the newest validation left."""
        if model.confusion is not None:
            size = 3.5 + 0.24 * min(len(model.confusion), MAX_CLASSES)
            with new_figure(size + 0.4, size) as figure:
                _draw_confusion(figure, model.confusion.numpy(), model.data_spec.classes)
                self.publish(trainer, "val/confusion", to_png(figure))

    def publish(self, trainer: pl.Trainer, tag: str, png: bytes) -> None:
        if board := find_board(trainer):
            board.log_png(tag, png, trainer.global_step)

    def from_all_processes(self, trainer: Any, found: list[Any]) -> list[Any]:
        """What they have noted about samples, as far as the first process can read those samples."""
        parts = ranks.gather(found)
        if not trainer.datamodule.sharding.same_files_everywhere:
            parts = parts[: trainer.num_devices]
        return [item for part in parts for item in part]

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._undrawn = validated_in_training(trainer) and trainer.is_global_zero

    def on_step_settled(self, trainer: Any, pl_module: pl.LightningModule) -> None:
        if self._undrawn and (trainer.position.finished or time.monotonic() >= self._next_drawing):
            started = time.monotonic()
            self.draw(trainer, pl_module)
            self._next_drawing = started + (time.monotonic() - started) / DRAWING_SHARE
        self._undrawn = False


def _draw_confusion(figure: Figure, matrix: Any, classes: list[str]) -> None:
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

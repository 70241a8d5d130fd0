"""Pictures of a run, drawn from its validations."""

import logging
import math
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np
import pytorch_lightning as pl
from matplotlib.figure import Figure
from numpy.typing import NDArray
from torch import Tensor

from project.callbacks.figures import caption, new_figure, to_png
from project.callbacks.monitor import validated_in_training
from project.callbacks.tensorboard import find_board
from project.core import ranks
from project.core.errors import require
from project.core.files import write_atomically
from project.core.output import log_to_file
from project.core.protocols import datamodule_of, exact
from project.core.tables import write_lines
from project.models.task import Task

log = logging.getLogger(__name__)
T = TypeVar("T")
MAX_CLASSES, MAX_NUMBERS, MAX_DOTS = 30, 9, 5000
DRAWING_SHARE = 0.03  # of the run's time


class Pictures(pl.Callback):
    """Draws the confusion matrix, each tag's scores, or predicted against true numbers.

    A task's own pictures extend `draw`. The first and the last validation are always drawn, and those
    between as long as that costs the run no more than 3% of its time.
    """

    _next_drawing = -math.inf
    _undrawn = False

    def draw(self, trainer: pl.Trainer, model: Task) -> None:
        """Called on the first process, with what the newest validation left.

        `model.latest` holds its scores, and `model.scorekeeper.results` all that its metrics computed.
        """
        names, scores = model.data_spec.classes, model.scorekeeper.class_scores or {}
        if model.confusion is not None and names:
            size = 3.5 + 0.24 * min(len(model.confusion), MAX_CLASSES)
            with new_figure(size + 0.4, size) as figure:
                _draw_confusion(figure, model.confusion.numpy(), names)
                self.publish(trainer, "val/confusion", to_png(figure))
            lines = [[name, *counts] for name, counts in zip(names, model.confusion.tolist(), strict=True)]
            write_lines(Path(trainer.default_root_dir, "confusion.csv"), [["label", *names], *lines])
        if "ap" in scores:
            self.publish(trainer, "val/tags", _tag_scores(scores, names))
        if (pairs := model.scorekeeper.results.get("pairs")) is not None:
            self.publish(trainer, "val/predicted_against_true", _predicted_against_true(pairs, scores, names))

    def publish(self, trainer: pl.Trainer, tag: str, png: bytes) -> None:
        """TensorBoard keeps each step's picture. The run's folder has the newest: `val/a` as `a.png`."""
        if board := find_board(trainer):
            board.log_png(tag, png, trainer.global_step)
        if trainer.is_global_zero:
            name = tag.removeprefix("val/").replace("/", "_")
            write_atomically(Path(trainer.default_root_dir, f"{name}.png"), png)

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
        require(isinstance(model, Task), f"{type(self).__name__} needs a Task. See docs/guides/own_task.md.")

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
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour)
    names = [caption(classes[number]) for number in shown]
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    title = "Counts" if as_counts else "Per cent of each true class"
    title += f", for the {len(shown)} most confused classes" if len(shown) < len(classes) else ""
    axes.set(xlabel="predicted", ylabel="true", title=title)


def _tag_scores(scores: dict[str, Tensor], names: list[str]) -> bytes:
    """The worst tag comes first."""
    shown = scores["ap"].nan_to_num(2).argsort(stable=True)[:MAX_CLASSES].tolist()
    with new_figure(5.5, 1.2 + 0.36 * len(shown)) as figure:
        axes, places = figure.subplots(), np.arange(len(shown))
        for offset, score, title in ((-0.2, "ap", "average precision"), (0.2, "f1", "F1")):
            bars = axes.barh(places + offset, scores[score][shown].numpy(), 0.4, label=title)
            axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=7)
        axes.set_yticks(places, [f"{caption(names[tag])} ({scores['count'][tag]:,.0f})" for tag in shown])
        title = "Each tag" if len(shown) == len(names) else f"The {len(shown)} worst tags"
        axes.set(xlim=(0, 1.1), ylim=(len(shown) - 0.5, -0.5), title=f"{title}, with how often it is true")
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
        return to_png(figure)


def _predicted_against_true(pairs: Tensor, scores: dict[str, Tensor], names: list[str]) -> bytes:
    count = min(len(names), MAX_NUMBERS)
    rows, columns = math.ceil(count / 3), min(count, 3)
    with new_figure(3.6 * columns, 3.6 * rows) as figure:
        for number, name in enumerate(names[:count]):
            said, true = pairs[:, :: pairs.shape[1] // MAX_DOTS + 1, number].numpy()
            axes = figure.add_subplot(rows, columns, number + 1)
            axes.plot(*[(true.min(), true.max())] * 2, color="grey", linewidth=1)
            axes.scatter(true, said, s=10, alpha=0.5, linewidths=0)
            title = f"{caption(name)}: MAE {scores['mae'][number]:.3g}, R² {scores['r2'][number]:.2f}"
            axes.set(xlabel="true", ylabel="predicted", title=title)
        return to_png(figure)

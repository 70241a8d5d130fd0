from pathlib import Path
from typing import Any, cast

import numpy as np
import pytorch_lightning as pl
import torch
from numpy.typing import NDArray
from torch import Tensor

from project.callbacks.figures import add_legend, caption, new_figure, to_png
from project.core.palette import class_colours
from project.core.protocols import datamodule_of
from project.data.module import DataModule
from project.models.plots import Pictures
from project.models.task import Task
from project.spec import BLANK, Batch

COUNT, MAX_TAGS = 3, 8


class TimelinePictures(Pictures):
    """Also draws a few videos' true and predicted labels, as coloured bars under a strip of their frames."""

    def on_validation_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        rows = cast(DataModule, datamodule_of(trainer)).index.rows("val")
        self.chosen = set(rows[:: max(len(rows) // COUNT, 1)][:COUNT].tolist())
        self.videos: list[tuple[int, float, Any]] = []  # row, seconds, and the true and predicted labels

    def on_validation_batch_end(
        self, trainer: pl.Trainer, model: pl.LightningModule, outputs: Any, batch: Batch, *args: int
    ) -> None:
        for place, row in enumerate(batch["index"].tolist() if outputs else ()):
            if row in self.chosen and (kind := cast(Task, model).data_spec.label_kind) != "numbers":
                bars = _bars(outputs["logits"][place].cpu(), batch["target"][place].cpu(), kind == "tags")
                self.videos.append((row, float(batch["duration"][place]), bars[:, : batch["length"][place]]))

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.videos = sorted(self.from_all_processes(trainer, self.videos), key=lambda video: video[0])
        super().on_validation_end(trainer, pl_module)

    def draw(self, trainer: pl.Trainer, model: Task) -> None:
        super().draw(trainer, model)
        if not self.videos:
            return
        data, classes = cast(DataModule, datamodule_of(trainer)), model.data_spec.classes
        with new_figure(9, 2.1 * len(self.videos) + 0.4) as figure:
            panels = figure.subplots(
                2 * len(self.videos),
                height_ratios=[2, 1 if model.data_spec.label_kind == "class" else 2] * len(self.videos),
            )
            for (row, seconds, bars), above, below in zip(
                self.videos, panels[::2], panels[1::2], strict=True
            ):
                if (strip := data.strip(row) if hasattr(data, "strip") else None) is not None:
                    above.imshow(strip, aspect="auto")
                above.set_title(caption(Path(data.index.name(row)).name, 60), loc="left")
                above.set_axis_off()
                colours = class_colours(len(classes))[bars]
                below.imshow(colours, aspect="auto", interpolation="nearest", extent=(0, seconds, 2, 0))
                below.axhline(1, color="white", linewidth=2)
                below.set_yticks([0.5, 1.5], ["true", "predicted"])
                below.xaxis.set_major_formatter("{x:g} s")
            add_legend(figure, classes, np.concatenate([bars.ravel() for _, _, bars in self.videos]))
            self.publish(trainer, "val/timelines", to_png(figure))


def _bars(logits: Tensor, target: Tensor, has_tags: bool) -> NDArray[np.int64]:
    """The true lines above the predicted ones: one of classes, or one for each of the commonest tags."""
    if not has_tags:
        return torch.stack([target.reshape(-1), logits.argmax(0).reshape(-1)]).numpy()
    marks = torch.stack([target.reshape(-1, len(logits)).T > 0, logits.reshape(len(logits), -1) > 0])
    tags = marks.sum((0, 2)).topk(min(MAX_TAGS, len(logits))).indices.sort().values
    return tags[:, None].where(marks[:, tags], BLANK).flatten(0, 1).numpy()

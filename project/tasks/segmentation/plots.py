from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
from torch import Tensor

from project.callbacks.figures import add_legend, new_figure, show_pixels, to_png
from project.core.files import write_atomically
from project.core.palette import class_colours
from project.models.plots import Pictures
from project.models.task import Task
from project.spec import Batch

COUNT, LONGEST_SIDE = 3, 480


class MaskPictures(Pictures):
    """Also draws input, truth and prediction side by side, for TensorBoard and the run's folder."""

    def __init__(self) -> None:
        self.samples: dict[str, list[list[Tensor]]] = {"train": [], "val": []}
        self._newest_batch: tuple[Tensor, Tensor, Tensor] | None = None

    def on_train_batch_end(
        self, trainer: pl.Trainer, model: pl.LightningModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        if "input" in batch:  # not so with cached features. Nothing leaves the device until it is drawn.
            self._newest_batch = (batch["input"], batch["target"], outputs["logits"])

    def on_validation_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        newest, self._newest_batch = self._newest_batch, None
        self.samples = {"train": _shrunk(*newest) if newest else [], "val": []}

    def on_validation_batch_end(
        self, trainer: pl.Trainer, model: pl.LightningModule, outputs: Any, batch: Batch, number: int, *_: int
    ) -> None:
        if outputs and number % max(trainer.num_val_batches[0] // COUNT, 1) == 0:
            self.samples["val"] += _shrunk(batch["input"], batch["target"], outputs["logits"])

    def draw(self, trainer: pl.Trainer, model: Task) -> None:
        super().draw(trainer, model)
        classes = model.data_spec.classes
        for split, samples in self.samples.items():
            if not (samples := samples[:COUNT]):
                continue
            height, width = samples[0][1].shape
            with new_figure(9, len(samples) * (3 * min(height / width, 1.5) + 0.3) + 0.6) as figure:
                for panels, (image, *masks) in zip(
                    figure.subplots(len(samples), 3, squeeze=False), samples, strict=True
                ):
                    show_pixels(panels[0], image, "input")
                    for axes, mask, title in zip(panels[1:], masks, ("truth", "prediction"), strict=True):
                        show_pixels(axes, class_colours(len(classes))[mask].transpose(2, 0, 1), title)
                add_legend(
                    figure, classes, np.concatenate([mask.ravel() for _, *masks in samples for mask in masks])
                )
                png = to_png(figure)
            self.publish(trainer, f"{split}/masks", png)
            name = f"{split}_step{trainer.global_step:07}.png"
            write_atomically(Path(trainer.default_root_dir) / "pictures" / name, png)


def _shrunk(images: Tensor, targets: Tensor, logits: Tensor) -> list[list[Any]]:
    def thin(values: Tensor) -> Tensor:
        stride = max(values.shape[-2:]) // LONGEST_SIDE + 1
        return values[:COUNT, ..., ::stride, ::stride]

    parts = (thin(images), thin(targets), thin(logits).max(1).indices)
    return [list(sample) for sample in zip(*(part.cpu().numpy().copy() for part in parts), strict=True)]

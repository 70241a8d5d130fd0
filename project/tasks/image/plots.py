from typing import Any, cast

import pytorch_lightning as pl
import torch
from torch import Tensor

from project.callbacks.figures import caption, image_grid
from project.core.protocols import datamodule_of
from project.data.module import DataModule
from project.models.plots import Pictures
from project.models.task import Task
from project.spec import Batch
from project.tasks.image.data import ImageData

COUNT, LETTERS = 9, 16


class ImagePictures(Pictures):
    """Also draws an augmented training batch, and the mistakes that the model was surest of."""

    def on_train_batch_end(
        self, trainer: pl.Trainer, model: pl.LightningModule, outputs: object, batch: Batch, batch_idx: int
    ) -> None:
        if trainer.current_epoch or batch_idx or not trainer.is_global_zero:
            return
        with self.harmless():
            images, names = list(batch["input"][:COUNT].cpu()), cast(Task, model).data_spec.classes
            if images[0].ndim == 1:  # cached features: show images like those that they came from
                images = [_image(trainer, row, training=True) for row in batch["index"][:COUNT].tolist()]
            titles = [caption(names[label], LETTERS) for label in batch["target"][:COUNT].tolist()]
            self.publish(trainer, "train/batch", image_grid(images, titles))

    def on_validation_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        self.mistakes: list[tuple[float, int, int, int]] = []  # confidence, row, predicted and true class

    def on_validation_batch_end(
        self, trainer: pl.Trainer, model: pl.LightningModule, outputs: Any, batch: Batch, *args: int
    ) -> None:
        if outputs:
            confidence, predicted = outputs["logits"].float().softmax(1).max(1)
            columns = (confidence, batch["index"], predicted, batch["target"])
            wrong = [
                found for found in zip(*(c.tolist() for c in columns), strict=True) if found[2] != found[3]
            ]
            self.mistakes = sorted(self.mistakes + wrong, reverse=True)[:COUNT]

    def on_validation_end(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        self.mistakes = sorted(self.from_all_processes(trainer, self.mistakes), reverse=True)[:COUNT]
        super().on_validation_end(trainer, model)

    def draw(self, trainer: pl.Trainer, model: Task) -> None:
        super().draw(trainer, model)
        names = model.data_spec.classes
        titles = [
            f"is {caption(names[true], LETTERS)}\n{confidence:.0%} {caption(names[said], LETTERS)}"
            for confidence, _, said, true in self.mistakes
        ]
        images = [_image(trainer, row) for _, row, _, _ in self.mistakes]
        self.publish(trainer, "val/mistakes", image_grid(images, titles, if_empty="No mistakes"))


def _image(trainer: pl.Trainer, row: int, training: bool = False) -> Tensor:
    data = cast(DataModule, datamodule_of(trainer))
    if isinstance(data, ImageData):  # its `load` may give cached features
        return data.pixels(row, training and data.cache_views > 0)
    return torch.as_tensor(data.load(row, training)["input"])

from typing import Any, cast

import pytorch_lightning as pl
import torch
from torch import Tensor

from project.callbacks.figures import caption, image_grid
from project.core.batches import send
from project.core.protocols import datamodule_of
from project.data.module import DataModule
from project.models.objectives import Objective
from project.models.plots import Pictures
from project.models.task import Task
from project.spec import Batch
from project.tasks.image.data import ImageData

COUNT, LETTERS = 9, 19


class ImagePictures(Pictures):
    """Also draws an augmented training batch, and the worst mistakes."""

    def on_train_batch_end(
        self, trainer: pl.Trainer, model: pl.LightningModule, outputs: object, batch: Batch, batch_idx: int
    ) -> None:
        if trainer.current_epoch or batch_idx or not trainer.is_global_zero:
            return
        with self.harmless():
            images = list(batch["input"][:COUNT].cpu())
            if images[0].ndim == 1:  # cached features: show images like those that they came from
                images = [_image(trainer, row, training=True) for row in batch["index"][:COUNT].tolist()]
            titles = [_title(_objective(model).describe(target)) for target in batch["target"][:COUNT]]
            self.publish(trainer, "train/batch", image_grid(images, titles))

    def on_validation_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        self._worst: list[Tensor] = []  # so far: how bad they are, their rows, logits and targets

    def on_validation_batch_end(
        self, trainer: pl.Trainer, model: pl.LightningModule, outputs: Any, batch: Batch, *args: int
    ) -> None:
        if outputs:  # all stays on the device, so that the host need not wait for it
            logits, target = outputs["logits"].float(), batch["target"]
            found = [
                _objective(model).mistakes(logits, target),
                send(batch["index"], logits.device),
                logits,
                target,
            ]
            found = [torch.cat(pair) for pair in zip(self._worst, found, strict=False)] or found
            places = found[0].topk(min(COUNT, len(found[0]))).indices
            self._worst = [column[places] for column in found]

    def on_validation_end(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        objective = _objective(model)
        own = [
            (
                float(size),
                int(row),
                f"is {_title(objective.describe(target))}\n{_title(objective.verdict(logits))}",
            )
            for size, row, logits, target in zip(*(column.cpu() for column in self._worst), strict=True)
            if size > 0
        ]
        self.mistakes = sorted(self.from_all_processes(trainer, own), reverse=True)[:COUNT]
        super().on_validation_end(trainer, model)

    def draw(self, trainer: pl.Trainer, model: Task) -> None:
        super().draw(trainer, model)
        images, titles = [_image(trainer, row) for _, row, _ in self.mistakes], [m[2] for m in self.mistakes]
        self.publish(trainer, "val/mistakes", image_grid(images, titles, if_empty="No mistakes"))


def _objective(model: pl.LightningModule) -> Objective:
    return cast(Task, model).target_kind


def _title(text: str) -> str:
    return caption(text or "no tags", LETTERS)


def _image(trainer: pl.Trainer, row: int, training: bool = False) -> Tensor:
    data = cast(DataModule, datamodule_of(trainer))
    if isinstance(data, ImageData):  # its `load` may give cached features
        return data.pixels(row, training and data.cache_views > 0)
    return torch.as_tensor(data.load(row, training)["input"])

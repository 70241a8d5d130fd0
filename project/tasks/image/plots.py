from pathlib import Path
from typing import Any, NamedTuple, cast

import pytorch_lightning as pl
import torch
from torch import Tensor

from project.callbacks.figures import caption, image_grid
from project.core.batches import send
from project.core.protocols import datamodule_of
from project.core.tables import in_float32, write_lines
from project.data.module import DataModule
from project.models.objectives import Objective
from project.models.plots import Pictures
from project.models.steps import has_one_label, tensors_of
from project.models.task import Task
from project.spec import Batch
from project.tasks.image.data import ImageData

COUNT, LISTED, LETTERS = 9, 100, 15


class Mistake(NamedTuple):
    size: float
    row: int
    logits: Tensor
    target: Tensor


class ImagePictures(Pictures):
    """Also draws an augmented training batch, and draws and lists the worst mistakes."""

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
        if (scored := tensors_of(outputs)) and has_one_label(cast(Task, model).data_spec):
            # All stays on the device, so that the host need not wait for it.
            logits, target = scored[0].float(), batch["target"]
            rows = send(batch["index"], logits.device)
            found = [_objective(model).mistakes(logits, target), rows, logits, target]
            found = [torch.cat(pair) for pair in zip(self._worst, found, strict=False)] or found
            places = found[0].topk(min(LISTED, len(found[0]))).indices
            self._worst = [column[places] for column in found]

    def on_validation_end(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        own = [
            Mistake(float(size), int(row), logits.clone(), target.clone())
            for size, row, logits, target in zip(*(column.cpu() for column in self._worst), strict=True)
            if size > 0
        ]
        found = self.from_all_processes(trainer, own)
        self.mistakes = sorted(found, key=lambda mistake: (-mistake.size, mistake.row))[:LISTED]
        super().on_validation_end(trainer, model)

    def draw(self, trainer: pl.Trainer, model: Task) -> None:
        super().draw(trainer, model)
        objective, data = model.target_kind, cast(DataModule, datamodule_of(trainer))
        images, titles, lines = [], [], []
        for _, row, logits, target in self.mistakes[:COUNT]:
            name, truth = Path(data.sample_name(row)).name, objective.describe(target)
            images.append(_image(trainer, row))
            titles.append(f"{_title(name)}\nis {_title(truth)}\n{_title(objective.verdict(logits))}")
        self.publish(trainer, "val/mistakes", image_grid(images, titles, if_empty="No mistakes"))
        for _, row, logits, target in self.mistakes:
            (said,) = objective.rows(logits[None], top_k=1)
            lines.append({"path": data.sample_name(row)} | in_float32(objective.beside_truth(said, target)))
        header = list(lines[0]) if lines else ["path", "label", "prediction"]
        write_lines(
            Path(trainer.default_root_dir, "mistakes.csv"), [header, *(line.values() for line in lines)]
        )


def _objective(model: pl.LightningModule) -> Objective:
    return cast(Task, model).target_kind


def _title(text: str) -> str:
    return caption(text or "no tags", LETTERS)


def _image(trainer: pl.Trainer, row: int, training: bool = False) -> Tensor:
    data = cast(DataModule, datamodule_of(trainer))
    if isinstance(data, ImageData):  # its `load` may give cached features
        return data.pixels(row, training and data.cache_views > 0)
    return torch.as_tensor(data.load(row, training)["input"])

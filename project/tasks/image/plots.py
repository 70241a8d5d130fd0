from typing import Any

import pytorch_lightning as pl

from project.callbacks.figures import caption, image_grid
from project.models.plots import Pictures

COUNT, LETTERS = 9, 16


class ImagePictures(Pictures):
    """Also draws an augmented training batch, and the mistakes that the model was surest of."""

    def on_train_batch_end(self, trainer: Any, model: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if trainer.current_epoch or batch_idx or not trainer.is_global_zero:
            return
        data, images = trainer.datamodule, batch["input"][:COUNT].cpu()
        if images.ndim == 2:  # cached features: show pictures like those that they came from
            images = [
                data.pixels(row, training=data.cache_views > 0) for row in batch["index"][:COUNT].tolist()
            ]
        titles = [
            caption(model.data_spec.classes[label], LETTERS) for label in batch["target"][:COUNT].tolist()
        ]
        self.publish(trainer, "train/batch", image_grid(list(images), titles))

    def on_validation_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.mistakes: list[tuple[float, int, int, int]] = []  # confidence, row, predicted and true class

    def on_validation_batch_end(self, trainer: Any, model: Any, outputs: Any, batch: Any, *args: Any) -> None:
        if outputs:
            confidence, predicted = outputs["logits"].float().softmax(1).max(1)
            columns = (confidence, batch["index"], predicted, batch["target"])
            wrong = [
                found for found in zip(*(c.tolist() for c in columns), strict=True) if found[2] != found[3]
            ]
            self.mistakes = sorted(self.mistakes + wrong, reverse=True)[:COUNT]

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.mistakes = sorted(self.from_all_processes(trainer, self.mistakes), reverse=True)[:COUNT]
        super().on_validation_end(trainer, pl_module)

    def draw(self, trainer: Any, model: Any) -> None:
        super().draw(trainer, model)
        names = model.data_spec.classes
        titles = [
            f"is {caption(names[true], LETTERS)}\n{confidence:.0%} {caption(names[said], LETTERS)}"
            for confidence, _, said, true in self.mistakes
        ]
        images = [trainer.datamodule.pixels(row) for _, row, _, _ in self.mistakes]
        self.publish(trainer, "val/mistakes", image_grid(images, titles, if_empty="No mistakes"))

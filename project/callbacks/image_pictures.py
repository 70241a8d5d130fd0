import math
from typing import Any

import pytorch_lightning as pl
from torch import Tensor

from project.callbacks.figures import caption, new_figure, show_pixels
from project.callbacks.pictures import Pictures
from project.core import ranks

COLUMNS, COUNT = 4, 12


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
        titles = [caption(model.data_spec.classes[label]) for label in batch["target"][:COUNT].tolist()]
        self._grid(trainer, "train/batch", list(images), titles)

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
        self.mistakes = sorted(
            (found for part in ranks.gather(self.mistakes) for found in part), reverse=True
        )[:COUNT]
        super().on_validation_end(trainer, pl_module)

    def draw(self, trainer: Any, model: Any) -> None:
        super().draw(trainer, model)
        names = model.data_spec.classes
        titles = [
            f"true: {caption(names[true])}\nsaid: {caption(names[said])} ({confidence:.0%})"
            for confidence, _, said, true in self.mistakes
        ]
        self._grid(
            trainer, "val/mistakes", [trainer.datamodule.pixels(found[1]) for found in self.mistakes], titles
        )

    def _grid(self, trainer: pl.Trainer, tag: str, images: list[Tensor], titles: list[str]) -> None:
        rows = max(math.ceil(len(images) / COLUMNS), 1)
        with new_figure(1.9 * COLUMNS, 2.1 * rows, layout=None) as figure:
            figure.subplots_adjust(0.01, 0.01, 0.99, 1 - 0.2 / rows, wspace=0.05, hspace=0.28)
            for place, (image, title) in enumerate(zip(images, titles, strict=True), start=1):
                show_pixels(figure.add_subplot(rows, COLUMNS, place), image, title)
            if not images:
                figure.text(0.5, 0.5, "No mistakes", ha="center", fontsize=14)
            self.publish(trainer, tag, figure)

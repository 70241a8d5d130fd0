"""The first validation images, with their true boxes in white and the found ones in their class's colour."""

from io import BytesIO
from typing import Any

import pytorch_lightning as pl
import torch
from torchvision.transforms.v2.functional import to_pil_image
from torchvision.utils import draw_bounding_boxes, make_grid

from project.callbacks import Pictures
from project.models import Task
from project.spec import Batch

COLOURS = ("blue", "red", "green", "darkorange", "magenta", "darkcyan", "brown", "purple")
SHOWN_FROM = 0.3  # confidence


class BoxPictures(Pictures):
    def on_validation_batch_end(
        self, trainer: pl.Trainer, model: object, outputs: Any, batch: Batch, batch_idx: int, *args: int
    ) -> None:
        if batch_idx == 0 and outputs:  # what `step` has returned
            parts = batch["index"].tolist(), batch["extent"], outputs["output"], batch["target"]
            self.noted = list(zip(*parts, strict=True))[:4]

    def draw(self, trainer: pl.Trainer, model: Task) -> None:
        images, png = [], BytesIO()
        for row, extent, found, true in self.noted:
            image = trainer.datamodule.pixels(row)  # type: ignore[attr-defined]
            scale = extent.new_tensor([image.shape[2], image.shape[1]] * 2) / extent
            sure = found["scores"] >= SHOWN_FROM
            kinds = found["labels"][sure].tolist()
            names = [model.data_spec.classes[kind] for kind in kinds] + [""] * len(true["boxes"])
            colours = [COLOURS[kind % len(COLOURS)] for kind in kinds] + ["white"] * len(true["boxes"])
            boxes = (torch.cat([found["boxes"][sure], true["boxes"]]) * scale).cpu()
            images.append(draw_bounding_boxes(image, boxes, names, colours) if len(boxes) else image)
        to_pil_image(make_grid(images, nrow=2)).save(png, "PNG")
        self.publish(trainer, "val/boxes", png.getvalue())  # to TensorBoard, and to RUN/boxes.png

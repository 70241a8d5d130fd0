"""The detector. `build` makes the net, `forward` runs it, and `step` says what it learns."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchmetrics import Metric
from torchmetrics.detection import MeanAveragePrecision

from detection.head import Boxes, Head, box_loss, find_boxes
from detection.pictures import BoxPictures
from project.core.errors import require
from project.models import Row, Task
from project.nets import PatchBackbone
from project.spec import Batch, DataSpec, InputSpec, height_and_width

KEYS = "labels", "scores", "boxes"


class Detector(Task):
    """Boxes from a light head on a vision transformer's patch features.

    Args:
        backbone: A vision transformer of Hugging Face or of timm.
        pretrained: `true` downloads its weights, a path reads them, `false` starts from none.
        image_size: Every image is resized to this: a number, or height and width.
        dropout: The share of the backbone's features that each training image goes without.
    """

    monitor = "val/map"  # picks the best checkpoint
    drawn_by = BoxPictures

    def __init__(
        self,
        backbone: str = "facebook/dinov2-small",
        pretrained: bool | str = True,
        image_size: int | list[int] = 448,
        dropout: float = 0.2,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.source, self.pretrained, self.dropout = backbone, pretrained, dropout
        self.size = height_and_width(image_size, "model.image_size")

    def build(self, data: DataSpec) -> InputSpec:
        require(data.classes, "The data has no boxes to learn from.")
        pretrained = not self.skip_download and self.pretrained  # a checkpoint brings its own weights
        self.backbone = PatchBackbone(self.source, pretrained, data, blueprint=self.blueprint)
        self.head = Head(self.backbone.width, len(data.classes), self.dropout)
        return InputSpec(self.size, crop=None)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """From (B, 3, H, W) uint8 pixels, or their cached features, to what `Head` gives."""
        return self.head(self.backbone(images) if images.dtype == torch.uint8 else images)

    def step(self, batch: Batch) -> dict[str, Any]:
        cells, targets = self(batch["input"]), batch["target"]
        weight = sum(max(len(target["boxes"]), 1) for target in targets)  # what the loss is the mean of
        loss = sum(map(box_loss, cells["logits"], cells["corners"], targets, batch["extent"])) / weight
        return {"loss": loss, "weight": weight, "output": None if self.training else self.infer(batch, cells)}

    def metrics(self, training: bool) -> dict[str, Metric]:
        return {} if training else {"boxes": BoxScores()}  # it is given the step's output and the target

    def infer(self, batch: Batch, cells: dict[str, Tensor] | None = None) -> list[Boxes]:
        cells = cells or self(batch["input"])
        return list(map(find_boxes, cells["logits"], cells["corners"], batch["extent"]))

    def rows(self, output: list[Boxes], batch: Batch) -> list[list[Row]]:
        """Each image's lines of the predictions file. The library adds `path`."""
        names = self.data_spec.classes
        return [
            [
                {"label": names[label], "confidence": score, "x0": x0, "y0": y0, "x1": x1, "y1": y1}
                for label, score, (x0, y0, x1, y1) in zip(*(found[key].tolist() for key in KEYS), strict=True)
            ]
            for found in output
        ]

    def example_input(self) -> Tensor:  # for `export`
        return torch.zeros(2, 3, *self.input_spec.size or (), dtype=torch.uint8, device=self.device)

    def frozen_encoder(self) -> nn.Module | None:
        return self.backbone if self.freezing.holds_for_good(self.backbone) else None


class BoxScores(MeanAveragePrecision):
    """Each entry of the dict that a metric computes is logged under its own name."""

    def __init__(self) -> None:
        # torchmetrics rounds its own recalls to float32, and then differs a little from pycocotools.
        super().__init__(rec_thresholds=np.linspace(0, 1, 101).tolist())

    def compute(self) -> dict[str, Tensor]:
        return {name: value for name, value in super().compute().items() if name in ("map", "map_50")}

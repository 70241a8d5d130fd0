"""The segmentation task. `build` makes the net, `forward` runs it, and `step` says what it learns."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchmetrics import Metric

from project.core.errors import require, require_range
from project.models import Accuracy, Classes, Confusion, Roles, Row, Task, mask_image
from project.nets import DenseBackbone, PatchBackbone, PatchDecoder, follow_edges, tiled
from project.optim import ClassWeights, PixelLoss
from project.spec import BLANK, Batch, Blueprint, DataSpec, InputSpec


class Segmenter(Task):
    """A class for each pixel, from DeepLabv3+, from a vision transformer's patches, or from your own network.

    Args:
        backbone: A timm encoder or a vision transformer, by name; or a module from images to one map.
        pretrained: `true` downloads the encoder's weights, a path reads them, `false` starts from none.
        output_stride: How much smaller DeepLab's last map is. 8 is finer, and several times slower.
        decoder: How DeepLab enlarges its maps.
        loss: `weighted` is Σ w·CE; `weighted_mean` divides it by the number of pixels whose w is not 0.
        class_weights: A pixel's w by its class: `balanced`, a number for each class, or numbers by name.
        pixels_per_class: In training, w is instead a random mask that keeps about this many of each class.
        dice: How much of the Dice loss is added to another.
        loss_scale: Multiplies the loss.
        focal_gamma: The focal loss's γ.
        focal_alpha: The focal loss's α.
        tile: An image with a longer side is evaluated in tiles of this size.
        layers: The transformer's blocks whose features are used, from 1. Unset, an early one and the last.
        refine: Outside training, move borders to the image's edges in so many rounds. 3 reach 14 pixels.
    """

    monitor = "val/miou"
    drawn_by = "MaskPictures"
    backbone: DenseBackbone | PatchBackbone
    decoder: nn.Module
    predicts_pictures = True
    skips_no_weight = True  # `step` uses every layer that `build` makes, so DDP need not look for others
    free_axes: ClassVar = {0: "batch", 2: "height", 3: "width"}
    argument_roles: ClassVar[Roles] = {
        "pretrained": ["path"],
        **dict.fromkeys(
            ("class_weights", "pixels_per_class", "loss_scale", "tile", "refine"), ("adjustable",)
        ),
    }

    def __init__(
        self,
        backbone: str | nn.Module = "resnet18.a1_in1k",
        pretrained: bool | str = True,
        output_stride: Literal[8, 16] = 16,
        decoder: Literal["bilinear", "transposed"] = "bilinear",
        loss: Literal["weighted", "weighted_mean", "focal", "dice"] = "weighted_mean",
        class_weights: ClassWeights = None,
        pixels_per_class: int | None = None,
        dice: float = 0.0,
        loss_scale: float = 1.0,
        focal_gamma: float = 2.0,
        focal_alpha: float = 1.0,
        tile: int = 1280,
        layers: list[int] | None = None,
        refine: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_range("model.tile", tile, 32)
        require_range("model.refine", refine, 0, 6)
        require(
            not (class_weights and pixels_per_class), "Set model.class_weights or pixels_per_class, not both."
        )
        require(loss != "dice" or not (class_weights or pixels_per_class), "The Dice loss takes no weights.")
        self.pixel_loss = PixelLoss(loss, pixels_per_class, dice, loss_scale, focal_gamma, focal_alpha)
        self.loss_names = self.pixel_loss.names
        # The net depends on the data, so `build` makes it.
        self.make_backbone = partial(create_backbone, backbone, output_stride, layers, tile)
        self.make_objective = partial(Classes, weights=class_weights)
        self.pretrained, self.transposed = pretrained, decoder == "transposed"
        self.tile, self.refine = tile, refine

    def build(self, data: DataSpec) -> InputSpec:
        """Make the net for this data's classes, and tell the loaders how to prepare its images."""
        require(data.dense and not data.window, "Segmenter needs masks. Use it with SegmentationData.")
        pretrained = not self.skip_download and self.pretrained
        self.backbone = self.make_backbone(pretrained, data, blueprint=self.blueprint)
        if isinstance(self.backbone, PatchBackbone):
            self.decoder, width = PatchDecoder(self.backbone.width), PatchDecoder.width
        else:
            self.decoder, width = self.backbone.create_decoder(self.transposed)
        require(self.backbone.takes_pixels or not self.refine, "Only photos have edges. Set model.refine 0.")
        self.objective = self.make_objective(data)
        self.classifier = nn.Conv2d(width, self.objective.width, 1)
        return self.backbone.spec

    def forward(self, images: Tensor, features: Tensor | None = None) -> Tensor:
        """From (B, C, H, W) pixels or fields, and perhaps their cached features, to (B, K, H, W) logits."""
        logits = self.classify(self.backbone(images) if features is None else features)
        if self.refine and not self.training:
            logits = follow_edges(logits, images, self.refine)
        return F.interpolate(logits, images.shape[-2:], mode="bilinear")

    def classify(self, maps: Tensor | tuple[Tensor, ...]) -> Tensor:
        """From the backbone's output to logits that are coarser than the image."""
        return self.classifier(self.decoder(maps) if isinstance(maps, Tensor) else self.decoder(*maps))

    def step(self, batch: Batch) -> dict[str, Any]:
        """`input` is (B, C, H, W). `target` is (B, H, W) class numbers, and `BLANK` where there is none."""
        if not self.training:
            logits = self.infer(batch)
        elif "features" in batch:  # they stand in for the input, and their target is smaller
            logits = self.classify(batch["features"]).contiguous()
            logits = F.interpolate(logits, batch["target"].shape[-2:], mode="bilinear")
        else:
            logits = self(batch["input"])
        class_weights = self.objective.weights_for(batch["target"])
        return {**self.pixel_loss(logits, batch["target"], class_weights, self.training), "logits": logits}

    def infer(self, batch: Batch) -> Tensor:
        """Logits at the image's original size. In evaluation a batch is one image."""
        size = batch["size"]
        if "features" in batch:
            return F.interpolate(self(batch["input"], batch["features"]).float(), size, mode="bilinear")
        shape = (len(batch["input"]), len(self.data_spec.classes), *size)
        logits = torch.empty(shape, dtype=torch.float32, device=self.device)
        for rows, columns, part in tiled(self, batch["input"], self.tile, size):
            logits[..., rows, columns] = part
        return logits

    def predict_step(self, batch: Batch, batch_idx: int = 0) -> list[list[Row]]:
        """Unlike `infer`, this never holds the logits of more than a tile."""
        if not len((batch := self.as_batch(batch))["index"]):
            return []
        labels = torch.empty(len(batch["input"]), *batch["size"], dtype=torch.int32)
        for rows, columns, part in tiled(self, batch["input"], self.tile, batch["size"]):
            labels[..., rows, columns] = part.max(1).indices.cpu()
        return self._mask_rows(labels)

    def rows(self, logits: Tensor, batch: Batch) -> list[list[Row]]:
        return self._mask_rows(logits.max(1).indices.cpu())

    def _mask_rows(self, labels: Tensor) -> list[list[Row]]:
        """From (B, H, W) class numbers to images, which spell each class as the training masks did."""
        spec = self.data_spec
        values = spec.mask_values or range(len(spec.classes))
        return [[{"mask": mask_image(own.numpy(), values, spec.mask_colours)}] for own in labels]

    def metrics(self, training: bool) -> dict[str, Metric]:
        if training:
            return {"acc": Accuracy()}
        return {"confusion": Confusion(len(self.data_spec.classes), iou=True)}

    def example_input(self) -> Tensor:
        return self.backbone.example()

    def frozen_encoder(self) -> nn.Module | None:
        """A transformer that never changes is run once, and its patch features are cached."""
        is_still = isinstance(self.backbone, PatchBackbone) and self.freezing.holds_for_good(self.backbone)
        return self.backbone if is_still else None

    # Only for ordinary loaders, which say less about their samples than SegmentationData does.

    def spec_for(self, classes: list[str]) -> DataSpec:
        return DataSpec(classes, dense=True)

    def as_batch(self, batch: Batch | Sequence[Tensor] | Tensor) -> Batch:
        batch = super().as_batch(batch)
        if "size" in batch or "input" not in batch:
            return batch
        if "target" in batch and self.objective.width <= 255:  # the usual mark of an ignored pixel
            batch = batch | {"target": batch["target"].long().where(batch["target"] != 255, BLANK)}
        return batch | {"size": batch["input"].shape[-2:]}


def create_backbone(
    source: str | nn.Module,
    output_stride: int,
    layers: list[int] | None,
    tile: int,
    pretrained: bool | str,
    data: DataSpec,
    blueprint: Blueprint,
) -> DenseBackbone | PatchBackbone:
    if isinstance(source, str) and PatchBackbone.takes(source, blueprint):
        return PatchBackbone(source, pretrained, data, layers, tile, blueprint)
    require(not layers, "model.layers is for vision transformers. Unset it.")
    return DenseBackbone(source, pretrained, data, output_stride, blueprint)

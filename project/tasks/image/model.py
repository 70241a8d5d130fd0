from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import pytorch_lightning as pl
from torch import Tensor, nn
from torchvision.transforms import v2

from project.core.errors import require, require_range
from project.core.roles import Roles
from project.models.kinds import objective_for
from project.models.task import Task, is_task_data
from project.nets.backbone import Backbone
from project.nets.pretrained import timm_classes
from project.optim.losses import ClassWeights
from project.spec import Batch, DataSpec, InputSpec


class ImageClassifier(Task):
    """A class, tags or numbers for each image: a backbone and a linear head.

    Args:
        keep_head: Use the backbone's pretrained classifier, and its classes, instead of a new head.
        mixup: The α of Mixup; 0 turns it off.
        cutmix: The α of CutMix; 0 turns it off. With both on, each batch gets one of the two.
        backbone: A timm name, or a module.
        pretrained: `true` downloads the backbone's weights, a path reads them, `false` starts from none.
        dropout: The share of features dropped before the head.
        label_smoothing: The share of each target that is spread over all classes.
        class_weights: `balanced`, a number for each class, or numbers by class name.
        backbone_device: Where a frozen backbone runs, if not beside the head; `cuda:1`, for example.
        loss: A module that takes (logits, target), such as `FocalLoss`. Unset, it suits the kind of label.
    """

    drawn_by = "ImagePictures"
    argument_roles: ClassVar[Roles] = {
        "pretrained": ["path"],
        "backbone_device": ["adjustable", "training"],
        **dict.fromkeys(("class_weights", "mixup", "cutmix"), ("adjustable",)),
    }

    def __init__(
        self,
        keep_head: bool = False,
        mixup: float = 0.0,
        cutmix: float = 0.0,
        backbone: str | nn.Module = "resnet18.a1_in1k",
        pretrained: bool | str = True,
        dropout: float = 0.0,
        label_smoothing: float = 0.0,
        class_weights: ClassWeights = None,
        backbone_device: str | None = None,
        loss: nn.Module | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_range("model.mixup", mixup, 0)
        require_range("model.cutmix", cutmix, 0)
        require_range("model.dropout", dropout, 0, 1)
        require_range("model.label_smoothing", label_smoothing, 0, 1)
        self.make_backbone = partial(
            Backbone.create, backbone, keep_head=keep_head, work_device=backbone_device
        )
        self.make_objective = partial(
            objective_for, weights=class_weights, label_smoothing=label_smoothing, loss=loss
        )
        self.loss_module = loss  # so that its weights, if it has any, move and train
        self.pretrained, self.dropout = pretrained, nn.Dropout(dropout)
        self.keep_head, self.mix_alphas = keep_head, {v2.MixUp: float(mixup), v2.CutMix: float(cutmix)}

    def build(self, data: DataSpec) -> InputSpec:
        require(not (data.dense or data.window), "ImageClassifier needs images with one label each.")
        pretrained = not self.skip_download and self.pretrained
        self.backbone = self.make_backbone(pretrained, data, blueprint=self.blueprint)
        if self.keep_head:
            self._take_pretrained_head(data)
        self.objective = self.make_objective(self.data_spec)
        width = self.objective.width
        if not self.keep_head:
            self.classifier: nn.Module = nn.Linear(self.backbone.width, width)
        mixers = [kind(alpha=alpha, num_classes=width) for kind, alpha in self.mix_alphas.items() if alpha]
        self.mix = v2.RandomChoice(mixers) if mixers else None
        return self.backbone.spec

    def forward(self, images: Tensor) -> Tensor:
        """From (B, C, H, W) pixels, or their cached (B, D) features, to (B, K) logits or numbers."""
        features = images if images.ndim == 2 else self.backbone(images)
        return self.to_units(self.classifier(self.dropout(features)))

    def step(self, batch: Batch) -> dict[str, Any]:
        images, target = batch["input"], batch["target"]
        if self.training and self.mix:
            images, target = self.mix(v2.functional.to_dtype(images, scale=True), target)
        logits, is_mixed_class = self(images), target.ndim == 2 and self.data_spec.label_kind == "class"
        labels = target.argmax(1) if is_mixed_class else target
        return {**self.objective.loss(logits, target), "logits": logits, "target": labels}

    def use_pretrained(self, data: pl.LightningDataModule | None) -> bool:
        if usable := bool(self.keep_head and self.pretrained):  # the head brings its own classes
            self.data_spec = DataSpec([], **(data.configured_spec() if is_task_data(data) else {}))
            self.connect()
        return usable

    def example_input(self) -> Tensor:
        return self.backbone.example()

    def frozen_encoder(self) -> Backbone | None:
        still = self.freezing.holds_for_good(self.backbone)
        return self.backbone if still and not self.mix else None  # mixed pixels have no cached features

    def _take_pretrained_head(self, data: DataSpec) -> None:
        """Move timm's classifier out of the backbone, so that it trains while the backbone is frozen."""
        require(
            data.label_kind == "class",
            f"A pretrained head gives no {data.label_kind}. Unset model.keep_head.",
        )
        net: Any = self.backbone.net
        require(
            hasattr(net, "get_classifier") and isinstance(net.get_classifier(), nn.Linear),
            "model.keep_head needs a timm backbone that ends in one linear classifier.",
        )
        classes, aliases = timm_classes(net)
        if data.classes != classes:
            self.data_spec = replace(data, classes=classes, aliases=aliases, class_counts=None)
        self.classifier = net.get_classifier()
        net.reset_classifier(0)
        self.backbone.width = net.head_hidden_size

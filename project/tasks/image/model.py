"""The image task. `build` makes the net, `forward` runs it, and `step` says what it learns from a batch."""

from functools import partial
from typing import Any, ClassVar

from torch import Tensor, nn
from torchvision.transforms import v2

from project.core.errors import require, require_range
from project.models import Roles, Task, objective_for
from project.nets import Backbone
from project.optim import ClassWeights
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
        zero_head: The new head starts at zero. A few labels cannot train random weights away.
    """

    drawn_by = "ImagePictures"
    skips_no_weight = True  # `step` uses every layer that `build` makes, so DDP need not look for others
    argument_roles: ClassVar[Roles] = {
        "pretrained": ["path"],
        "backbone_device": ["adjustable", "training"],
        **dict.fromkeys(("class_weights", "mixup", "cutmix", "zero_head"), ("adjustable",)),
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
        zero_head: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_range("model.mixup", mixup, 0)
        require_range("model.cutmix", cutmix, 0)
        require_range("model.dropout", dropout, 0, 1)
        require_range("model.label_smoothing", label_smoothing, 0, 1)
        # The net depends on the data, so `build` makes it.
        self.make_backbone = partial(
            Backbone.create, backbone, keep_head=keep_head, work_device=backbone_device
        )
        self.make_objective = partial(
            objective_for, weights=class_weights, label_smoothing=label_smoothing, loss=loss
        )
        self.loss_module = loss  # so that its weights, if it has any, move and train
        self.pretrained, self.dropout = pretrained, nn.Dropout(dropout)
        self.mix_alphas = {v2.MixUp: float(mixup), v2.CutMix: float(cutmix)}
        self.keep_head, self.needs_training = keep_head, not (keep_head and pretrained)
        self.zero_head = zero_head

    def build(self, data: DataSpec) -> InputSpec:
        """Make the net for this data's labels, and tell the loaders how to prepare its images."""
        require(not (data.dense or data.window), "ImageClassifier needs images with one label each.")
        require(data.label_kind != "none", "ImageClassifier needs labels. Unset data.label_kind.")
        pretrained = not self.skip_download and self.pretrained
        self.backbone = self.make_backbone(pretrained, data, blueprint=self.blueprint)
        if self.keep_head:
            self.classifier, self.data_spec = self.backbone.take_head(data)  # it brings its own classes
        self.objective = self.make_objective(self.data_spec)  # the loss, the metrics and the predictions
        width = self.objective.width
        if not self.keep_head:
            self.classifier = nn.Linear(self.backbone.width, width)
            if self.zero_head:
                nn.init.zeros_(self.classifier.weight)
                nn.init.zeros_(self.classifier.bias)
        mixers = [kind(alpha=alpha, num_classes=width) for kind, alpha in self.mix_alphas.items() if alpha]
        self.mix = v2.RandomChoice(mixers) if mixers else None
        return self.backbone.spec

    def forward(self, images: Tensor) -> Tensor:
        """From (B, C, H, W) pixels, or their cached (B, D) features, to (B, K) logits or numbers."""
        features = images if images.ndim == 2 else self.backbone(images)
        return self.to_units(self.classifier(self.dropout(features)))

    def step(self, batch: Batch) -> dict[str, Any]:
        """`input` is (B, C, H, W) uint8. `target` is (B) class numbers, or (B, K) tags or numbers."""
        images, target = batch["input"], batch["target"]
        if self.training and self.mix:
            images, target = self.mix(v2.functional.to_dtype(images, scale=True), target)
        logits = self(images)
        losses = self.objective.loss(logits, target)
        if target.ndim == 2 and self.data_spec.label_kind == "class":
            target = target.argmax(1)  # a mixed image is scored as the class that it has most of
        return {**losses, "logits": logits, "target": target}

    def example_input(self) -> Tensor:
        return self.backbone.example()

    def frozen_encoder(self) -> Backbone | None:
        """A backbone that never changes is run once, and its features are cached."""
        still = self.freezing.holds_for_good(self.backbone)
        return self.backbone if still and not self.mix else None  # mixed pixels have no cached features

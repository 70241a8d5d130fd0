from dataclasses import replace
from typing import Any

from torch import Tensor, nn
from torchvision.transforms import v2

from project.core.errors import require, require_range
from project.models.extractor import FeatureClassifier
from project.nets.backbone import Backbone
from project.nets.pretrained import timm_classes
from project.spec import Batch, DataSpec, InputSpec


class ImageClassifier(FeatureClassifier):
    """One label for each image: a backbone and a linear head.

    Args:
        keep_head: Use the backbone's pretrained classifier, and its classes, instead of a new head.
        mixup: The α of Mixup; 0 turns it off.
        cutmix: The α of CutMix; 0 turns it off. With both on, each batch gets one of the two.
    """

    drawn_by = "ImagePictures"

    def __init__(
        self, keep_head: bool = False, mixup: float = 0.0, cutmix: float = 0.0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        require_range("model.mixup", mixup, 0)
        require_range("model.cutmix", cutmix, 0)
        self.keep_head = keep_head
        self.mix_alphas = {v2.MixUp: float(mixup), v2.CutMix: float(cutmix)}

    def build(self, data: DataSpec) -> InputSpec:
        require(not (data.dense or data.window), "ImageClassifier needs images with one label each.")
        self.backbone = self.create_backbone(data, keep_head=self.keep_head)
        if self.keep_head:
            self._take_pretrained_head(data)
        else:
            self.classifier: nn.Module = nn.Linear(self.backbone.width, len(data.classes))
        count = len(self.data_spec.classes)
        mixers = [kind(alpha=alpha, num_classes=count) for kind, alpha in self.mix_alphas.items() if alpha]
        self.mix = v2.RandomChoice(mixers) if mixers else None
        return self.backbone.spec

    def forward(self, images: Tensor) -> Tensor:
        """From (B, C, H, W) pixels, or their cached (B, D) features, to (B, K) logits."""
        features = images if images.ndim == 2 else self.backbone(images)
        return self.classifier(self.dropout(features))

    def step(self, batch: Batch) -> dict[str, Any]:
        images, target = batch["input"], batch["target"]
        if not (self.training and self.mix):
            return self.cross_entropy(self(images), target)
        images, shares = self.mix(v2.functional.to_dtype(images, scale=True), target)
        return self.cross_entropy(self(images), shares) | {"target": shares.argmax(1)}

    def comes_trained(self) -> bool:
        return self.keep_head and bool(self._sources[1])

    def example_input(self) -> Tensor:
        return self.backbone.example()

    def frozen_encoder(self) -> Backbone | None:
        return None if self.mix else super().frozen_encoder()  # mixed pixels have no cached features

    def _take_pretrained_head(self, data: DataSpec) -> None:
        """Move timm's classifier out of the backbone, so that it trains while the backbone is frozen."""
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

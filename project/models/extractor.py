"""What the image and the video classifier share: a backbone that may be frozen, and the loss."""

from typing import Any

import torch
from torch import Tensor, nn

from project.core.errors import UserError, require_range
from project.models.task import Task
from project.nets.backbone import Backbone
from project.optim.losses import ClassWeights, resolve_class_weights, safe_mean, summed_cross_entropy
from project.spec import DataSpec


class FeatureClassifier(Task):
    """A head on a backbone's features.

    Args:
        backbone: A timm name or a module; for video also the name of a torchvision 3-D net.
        pretrained: `true` downloads the backbone's weights, a path reads them, `false` starts from none.
        dropout: The share of features dropped before the head.
        label_smoothing: The share of each target that is spread over all classes.
        class_weights: `balanced`, a number for each class, or numbers by class name.
        backbone_device: Where a frozen backbone runs, if not beside the head; `cuda:1`, for example.
    """

    backbone: Backbone
    class_weights: Tensor | None
    adjustable = (*Task.adjustable, "class_weights", "backbone_device", "mixup", "cutmix")

    def __init__(
        self,
        backbone: str | nn.Module = "resnet18.a1_in1k",
        pretrained: bool | str = True,
        dropout: float = 0.0,
        label_smoothing: float = 0.0,
        class_weights: ClassWeights = None,
        backbone_device: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_range("model.dropout", dropout, 0, 1)
        require_range("model.label_smoothing", label_smoothing, 0, 1)
        # In a tuple, so that the user's module does not become a second child of this one.
        self._sources = (backbone, pretrained, class_weights)
        self.dropout = nn.Dropout(dropout)
        self.label_smoothing = label_smoothing
        self.backbone_device = backbone_device
        try:
            torch.empty(0, device=backbone_device)
        except (RuntimeError, AssertionError) as error:
            raise UserError(
                f"model.backbone_device: this machine has no device {backbone_device}."
            ) from error

    def create_backbone(self, data: DataSpec, **options: Any) -> Backbone:
        source, pretrained, _ = self._sources
        pretrained = False if self.skip_download else pretrained
        return Backbone.create(source, pretrained, data, blueprint=self.blueprint, **options)

    def on_built(self) -> None:
        weights = resolve_class_weights(self._sources[2], self.data_spec)
        self.register_buffer("class_weights", weights, persistent=False)
        super().on_built()

    def cross_entropy(self, logits: Tensor, target: Tensor) -> dict[str, Any]:
        total, weight = summed_cross_entropy(logits, target, self.class_weights, self.label_smoothing)
        return {"loss": safe_mean(total, weight), "weight": weight, "logits": logits}

    def frozen_encoder(self) -> Backbone | None:
        """The backbone, if its output can be worked out once for the whole run."""
        still = self.backbone_is_frozen() and self.unfreeze_at_epoch is None
        return self.backbone if still else None

    def backbone_is_frozen(self) -> bool:
        return any(isinstance(part, Backbone) for part in self.frozen_parts)

    def set_frozen(self, frozen: bool) -> None:
        super().set_frozen(frozen)
        if not frozen and hasattr(self, "backbone"):
            self.backbone.drop_fast_copy()

    def _speed_up_backbone(self) -> None:
        if self.backbone_is_frozen():
            self.backbone.use_fast_copy(self.backbone_device or self.device)

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self._speed_up_backbone()

    def on_validation_start(self) -> None:
        self._speed_up_backbone()

    def on_test_start(self) -> None:
        self._speed_up_backbone()

    def on_predict_start(self) -> None:
        self._speed_up_backbone()

    def teardown(self, stage: str) -> None:
        if hasattr(self, "backbone"):
            self.backbone.drop_fast_copy()

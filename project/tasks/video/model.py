from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Literal, cast

import torch
from torch import Tensor, nn
from torchmetrics import Metric

from project.core.errors import require, require_range
from project.models.extractor import FeatureClassifier
from project.models.task import Row
from project.nets.normalize import Standardize
from project.optim.losses import summed_cross_entropy
from project.spec import Batch, DataSpec, InputSpec
from project.tasks.video.heads import DilatedConvolutions
from project.tasks.video.timeline import SegmentScores, timeline_rows
from project.tasks.video.windows import join, over_windows

DEFAULT_FPS = 8.0
FRAMES_AT_ONCE = 32  # in evaluation


class VideoClassifier(FeatureClassifier):
    """A label for each step of a video, or one for all of it: an extractor, then a temporal head.

    Args:
        head: A temporal head. It is given the features' width as its first argument.
        clip_frames: Frames in a step. Unset, it is 1 for an image model and a 3-D net's own number.
        reduction: `mean` over the labelled steps, or the `sum` over steps of the batch's mean.
        freeze: `true` freezes the extractor, `false` trains it too; a list freezes the parts of those names.
    """

    drawn_by = "TimelinePictures"
    free_axes: ClassVar = {0: "batch", 1: "time"}

    def __init__(
        self,
        head: Callable[[int], nn.Module] = DilatedConvolutions,
        clip_frames: int | None = None,
        reduction: Literal["mean", "sum"] = "mean",
        freeze: bool | list[str] = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(freeze=freeze, **kwargs)
        require_range("model.clip_frames", clip_frames, 1, 1024)
        self.make_head, self.clip_frames, self.reduction = head, clip_frames, reduction

    def build(self, data: DataSpec) -> InputSpec:
        require(data.window, "VideoClassifier needs videos. Use it with VideoData.")
        if data.encoded:
            spec, width = InputSpec(fps=data.fps), data.channels
        else:
            self.backbone = self.create_backbone(data, clip_frames=self.clip_frames)
            spec, width = self.backbone.spec, self.backbone.width
        # Features that hold still are standardised. Those of an extractor in training would drift away.
        still = data.encoded or (self.freeze_setting is True and not self.unfreeze_at_epoch)
        self.scaler = Standardize(width) if still else nn.Identity()
        self.head = self.make_head(width)
        self.classifier = nn.Linear(cast(int, self.head.out_features), len(data.classes))
        return replace(spec, fps=spec.fps or DEFAULT_FPS)

    def forward(self, steps: Tensor, mask: Tensor | None = None) -> Tensor:
        """Logits: (B, K, T) for timelines, or (B, K) for whole videos.

        `steps` are frames (B, T, C, H, W), clips (B, T, C, L, H, W) or features (B, T, D).
        """
        if mask is None:
            return self.classify(self.encode(steps.flatten(0, 1)).unflatten(0, steps.shape[:2]))
        real = self.encode(steps[mask])  # so that no statistic sees the padding
        padded = real.new_zeros(*mask.shape, real.shape[1]).index_put((mask,), real)
        return self.classify(padded, mask)

    def encode(self, steps: Tensor) -> Tensor:
        return self.scaler(steps if steps.ndim == 2 else self.backbone(steps))

    def classify(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        logits = self.classifier(self.head(self.dropout(features), mask)).mT
        if self.data_spec.dense:
            return logits
        return logits.mean(2) if mask is None else (logits * mask[:, None]).sum(2) / mask.sum(1, keepdim=True)

    def step(self, batch: Batch) -> dict[str, Any]:
        if self.training:
            steps = torch.arange(batch["input"].shape[1], device=self.device)
            logits = self(batch["input"], steps < batch["length"][:, None])
        else:
            logits = self.infer(batch)
        if self.reduction == "mean":
            return self.cross_entropy(logits, batch["target"])
        total, _ = summed_cross_entropy(logits, batch["target"], self.class_weights, self.label_smoothing)
        return {"loss": total / len(logits), "logits": logits}

    def infer(self, batch: Batch) -> Tensor:
        """Whole videos, each by itself. A long one arrives as a stream of pieces."""
        results = []
        for video, length in zip(batch["input"], batch["length"].tolist(), strict=True):
            if isinstance(video, Tensor):
                at_once = length if video.ndim == 2 else max(FRAMES_AT_ONCE // self.input_spec.clip_frames, 1)
                video = video[:length].split(at_once)
            features = join((self.encode(piece.to(self.device)) for piece in video), length)
            results.append(over_windows(self.classify, features, self.data_spec.window or length))
        return nn.utils.rnn.pad_sequence(results, batch_first=True).movedim(-1, 1)

    def metrics(self, training: bool) -> dict[str, Metric]:
        metrics = super().metrics(training)
        if self.data_spec.dense and not training:
            metrics["segments"] = SegmentScores(self.data_spec.background)
        return metrics

    def rows(self, logits: Tensor, batch: Batch) -> list[list[Row]]:
        if not self.data_spec.dense:
            return super().rows(logits, batch)
        seconds = self.input_spec.clip_frames / (self.input_spec.fps or DEFAULT_FPS)
        videos = zip(logits, batch["length"].tolist(), batch["duration"].tolist(), strict=True)
        classes = self.data_spec.classes
        return [timeline_rows(own[:, :length], classes, seconds, end) for own, length, end in videos]

    def freezable_parts(self) -> list[nn.Module]:
        return [] if self.data_spec.encoded and self.freeze_setting is True else super().freezable_parts()

    def example_input(self) -> Tensor:
        if self.data_spec.encoded:
            return torch.linspace(0, 1, 6 * self.data_spec.channels, device=self.device).view(2, 3, -1)
        return self.backbone.example(6).unflatten(0, (2, 3))

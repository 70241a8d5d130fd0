"""The video task: `encode` turns each step into features, and `classify` reads those over time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal, cast

import torch
from torch import Tensor, nn
from torchmetrics import Metric

from project.core.errors import require, require_range
from project.models import DEFAULT_FPS, Roles, Row, SegmentScores, Task, objective_for, segment_rows, send
from project.nets import (
    Backbone,
    DilatedConvolutions,
    Standardize,
    SupervisedHead,
    join_steps,
    over_windows,
    slide_window,
)
from project.optim import ClassWeights
from project.spec import Batch, DataSpec, InputSpec

DEFAULT_CLIP_SECONDS = 2.0  # for a checkpoint that does not know how long its clips were
FRAMES_AT_ONCE = 32  # in evaluation


class VideoClassifier(Task):
    """A label for each step of a video, or one for all of it: an extractor, then a temporal head.

    Args:
        head: A temporal head. It is given the features' width as its first argument.
        clip_frames: Frames in a step. Unset, it is 1 for an image model and a 3-D net's own number.
        reduction: `mean` over the labelled steps, or the `sum` over steps of the batch's mean.
        freeze: `true` freezes the extractor, `false` trains it too; a list freezes the parts of those names.
        backbone: A timm name, the name of a torchvision 3-D net, or a module.
        pretrained: `true` downloads the backbone's weights, a path reads them, `false` starts from none.
        dropout: The share of features dropped before the head.
        label_smoothing: The share of each target that is spread over all classes.
        class_weights: `balanced`, a number for each class, or numbers by class name.
        backbone_device: Where a frozen backbone runs, if not beside the head; `cuda:1`, for example.
        loss: A module that takes (logits, target), such as `FocalLoss`. Unset, it suits the kind of label.
    """

    drawn_by = "TimelinePictures"
    feature_layer = "scaler"  # familiarity compares the mean of what goes into it
    skips_no_weight = True  # `step` uses every layer that `build` makes, so DDP need not look for others
    free_axes: ClassVar = {0: "batch", 1: "time"}
    argument_roles: ClassVar[Roles] = {
        "pretrained": ["path"],
        "backbone_device": ["adjustable", "training"],
        "class_weights": ["adjustable"],
    }

    def __init__(
        self,
        head: Callable[[int], nn.Module] = DilatedConvolutions,
        clip_frames: int | None = None,
        reduction: Literal["mean", "sum"] = "mean",
        freeze: bool | list[str] = True,
        backbone: str | nn.Module = "resnet18.a1_in1k",
        pretrained: bool | str = True,
        dropout: float = 0.0,
        label_smoothing: float = 0.0,
        class_weights: ClassWeights = None,
        backbone_device: str | None = None,
        loss: nn.Module | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(freeze=freeze, **kwargs)
        require_range("model.clip_frames", clip_frames, 1, 1024)
        require_range("model.dropout", dropout, 0, 1)
        require_range("model.label_smoothing", label_smoothing, 0, 1)
        # The net depends on the data, so `build` makes it.
        self.make_backbone = partial(
            Backbone.create, backbone, clip_frames=clip_frames, work_device=backbone_device
        )
        self.make_objective = partial(
            objective_for, weights=class_weights, label_smoothing=label_smoothing, loss=loss
        )
        self.loss_module = loss  # so that its weights, if it has any, move and train
        self.pretrained, self.dropout = pretrained, nn.Dropout(dropout)
        self.make_head, self.reduction = head, reduction
        self.extractor_holds_still = freeze is True and not self.freezing.until_epoch
        self.sliding_steps, self.min_seconds = 0, 0.0  # see `predict_timelines`

    def build(self, data: DataSpec) -> InputSpec:
        """Make the net for this data's labels, and tell the loaders which frames it takes."""
        require(data.window, "VideoClassifier needs videos. Use it with VideoData.")
        require(data.label_kind != "none", "VideoClassifier needs labels. Unset data.label_kind.")
        if data.encoded:
            spec, width = InputSpec(fps=data.fps), data.channels
            self.freezing.patterns = [name for name in self.freezing.patterns if name != "backbone"]
        else:
            pretrained = not self.skip_download and self.pretrained
            self.backbone = self.make_backbone(pretrained, data, blueprint=self.blueprint)
            spec, width = self.backbone.spec, self.backbone.width
        # Features that hold still are standardised. Those of an extractor in training would drift away.
        self.scaler = Standardize(width) if data.encoded or self.extractor_holds_still else nn.Identity()
        self.head, self.objective = self.make_head(width), self.make_objective(data)
        self.classifier = nn.Linear(cast(int, self.head.out_features), self.objective.width)
        if isinstance(self.head, SupervisedHead):
            self.head.build(data)
        if getattr(self.head, "sums_up", False):
            require(not data.dense, "This head gives one label a video. Set --model.head MultiStage.")
            nn.init.zeros_(self.classifier.weight)  # few clips never outweigh the noise of a random start
        return replace(spec, fps=spec.fps or DEFAULT_FPS)

    def forward(self, steps: Tensor, mask: Tensor | None = None) -> Tensor:
        """Logits: (B, K, T) for timelines, or (B, K) for whole videos.

        `steps` are frames (B, T, C, H, W), clips (B, T, C, L, H, W) or features (B, T, D).
        """
        if mask is None:
            return self.classify(self.encode(steps.flatten(0, 1)).unflatten(0, steps.shape[:2]))
        places = tuple(send(mask.nonzero().T, steps.device))  # with a mask on the host, this does not wait
        real = self.encode(steps[places])  # so that no statistic sees the padding
        padded = real.new_zeros(*mask.shape, real.shape[1]).index_put(places, real)
        return self.classify(padded, send(mask, steps.device))

    def encode(self, steps: Tensor) -> Tensor:
        """From N steps to their (N, D) features."""
        return self.scaler(steps if steps.ndim == 2 else self.backbone(steps))

    def classify(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        """From (B, T, D) features to logits. `mask` is (B, T), and false at padding."""
        logits = self.classifier(self.head(self.dropout(features), mask)).mT
        if self.data_spec.dense:
            return logits
        means = (
            logits.mean(2) if mask is None else (logits * mask[:, None]).sum(2) / mask.sum(1, keepdim=True)
        )
        return self.to_units(means)

    def step(self, batch: Batch) -> dict[str, Any]:
        """`input` is (B, T, ...), padded beyond each video's `length`. A timeline's `target` is (B, T)."""
        if self.training:
            lengths = torch.as_tensor(batch.get("host_length", batch["length"]))
            steps = torch.arange(batch["input"].shape[1], device=lengths.device)
            logits = self(batch["input"], steps < lengths[:, None])
        else:
            logits = self.infer(batch)
        output = self.objective.loss(logits, batch["target"])
        if self.training and isinstance(self.head, SupervisedHead):
            output["loss"] = self.head.training_loss(logits, batch["target"], self.objective)
        if self.reduction == "sum":
            output = {"loss": output["loss"] * output["weight"] / len(logits)}
        return {**output, "logits": logits}

    def infer(self, batch: Batch) -> Tensor:
        """Whole videos, each by itself. A long one arrives as a stream of pieces."""
        results = []
        for video, length in zip(batch["input"], batch["length"].tolist(), strict=True):
            if isinstance(video, Tensor):
                at_once = length if video.ndim == 2 else max(FRAMES_AT_ONCE // self.input_spec.clip_frames, 1)
                video = video[:length].split(at_once)
            features = join_steps((self.encode(piece.to(self.device)) for piece in video), length)
            if self.sliding_steps:
                results.append(slide_window(self.classify, features, self.sliding_steps))
            else:
                window = self.data_spec.window or length
                results.append(over_windows(self.classify, features, window, self.objective.pool))
        return nn.utils.rnn.pad_sequence(results, batch_first=True).movedim(-1, 1)

    def metrics(self, training: bool) -> dict[str, Metric]:
        metrics = super().metrics(training)
        if self.data_spec.dense and self.data_spec.label_kind == "class" and not training:
            metrics["segments"] = SegmentScores(self.data_spec.background)
        return metrics

    def predict_timelines(self, clip_seconds: float | None = None, min_seconds: float = 0.0) -> None:
        """From now on predict segments of at least `min_seconds`. A model of whole clips is slid along."""
        require(
            self.data_spec.label_kind != "numbers",
            "Numbers make no segments. Leave out timeline, clip_seconds and min_seconds.",
        )
        require_range("clip_seconds", clip_seconds, 0.001, 86400)
        require_range("min_seconds", min_seconds, 0, 86400)
        self.min_seconds = min_seconds
        if not self.data_spec.dense:
            seconds = clip_seconds or self.data_spec.clip_seconds or DEFAULT_CLIP_SECONDS
            steps = max(round(seconds / self.step_seconds), 1)
            self.sliding_steps = min(steps, self.data_spec.window or steps)

    @property
    def step_seconds(self) -> float:
        return self.input_spec.clip_frames / (self.input_spec.fps or DEFAULT_FPS)

    def rows(self, logits: Tensor, batch: Batch) -> list[list[Row]]:
        """One line for a whole video, or one for each segment of its timeline."""
        if logits.ndim == 2:
            return super().rows(logits, batch)
        videos = zip(logits, batch["length"].tolist(), batch["duration"].tolist(), strict=True)
        return [
            segment_rows(own[:, :length], self.data_spec, self.step_seconds, end, self.min_seconds)
            for own, length, end in videos
        ]

    def frozen_encoder(self) -> Backbone | None:
        """An extractor that never changes is run once, and its features are cached."""
        has_one = not self.data_spec.encoded and self.freezing.holds_for_good(self.backbone)
        return self.backbone if has_one else None

    def example_input(self) -> Tensor:
        if self.data_spec.encoded:
            return torch.linspace(0, 1, 6 * self.data_spec.channels, device=self.device).view(2, 3, -1)
        return self.backbone.example(6).unflatten(0, (2, 3))

    # Only for ordinary loaders, which say less about their samples than VideoData does.

    def spec_for(self, classes: list[str]) -> DataSpec:
        return DataSpec(classes, window=128)

    def as_batch(self, batch: Batch | Sequence[Tensor] | Tensor) -> Batch:
        batch = super().as_batch(batch)
        if "length" in batch or "input" not in batch:
            return batch
        length = torch.full((len(batch["input"]),), batch["input"].shape[1], device=self.device)
        return batch | {"length": length, "duration": length * self.step_seconds}

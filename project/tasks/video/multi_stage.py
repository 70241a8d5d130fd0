"""A head for timelines that refines its own prediction: MS-TCN (Farha and Gall, 2019)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from project.core.errors import require, require_range
from project.models.objectives import Objective
from project.optim.losses import safe_mean
from project.spec import BLANK, DataSpec
from project.tasks.video.heads import DilatedConvolutions

MAX_JUMP = 4.0  # in log-probability; a true boundary must not cost much more than a flicker


class MultiStage(nn.Module):
    """Each later stage sees only the probabilities of the one before, and learns to mend their flickers.

    Args:
        stages: Stacks of dilated convolutions.
        smoothing: The weight of a loss on the change of log-probabilities from step to step.
    """

    def __init__(
        self,
        in_features: int,
        stages: int = 3,
        width: int = 128,
        layers: int = 4,
        dropout: float = 0.3,
        smoothing: float = 0.15,
    ) -> None:
        super().__init__()
        require_range("model.head.stages", stages, 1, 16)
        require_range("model.head.smoothing", smoothing, 0)
        self.settings, self.refinements, self.smoothing = (width, layers, dropout), stages - 1, smoothing
        self.first, self.out_features = DilatedConvolutions(in_features, *self.settings), width
        self._earlier: list[Tensor] = []  # the logits of a training step's stages, until its loss takes them

    def build(self, data: DataSpec) -> None:
        require(data.dense, "MultiStage refines timelines. For one label a video, set --model.head Motion.")
        classes, self.has_tags = len(data.classes), data.label_kind == "tags"
        later = range(self.refinements)
        self.classifiers = nn.ModuleList(nn.Linear(self.out_features, classes) for _ in later)
        self.later = nn.ModuleList(DilatedConvolutions(classes, *self.settings) for _ in later)

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        hidden, earlier = self.first(features, mask), []
        for classifier, stage in zip(self.classifiers, self.later, strict=True):
            earlier.append(classifier(hidden).mT)
            hidden = stage(self._log_chances(earlier[-1]).exp().mT.to(hidden.dtype), mask)
        self._earlier = earlier if self.training else []
        return hidden

    def training_loss(self, logits: Tensor, target: Tensor, objective: Objective) -> Tensor:
        """The mean over all stages. `logits` are the last one's."""
        stages, self._earlier = [*self._earlier, logits], []
        labelled = (target[..., 0] if self.has_tags else target) != BLANK
        losses = []
        for own in stages:
            chances = self._log_chances(own)
            jumps = (chances[..., 1:] - chances[..., :-1].detach()).square().clamp(max=MAX_JUMP**2).mean(1)
            rough = safe_mean((jumps * labelled[:, 1:] * labelled[:, :-1]).sum(), labelled.sum())
            losses.append(objective.loss(own, target)["loss"] + self.smoothing * rough)
        return torch.stack(losses).mean()

    def _log_chances(self, logits: Tensor) -> Tensor:
        return F.logsigmoid(logits.float()) if self.has_tags else logits.float().log_softmax(1)

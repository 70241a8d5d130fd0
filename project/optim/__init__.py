"""Losses, parameter groups, and what happens to gradients before a step."""

from typing import TYPE_CHECKING

from project.core.exports import export_lazily

if TYPE_CHECKING:
    from project.optim.lag import GradientLag as GradientLag
    from project.optim.larc import LARC as LARC
    from project.optim.loss_scale import StaticLossScale as StaticLossScale
    from project.optim.losses import ClassWeights as ClassWeights
    from project.optim.losses import FocalLoss as FocalLoss
    from project.tasks.segmentation.losses import PixelLoss as PixelLoss
else:
    __getattr__, __dir__ = export_lazily(__name__)

"""Losses, parameter groups, and what happens to gradients before a step."""

from project.core.lazy import export_lazily

__getattr__, __dir__ = export_lazily(
    __name__, {"lag": ["GradientLag"], "larc": ["LARC"], "loss_scale": ["StaticLossScale"]}
)

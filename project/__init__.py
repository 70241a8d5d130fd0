"""A PyTorch Lightning template for image, video and segmentation models."""

from project.core.lazy import export_lazily

__getattr__, __dir__ = export_lazily(
    __name__, {"predict": ["Predictor"], "core.trainer": ["Trainer"], "core.errors": ["UserError"]}
)

"""LightningModules, one for each task."""

from project.core.lazy import export_lazily

__getattr__, __dir__ = export_lazily(
    __name__,
    {
        "base": ["Task"],
        "image": ["ImageClassifier"],
        "segmentation": ["Segmenter"],
        "video": ["VideoClassifier"],
    },
)

"""Schedules, checkpoints, guards, logging, throughput and the writing of predictions."""

from project.core.lazy import export_lazily

__getattr__, __dir__ = export_lazily(
    __name__,
    {
        "caches": ["FillCaches"],
        "checkpoints": ["Checkpoints"],
        "guards": ["FiniteLoss", "ReplicaCheck"],
        "image_pictures": ["ImagePictures"],
        "mask_pictures": ["MaskPictures"],
        "pictures": ["Pictures"],
        "profile": ["Profile"],
        "schedule": ["Progress", "Schedule"],
        "schedules": ["Cosine", "Plateau", "Polynomial", "Regimes", "StepDecay"],
        "timeline_pictures": ["TimelinePictures"],
    },
)

"""Plain `nn.Module`s: backbones, temporal heads and decoders."""

from project.core.lazy import export_lazily

__getattr__, __dir__ = export_lazily(
    __name__,
    {
        "convnet": ["ConvNet"],
        "normalize": ["Normalize"],
        "temporal": ["DilatedConvolutions", "PerStep", "Pooling", "Recurrent"],
    },
)

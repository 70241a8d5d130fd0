"""LightningDataModules, one for each task, and below them sources, decoding, sampling and caches."""

from project.core.lazy import export_lazily

__getattr__, __dir__ = export_lazily(
    __name__,
    {
        "augment": ["Augment"],
        "base": ["DataModule"],
        "dali": ["DaliImageData"],
        "dense_source": ["DenseSource"],
        "hdf5": ["HDF5Fields"],
        "image": ["ImageData"],
        "index": ["Index"],
        "masks": ["MaskFolders"],
        "node_local": ["NodeLocal"],
        "segmentation": ["SegmentationData"],
        "synthetic": ["SyntheticData"],
        "table": ["parse_number", "read_rows"],
        "video": ["VideoData"],
    },
)

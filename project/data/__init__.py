"""`DataModule` and its parts. It also exports the tasks' data modules."""

from typing import TYPE_CHECKING

from project.core.exports import export_lazily

if TYPE_CHECKING:
    from project.core.errors import UnreadableError as UnreadableError
    from project.data.augment import Augment as Augment
    from project.data.encoder import Encoder as Encoder
    from project.data.feature_cache import FeatureCache as FeatureCache
    from project.data.images import open_image as open_image
    from project.data.images import read_image as read_image
    from project.data.images import resize as resize
    from project.data.index import Index as Index
    from project.data.loader import Sample as Sample
    from project.data.module import DataModule as DataModule
    from project.data.node_local import NodeLocal as NodeLocal
    from project.data.sources.source import Source as Source
    from project.data.store import CacheJob as CacheJob
    from project.data.synthetic import SyntheticData as SyntheticData
    from project.data.table import parse_number as parse_number
    from project.data.table import read_rows as read_rows
    from project.tasks.image.dali import DaliImageData as DaliImageData
    from project.tasks.image.data import ImageData as ImageData
    from project.tasks.segmentation.beside import MasksBeside as MasksBeside
    from project.tasks.segmentation.cityscapes import Cityscapes as Cityscapes
    from project.tasks.segmentation.data import SegmentationData as SegmentationData
    from project.tasks.segmentation.hdf5 import HDF5Fields as HDF5Fields
    from project.tasks.segmentation.masks import MaskFolders as MaskFolders
    from project.tasks.segmentation.polygons import Polygons as Polygons
    from project.tasks.segmentation.source import DenseSource as DenseSource
    from project.tasks.segmentation.voc import PascalVOC as PascalVOC
    from project.tasks.video.data import VideoData as VideoData
else:
    __getattr__, __dir__ = export_lazily(__name__)

"""The layouts that images and whole videos share."""

from project.data.folders import FileKind
from project.data.sources.class_folders import ClassFolders
from project.data.sources.manifest import Manifest
from project.data.sources.metadata import MetadataTables
from project.data.sources.path_list import PathList
from project.data.sources.source import Source, TableSettings


def shared_layouts(kind: FileKind, settings: TableSettings) -> list[Source]:
    """In the order in which they are tried."""
    return [
        MetadataTables(kind, settings),
        ClassFolders(kind),
        PathList(kind, settings),
        Manifest(kind, settings),
    ]

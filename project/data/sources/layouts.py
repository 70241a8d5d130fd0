"""The layouts that images and whole videos share."""

from project.core.exports import optional
from project.data.folders import FileKind
from project.data.sources.class_folders import AnyFolder, ClassFolders
from project.data.sources.manifest import Manifest
from project.data.sources.source import Source, TableSettings


def shared_layouts(kind: FileKind, settings: TableSettings) -> list[Source]:
    """In the order in which they are tried."""
    layouts: list[Source] = []
    with optional():
        from project.data.sources.metadata import MetadataTables

        layouts.append(MetadataTables(kind, settings))
    with optional():
        from project.data.sources.path_list import PathList

        layouts.append(PathList(kind, settings))
    folders = AnyFolder if settings.label_kind == "none" else ClassFolders
    return [*layouts, folders(kind), Manifest(kind, settings)]

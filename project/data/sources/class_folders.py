import logging
from collections import Counter
from pathlib import Path

from project.core.errors import require, some
from project.core.text import plain_label
from project.data.folders import (
    NOTES,
    FileKind,
    entries,
    split_folders,
    subfolders,
    suffix_of,
    walk,
    warn_of_others,
)
from project.data.index import Index
from project.data.sources.source import Source
from project.data.table import TABLE_SUFFIXES

log = logging.getLogger(__name__)
LABEL_FILES = (*TABLE_SUFFIXES, ".json", ".parquet", ".xls", ".xlsx")


class ClassFolders(Source):
    """`root/[split/]class/…`, at any depth."""

    def __init__(self, kind: FileKind) -> None:
        self.kind = kind

    def recognises(self, root: Path) -> bool:
        return root.is_dir()

    def read(self, root: Path) -> Index:
        kind = self.kind
        names: list[str] = []
        labels: list[str] = []
        splits: list[str | None] = []
        others: Counter[str] = Counter()
        empty = []
        folders = split_folders(root)
        for split, folder in folders:
            if loose := [entry.name for entry in entries(folder) if suffix_of(entry.name) in kind.suffixes]:
                remedy = f" To label them, use predict --input {folder}" if split == "test" else ""
                log.warning(
                    f"{folder}: skipped {len(loose)} {kind.noun} that are in no class folder: "
                    f"{some(loose, 3)}.{remedy}"
                )
            for class_folder in subfolders(folder, (root,)):
                found = list(walk(class_folder, kind, others, (root, folder)))
                place = class_folder.relative_to(root).as_posix()
                names += [f"{place}/{name}" for name in found]
                labels += [plain_label(class_folder.name)] * len(found)
                splits += [split] * len(found)
                if not found:
                    empty.append(place)
        warn_of_others(root, kind, others)
        unread = _name_tables(root, [folder for _, folder in folders])
        require(names, f"{root} holds no {kind.noun} in class folders, such as {root / 'cats'}.{unread}")
        if unread:
            log.warning(f"{root}: the labels are the folders' names.{unread}")
        if empty:
            log.warning(f"{root}: these class folders hold no {kind.noun}: {some(empty)}.")
        return Index.of(root, names, labels, splits)


def _name_tables(root: Path, folders: list[Path]) -> str:
    """Sentences about the tables and lists beside the class folders, if there are any."""
    places = dict.fromkeys([root, *(folder.parent for folder in folders if folder != root), *folders])
    tables = [
        Path(entry.path).relative_to(root)
        for folder in places
        for entry in entries(folder)
        if suffix_of(entry.name) in LABEL_FILES and not NOTES.match(entry.name)
    ]
    remedy = "To take the labels from one, name it with --data.root or --data.val_root."
    return f" These tables or lists are not read: {some(tables)}. {remedy}" if tables else ""

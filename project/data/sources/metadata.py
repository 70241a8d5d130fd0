"""Folders that hold their own table, as Hugging Face and Roboflow export them."""

import logging
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from project.core.errors import require, some
from project.data.folders import FileKind, find_splits, split_folders, subfolders, walk
from project.data.index import SPLITS, UNASSIGNED, Index
from project.data.sources.listing import Listing
from project.data.sources.source import Source, TableSettings
from project.data.table import Table, open_table

log = logging.getLogger(__name__)
ONE_HOT = "_classes.csv"
NAMES = ("metadata.csv", "metadata.jsonl", ONE_HOT)


class MetadataTables(Source):
    """`root/[split/]metadata.csv`, `metadata.jsonl` or `_classes.csv`."""

    def __init__(self, kind: FileKind, settings: TableSettings) -> None:
        self.kind, self.settings = kind, settings

    def recognises(self, root: Path) -> bool:
        """Class folders stay what they are, unless a setting or the table itself shows that they are none."""
        folders = [folder for _, folder in find_splits(root)] if root.is_dir() else []
        if not folders or not (tables := _tables(root, folders)):
            return False
        if self.settings.label_columns or self.settings.label_kind != "class":
            return True
        children = [child for folder in folders for child in subfolders(folder)]
        classes = {child.name for child in children if any(walk(child, self.kind, Counter()))}
        return len(classes) < 2 or any(_mixes_labels(open_table(table), classes) for table in tables)

    def read(self, root: Path) -> Index:
        splits = split_folders(root)
        tables = _tables(root, [folder for _, folder in splits])
        require(
            len({table.parent for table in tables}) == len(tables),
            f"There are several tables in one folder: {some(tables)}. Remove one, or make it --data.root.",
        )
        first, *others = parts = [self._read_table(root, table) for table in tables]
        has_numbers = self.settings.label_kind == "numbers"  # a column of marks that a split lacks holds 0
        shapes = {frozenset(part.classes) if has_numbers else part.values is None for part in parts}
        require(len(shapes) == 1, f"These tables need the same label columns: {some(tables)}.")
        index = first.join(*others)
        for split, folder in splits:
            if split is None:  # the root has no split folders
                continue
            inside = np.char.startswith(index.names, _prefix(root, folder))
            index.splits[inside & (index.splits == UNASSIGNED)] = SPLITS.index(split)
            if not inside.any():
                log.warning(f"{folder} is left out, since no table lists its {self.kind.noun}.")
        return replace(index, roots=[root], origins=np.zeros_like(index.origins))

    def _read_table(self, root: Path, path: Path) -> Index:
        table, settings = open_table(path), self.settings
        if path.name == ONE_HOT and not settings.label_columns:  # a class may be called "target" or "image"
            settings = replace(settings, path_column=table.header[0], label_columns=table.header[1:])
        index = Listing(table, self.kind, settings).index()
        names = [os.path.join(_prefix(root, path.parent), name) for name in index.names.tolist()]
        return replace(index, names=np.array(names))


def _tables(root: Path, folders: list[Path]) -> list[Path]:
    """Those of the splits, or else the root's. One that only lists its files is passed over."""
    for places in (folders, [root]):
        found = [folder / name for folder in places for name in NAMES if (folder / name).is_file()]
        if found := [path for path in found if path.stat().st_size and len(open_table(path).header) > 1]:
            return found
    return []


def _mixes_labels(table: Table, folders: set[str]) -> bool:
    """Whether one of these folders holds samples with different labels."""
    headings = [heading for heading in table.header if heading.lower() in ("label", "labels")]
    if not (headings and table.has("path")):
        return False
    pairs = {
        (next(filter(folders.__contains__, name.split("/")[:-1]), None), label)
        for _, (name, label) in table.select([table.place("path"), table.header.index(headings[0])])
    }
    return any(folder and count > 1 for folder, count in Counter(folder for folder, _ in pairs).items())


def _prefix(root: Path, folder: Path) -> bytes:
    return b"" if folder == root else os.fsencode(f"{folder.relative_to(root).as_posix()}/")

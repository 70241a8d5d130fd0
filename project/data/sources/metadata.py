"""Folders that hold their own table, as Hugging Face and Roboflow export them."""

import logging
import os
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from project.core.errors import UserError, require, some
from project.core.text import plain_label
from project.data.folders import find_splits, split_folders, subfolders, walk
from project.data.index import SPLITS, UNASSIGNED, Index
from project.data.record import Record, hashes
from project.data.sources.columns import label_columns
from project.data.sources.listing import Listing
from project.data.sources.source import Layout, Reader
from project.data.table import Table, open_table

log = logging.getLogger(__name__)
ONE_HOT = "_classes.csv"
NAMES = ("metadata.csv", "metadata.jsonl", ONE_HOT)
MOST_DISTINCT = 0.9  # a share of the rows; with more, a column holds captions or ids


class MetadataTables(Layout):
    """`root/[split/]metadata.csv`, `metadata.jsonl` or `_classes.csv`."""

    def reader_for(self, root: Path) -> Reader | None:
        folders = [folder for _, folder in find_splits(root)] if root.is_dir() else []
        tables = _tables(root, folders) if folders else []
        return partial(self._read, root, tables) if tables and self._wins(root, folders, tables) else None

    def _wins(self, root: Path, folders: list[Path], tables: list[Table]) -> bool:
        """The table beats class folders if it has labels, unless a run has already learned the folders."""
        settings = self.settings
        if settings.label_columns or settings.group_column or settings.label_kind != "class":
            return True
        children = [child for folder in folders for child in subfolders(folder)]
        classes = {plain_label(child.name) for child in children if any(walk(child, self.kind, Counter()))}
        if len(classes) < 2:
            return True
        labels = set().union(*map(_labels, tables))
        if not labels or any(_has_learned(record, classes, labels) for record in settings.records):
            return False
        if labels != classes and not tables[0].has("label"):
            log.warning(
                f"{root}: the labels are those of {tables[0].path.name}, such as {some(sorted(labels), 3)}. "
                f"To learn the folders {some(sorted(classes), 3)} instead, rename the table."
            )
        return True

    def _read(self, root: Path, tables: list[Table]) -> Index:
        splits, paths = split_folders(root), [table.path for table in tables]
        require(
            len({path.parent for path in paths}) == len(paths),
            f"There are several tables in one folder: {some(paths)}. Remove one, or make it --data.root.",
        )
        first, *others = parts = [self._read_table(root, table) for table in tables]
        # Roboflow leaves out the column of a tag that a split lacks. Elsewhere it may be forgotten.
        kind = self.settings.label_kind
        may_lack = kind == "class" or (kind == "tags" and all(path.name == ONE_HOT for path in paths))
        shapes = {
            None if part.values is None else frozenset(() if may_lack else part.classes) for part in parts
        }
        require(len(shapes) == 1, f"These tables need the same label columns: {some(paths)}.")
        index = first.join(*others)
        for split, folder in splits:
            inside = np.char.startswith(index.names, _prefix(root, folder))
            if split:
                index.splits[inside & (index.splits == UNASSIGNED)] = SPLITS.index(split)
            if split and not inside.any():
                log.warning(f"{folder} is left out, since no table lists its {self.kind.noun}.")
            elif (unlisted := sum(1 for _ in walk(folder, self.kind, Counter())) - inside.sum()) > 0:
                log.warning(
                    f"{folder}: {unlisted:,} {self.kind.noun} are left out, since no table lists them."
                )
        return replace(index, roots=[root], origins=np.zeros_like(index.origins))

    def _read_table(self, root: Path, table: Table) -> Index:
        path, settings = table.path, self.settings
        if path.name == ONE_HOT and not settings.label_columns:  # a class may be called "target" or "image"
            settings = replace(settings, path_column=table.header[0], label_columns=table.header[1:])
        index = Listing(table, self.kind, settings).index()
        names = [os.path.join(_prefix(root, path.parent), name) for name in index.names.tolist()]
        return replace(index, names=np.array(names))


def _tables(root: Path, folders: list[Path]) -> list[Table]:
    """Those of the splits, or else the root's. One that only lists its files is passed over."""
    for places in (folders, [root]):
        found = [folder / name for folder in places for name in NAMES if (folder / name).is_file()]
        opened = [open_table(path) for path in found if path.stat().st_size]
        if tables := [table for table in opened if len(table.header) > 1]:
            return tables
    return []


def _labels(table: Table) -> set[str]:
    """A table's classes. It has none if it leaves their column open, or only describes each file."""
    with suppress(UserError):
        if table.has("path"):
            places = label_columns(table, list(map(table.place, ("path", "split", "group"))), {})
            if len(places) > 1:
                return {plain_label(table.header[place]) for place in places}
            cells = [plain_label(cell).strip() for _, (cell,) in table.select(places)]
            if table.has("label") or len(set(cells)) < MOST_DISTINCT * len(cells):
                return set(cells)
    return set()


def _has_learned(record: Record, folders: set[str], labels: set[str]) -> bool:
    """Whether a run's classes were the folders, and not the table's labels. Format 1 read no such table."""
    if (learned := record.labels) is None:
        return True
    of_folders, of_table = (
        np.isin(learned, hashes(list(map(os.fsencode, own)))).all() for own in (folders, labels)
    )
    return bool(of_folders and not of_table)


def _prefix(root: Path, folder: Path) -> bytes:
    return b"" if folder == root else os.fsencode(f"{folder.relative_to(root).as_posix()}/")

"""Samples listed in a table, and the inputs of `predict`."""

import logging
import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

from project.core.errors import UserError, require
from project.data import formats
from project.data.folders import FileKind, split_in, suffix_of, walk, warn_of_others
from project.data.index import Index
from project.data.sources.columns import describe, not_one_file, path_column
from project.data.sources.finder import FileFinder
from project.data.sources.headerless import is_list, read_list
from project.data.sources.listing import Listing
from project.data.sources.source import Layout, TableSettings
from project.data.table import TABLE_SUFFIXES, Table, open_table

log = logging.getLogger(__name__)


class Manifest(Layout):
    """A table with a header: files and labels, and optionally `split` and `group`."""

    def recognises(self, root: Path) -> bool:
        return root.is_file() and root.suffix.lower() in TABLE_SUFFIXES

    def read(self, root: Path) -> Index:
        if known := formats.by_name([root.name]):
            raise UserError(known.refusal(root))
        require(
            root.suffix.lower() in TABLE_SUFFIXES,
            f"{root} is neither a folder nor a CSV file. Save a table as CSV; unpack an archive.",
        )
        paths, labels = self.settings.path_column, self.settings.label_columns or []
        named = [heading for heading in (paths, *labels) if heading and not heading.isdecimal()]
        seeks_label = not labels and self.settings.label_kind != "none"
        table = open_table(root, [*named, *([] if paths else ["path"]), *(["label"] if seeks_label else [])])
        if not all(map(table.has, named)):  # the other headings are unknown, and a title has passed for them
            table = open_table(root, named)
        return Listing(table, self.kind, self.settings).index()


def read_inputs(path: Path, kind: FileKind, settings: TableSettings | None = None) -> Index:
    """Samples to predict: one file, all below a folder, or those of a table, in its order.

    The column `written` has what a table calls a sample, where that is not its path.
    """
    root, written = path, list[str]()
    if path.is_dir():
        others: Counter[str] = Counter()
        names = list(walk(path, kind, others))
        if not names and kind.part_suffixes.intersection(others):
            root, names = path.parent, [path.name]
        elif not names and (known := formats.by_name(others)):
            raise UserError(known.refusal(path))
        else:
            warn_of_others(path, kind, others)
    elif suffix_of(path.name) in TABLE_SUFFIXES:
        names, written = _listed_inputs(path, kind, settings or TableSettings())
    elif path.exists():
        root, names = path.parent, [path.name]
    else:
        raise UserError(f"There is no file or folder {path}.")
    require(names, f"{path} holds no {kind.noun}.")
    return Index.of(
        root, names, written=np.array([os.fsencode(name) for name in written or [""] * len(names)])
    )


def _listed_inputs(path: Path, kind: FileKind, settings: TableSettings) -> tuple[list[str], list[str]]:
    files = FileFinder(path, kind)
    if settings.file_root and _needs_file_root(files, settings.file_root, settings.path_column):
        files = FileFinder(path, kind, settings.file_root)
        log.warning(f"{path}: paths start at data.file_root, {files.start}, which a checkpoint remembers.")
    table, place = _column_of_inputs(files, settings.path_column)
    log.info(f"{path}: {describe(table, files, place)}.")
    names, written = [], []
    for number, (cell,) in table.select([place]):
        if len(found := files.find(cell)) > 1:
            raise UserError(f"{path}, row {number}: {not_one_file(cell, found, files)}")
        names.append(found[0] if found else cell)  # a missing file keeps its row, and is marked as unreadable
        written.append(cell)
    return names, written if files.way is not None or files.start != str(path.parent) else []


def _needs_file_root(nearby: FileFinder, file_root: Path, heading: str | None) -> bool:
    """It may be that of training, whose files can have the same names. So those near the table come first."""
    with suppress(UserError):
        table, place = _column_of_inputs(nearby, heading)
        if readings := max(map(len, nearby.learn(table.examples(place), loosely=False)), default=0):
            return readings > 1 and split_in(file_root.name)[0] != "train"
    return file_root.is_dir()


def _column_of_inputs(files: FileFinder, heading: str | None) -> tuple[Table, int]:
    """The heading may be that of training too, so it counts only where it leads to files."""
    if is_list(files.table, files):
        rows = [(entry.number, [entry.path]) for entry in read_list(files.table, files)[1]]
        return Table(files.table, ["path"], rows.__iter__), 0
    table = open_table(files.table, ["path"])
    is_there = heading and table.has(heading) and any(files.learn(table.examples(table.place(heading))))
    return table, path_column(table, files, heading if is_there else None)

"""Samples listed in a CSV file."""

import logging
import os
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from project.core.errors import UserError, complain, require, some
from project.core.text import plain_label
from project.data.folders import SPLIT_NAMES, FileKind, suffix_of, walk, warn_of_others
from project.data.index import Index
from project.data.sources.source import Source, TableSettings
from project.data.table import TABLE_SUFFIXES, read_columns

log = logging.getLogger(__name__)


class Line(NamedTuple):
    number: int
    name: str  # the file, from the table's folder
    label: str
    split: str | None
    group: str
    cells: dict[str, str]


class Manifest(Source):
    """A table with `path` and `label`, and optionally `split` and `group`."""

    def __init__(self, kind: FileKind) -> None:
        self.kind = kind

    def recognises(self, root: Path) -> bool:
        return root.is_file() and root.suffix.lower() in TABLE_SUFFIXES

    def read(self, root: Path) -> Index:
        first: dict[str, tuple[int, str, str | None, str]] = {}
        repeats = []
        for line in read_lines(root):
            if line.name not in first:
                first[line.name] = (line.number, line.label, line.split, line.group)
                continue
            number, *earlier = first[line.name]
            for what, one, other in zip(("labels", "splits", "groups"), earlier, line[2:5], strict=True):
                if one != other:
                    complain(
                        f"{root}, rows {number} and {line.number}: "
                        f"{line.name} has two {what}, {one} and {other}."
                    )
                    break
            else:
                repeats.append(line.number)
        if repeats:
            log.warning(f"{root}: these rows repeat earlier ones, and count once: {some(repeats)}.")
        require(first, f"{root} lists no {self.kind.noun}.")
        _, labels, splits, groups = zip(*first.values(), strict=True)
        return Index.of(root, list(first), labels, splits, groups)


def read_lines(table: Path, more_columns: Sequence[str] = ()) -> Iterator[Line]:
    """The rows of a table that name an existing file and a label."""
    require(
        table.suffix.lower() in TABLE_SUFFIXES,
        f"{table} is neither a folder nor a CSV file. Save a spreadsheet as CSV; unpack an archive.",
    )
    folder = str(table.parent)
    inside = os.path.join(os.path.abspath(folder), "")
    outside: dict[str, str] = {}
    labels: dict[str, str] = {}
    for number, cells in read_columns(table, ["path", *more_columns, "label"], ["split", "group"]):
        if (label := labels.get(cells["label"])) is None:
            label = labels[cells["label"]] = plain_label(cells["label"]).strip()
        split = SPLIT_NAMES.get(cells["split"].strip().lower()) if "split" in cells else None
        name = find_file(folder, cells["path"])
        if name and (os.path.isabs(name) or ".." in name):  # one file keeps one name, however it is spelled
            whole = os.path.abspath(os.path.join(folder, name))
            name = whole.removeprefix(inside) if whole.startswith(inside) else outside.setdefault(whole, name)
        if name is None:
            complain(f"{table}, row {number}: there is no file {cells['path']!r}. Paths start at {folder}.")
        elif not label:
            complain(f"{table}, row {number}: the label of {name} is empty.")
        elif "split" in cells and split is None:
            complain(f"{table}, row {number}: the split is {cells['split']!r}, not train, val or test.")
        else:
            yield Line(number, name, label, split, plain_label(cells.get("group", "")).strip(), cells)
    spellings = Counter(label for label in labels.values() if label)
    if merged := [repr(raw) for raw, label in labels.items() if spellings[label] > 1 and raw != raw.strip()]:
        log.warning(f"{table}: these labels are read without the spaces around them: {some(merged)}.")


def find_file(folder: str, written: str) -> str | None:
    """The path of an existing file or folder, however its slashes and accents were typed."""
    if not (tidy := written.strip()):
        return None
    for name in _spellings(written, tidy):
        if os.path.exists(os.path.join(folder, name)):
            return os.path.normpath(name) if ".." not in name else name
    return None


def _spellings(written: str, tidy: str) -> Iterator[str]:
    yield written
    tidy = os.path.expanduser(tidy.replace("\\", "/"))
    yield from (tidy, unicodedata.normalize("NFC", tidy), unicodedata.normalize("NFD", tidy))


def read_inputs(path: Path, kind: FileKind, settings: TableSettings | None = None) -> Index:
    """Samples to predict: one file, all below a folder, or those of a table, in its order."""
    if path.is_dir():
        others: Counter[str] = Counter()
        names = list(walk(path, kind, others))
        if not names and kind.part_suffixes.intersection(others):
            return Index.of(path.parent, [path.name])
        warn_of_others(path, kind, others)
    elif suffix_of(path.name) in TABLE_SUFFIXES:
        # A missing file keeps its row, where it is marked as unreadable.
        written = [cells["path"] for _, cells in read_columns(path, ["path"])]
        names = [find_file(str(path.parent), name) or name for name in written]
    elif path.exists():
        return Index.of(path.parent, [path.name])
    else:
        raise UserError(f"There is no file or folder {path}.")
    require(names, f"{path} holds no {kind.noun}.")
    return Index.of(path, names)

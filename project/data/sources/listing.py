"""From the rows of a table to samples."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from project.core.errors import UserError, complain, require, some, summarise
from project.core.text import plain_label
from project.data import formats
from project.data.folders import SPLIT_NAMES, FileKind
from project.data.index import Index
from project.data.marks import MARKS, is_one_tag, read_marks
from project.data.sources import columns
from project.data.sources.finder import FileFinder
from project.data.sources.source import TableSettings
from project.data.sources.unused import warn_of_captions
from project.data.table import Table, parse_number, question_numbers

log = logging.getLogger(__name__)


class Line(NamedTuple):
    number: int
    name: str  # the file, from the table's folder
    label: str
    values: tuple[float, ...]  # in place of the label, where it is numbers or marks
    split: str | None
    group: str
    more: list[str]


class Listing:
    """A table with a column of files, one or several of labels, perhaps `split` and `group`, and `more`."""

    def __init__(
        self,
        table: Table,
        kind: FileKind,
        settings: TableSettings,
        more: Sequence[str] = (),
        files: FileFinder | None = None,
    ) -> None:
        self.table, self.kind, self.settings = table, kind, settings
        self.has_tags = settings.label_kind == "tags"
        self.files = files or FileFinder(table.path, kind, settings.file_root)
        self.more = [table.place(name) for name in more]
        require(-1 not in self.more, columns.needs_header(table, ["path", *more, "label"]))
        named = [table.named(heading, "data.label_columns") for heading in settings.label_columns or ()]
        # A table that is only scored may lack the groups of training. `UnusedIds` refuses that in `fit`.
        group = table.find(settings.group_column) if settings.group_column else table.place("group")
        self.split, self.group = (-1 if place in named else place for place in (table.place("split"), group))
        taken = [*named, self.split, self.group, *self.more]
        self.paths = columns.path_column(table, self.files, settings.path_column, taken)
        self.labels = [] if settings.label_kind == "none" else named
        if settings.label_kind != "none" and not named:
            self.labels = columns.label_columns(table, [self.paths, *taken], settings.tag_values)
        self.free = columns.free_columns(table, [self.paths, *self.labels, *taken])
        asked = zip(settings.label_columns or (), named, strict=True)
        numbered = {place: heading for heading, place in asked if heading.isdecimal()}
        self.headings = [plain_label(numbered.get(place, table.header[place])) for place in self.labels]
        require(
            len(set(self.headings)) == len(self.labels), f"{table.path}: two label columns have one name."
        )
        self.has_values = len(self.labels) > 1 or settings.label_kind == "numbers"
        if self.has_tags and not (self.has_values or more):
            self.has_values = is_one_tag(
                (cell for _, (cell,) in table.select(self.labels)), settings.tag_values
            )

    def lines(self) -> Iterator[Line]:
        """The rows that name one existing file, and have a label."""
        table, path, count = self.table, self.table.path, len(self.labels)
        groups = f"; groups under {table.header[self.group]}" if self.group >= 0 else ""
        files = columns.describe(table, self.files, self.paths)
        labelled = f"; labels under {some(self.headings)}" if count else ""
        log.info(f"{path}: {files}{labelled}{groups}.")
        marks, labels = self._read_values(), dict[str, str]()
        for number, name, (declared, group, *cells) in self._rows_with_files():
            split = SPLIT_NAMES.get(declared.strip().lower())
            label, values = "", self._values(number, cells[:count], marks)
            if count and not self.has_values and not (label := labels.get(cells[0], "")):
                label = labels[cells[0]] = plain_label(cells[0]).strip()
                if formats.is_nested(label):
                    raise UserError(formats.NESTED.refusal(f"{path}: the column {self.headings[0]}"))
            if count and not (label or self.has_values or self.has_tags):
                complain(f"{path}, row {number}: the label of {name} is empty.")
            elif self.split >= 0 and split is None:
                complain(f"{path}, row {number}: the split is {declared!r}, not train, val or test.")
            elif values is not None:
                yield Line(number, name, label, values, split, plain_label(group).strip(), cells[count:])
        self._warn_of_spaces(labels)

    def _rows_with_files(self) -> Iterator[tuple[int, str, list[str]]]:
        """Each row's number and file, and its cells of the split, the group, the labels and `more`."""
        table, unused, folder = self.table, self.settings.unused_ids, str(self.table.path.parent)
        ids = unused.columns(table, self.free if self.group < 0 else [])
        errors = next((place for place in self.free if table.header[place] == "error"), -1)  # from `predict`
        missing, blank, has_files = [], [], False
        # Not for segments: a gap between them would be learned as the background.
        has_marks = self.has_tags or (self.has_values and self.settings.label_kind != "numbers")
        may_be_blank = self.labels and not (has_marks or self.more)
        places = [self.paths, errors, self.split, self.group, *self.labels, *self.more, *ids]
        labels = slice(2, 2 + len(self.labels))  # among the cells
        for number, (written, error, *cells) in table.select(places):
            if may_be_blank and not error and not plain_label("".join(cells[labels])).strip():
                blank.append(number)
                continue
            names = self.files.find(written, SPLIT_NAMES.get(cells[0].strip().lower()))
            if len(names) > 1:
                complain(f"{table.path}, row {number}: {columns.not_one_file(written, names, self.files)}")
            elif not names:
                missing.append(f"{table.path}, row {number}: {columns.not_one_file(written, [], self.files)}")
            elif error and self.labels and not cells[2]:
                missing.append(f"{table.path}, row {number}: {error}")
            else:
                name, has_files = self.files.one_name(names[0]), True
                for place in reversed(ids):
                    unused.add(table.header[place], os.path.join(folder, name), cells.pop().strip())
                yield number, name, cells
        if missing and not has_files:  # then skipping them is no remedy
            raise UserError(summarise(missing)[0])
        for reason in missing:
            self.settings.report_missing(reason)
        if blank:
            require(has_files, f"{table.path} has no labels yet. Type them under {some(self.headings)}.")
            rows = "1 row has" if len(blank) == 1 else f"{len(blank):,} rows have"
            log.warning(f"{table.path}: {rows} no label yet, and will be left out: {some(blank)}.")

    def _warn_of_spaces(self, labels: dict[str, str]) -> None:
        spellings = Counter(label for label in labels.values() if label)
        if merged := [
            repr(raw) for raw, label in labels.items() if spellings[label] > 1 and raw != raw.strip()
        ]:
            log.warning(
                f"{self.table.path}: these labels are read without the spaces around them: {some(merged)}."
            )

    def _read_values(self) -> dict[str, bool]:
        """What can be settled only from whole columns. Return the meaning of each mark."""
        table = self.table
        if self.settings.label_kind == "numbers":
            cells = zip(*(cells for _, cells in table.select(self.labels)), strict=True)
            question_numbers(table.path, dict(zip(self.headings, cells, strict=False)), table.delimiter)
        elif self.has_values:
            rows = ((f"row {number}", cells) for number, cells in table.select(self.labels))
            return read_marks(table.path, self.headings, rows, self.settings.tag_values)
        return {}

    def _values(self, number: int, cells: list[str], marks: dict[str, bool]) -> tuple[float, ...] | None:
        if marks or not self.has_values:
            return tuple(map(marks.__getitem__, cells)) if marks else ()
        values = []
        for heading, cell in zip(self.headings, cells, strict=True):
            try:
                values.append(
                    float(MARKS[mark]) if (mark := cell.strip().lower()) in MARKS else parse_number(cell)
                )
            except ValueError:
                fault = f"{cell!r}, which is no number" if cell.strip() else "empty"
                complain(f"{self.table.path}, row {number}: the {heading} is {fault}.")
                return None
        return tuple(values)

    def index(self) -> Index:
        """A sample for each file. Only tags may be spread over several rows."""
        path, joins = self.table.path, self.has_tags and not self.has_values
        first: dict[str, tuple[int, str, tuple[float, ...], str | None, str]] = {}  # lighter than lines
        repeats = []
        for number, name, label, values, split, group, _ in self.lines():
            if name not in first:
                first[name] = (number, label, values, split, group)
                continue
            row, its_label, its_values, its_split, its_group = first[name]
            pairs = {
                "labels": (label if joins else its_values or its_label, values or label),
                "splits": (its_split, split),
                "groups": (its_group, group),
            }
            if clash := [
                f"{what}, {one} and {other}" for what, (one, other) in pairs.items() if one != other
            ]:
                complain(f"{path}, rows {row} and {number}: {name} has two {clash[0]}.")
            elif joins:
                first[name] = (row, f"{its_label}\n{label}", values, split, group)
            else:
                repeats.append(number)
        if repeats:
            log.warning(f"{path}: these rows repeat earlier ones, and count once: {some(repeats)}.")
        require(first, f"{path} lists no {self.kind.noun}.")
        _, labels, numbers, splits, groups = zip(*first.values(), strict=True)
        if not self.labels:
            return Index.of(path, list(first), None, splits, groups)
        if self.has_values:
            return Index.of(path, list(first), None, splits, groups, self.headings, np.array(numbers))
        # Texts of tags may be nearly as many as the samples, and need no order.
        index = Index.of(
            path, list(first), labels, splits, groups, [*dict.fromkeys(labels)] if joins else None
        )
        if not (joins or self.settings.label_columns):
            warn_of_captions(self.table, self.labels[0], self.free, index)
        return index

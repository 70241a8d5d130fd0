"""What the columns of a table of samples mean."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from project.core.errors import complain, require, some
from project.core.text import plain_label
from project.data.folders import SPLIT_NAMES, FileKind
from project.data.index import Index
from project.data.sources.finder import FileFinder
from project.data.sources.source import TableSettings
from project.data.table import THOUSANDS, Table, parse_number

log = logging.getLogger(__name__)
MARKS = {"0": 0.0, "0.0": 0.0, "false": 0.0, "1": 1.0, "1.0": 1.0, "true": 1.0}


class Line(NamedTuple):
    number: int
    name: str  # the file, from the table's folder
    label: str
    values: tuple[float, ...]  # in place of the label, where it is numbers or several columns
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
        self.table, self.kind, self.has_tags = table, kind, settings.label_kind == "tags"
        self.files = files or FileFinder(table.path, kind, settings.file_root)
        self.more = [table.place(name) for name in more]
        require(-1 not in self.more, _needs_header(table, ["path", *more, "label"]))
        named = [table.named(heading, "data.label_columns") for heading in settings.label_columns or ()]
        self.split, self.group = (
            -1 if place in named else place for place in map(table.place, ("split", "group"))
        )
        taken = [*named, self.split, self.group, *self.more]
        self.paths = path_column(table, self.files, settings.path_column, taken)
        self.labels = named or _label_columns(table, [self.paths, *taken])
        self.headings = [plain_label(table.header[place]) for place in self.labels]
        self.has_values = len(self.labels) > 1 or settings.label_kind == "numbers"
        self._doubtful: dict[str, str] = {}  # for each heading, its first cell such as 1,250
        self._decimal: set[str] = set()  # the headings with a cell such as 9,5, which ends the doubt
        require(
            len(set(self.headings)) == len(self.labels), f"{table.path}: two label columns have one name."
        )

    def lines(self) -> Iterator[Line]:
        """The rows that name one existing file, and have a label."""
        path, count = self.table.path, len(self.labels)
        log.info(
            f"{path}: {describe(self.table, self.files, self.paths)}; labels under {some(self.headings)}."
        )
        inside = os.path.join(os.path.abspath(path.parent), "")
        outside: dict[str, str] = {}
        labels: dict[str, str] = {}
        places = [self.paths, self.split, self.group, *self.labels, *self.more]
        for number, (written, declared, group, *cells) in self.table.select(places):
            split = SPLIT_NAMES.get(declared.strip().lower())
            if len(names := self.files.find(written, split)) != 1:
                complain(f"{path}, row {number}: {not_one_file(written, names, self.files)}")
                continue
            name, label, values = names[0], "", self._values(number, cells[:count])
            if os.path.isabs(name) or ".." in name:  # one file keeps one name, however it is spelled
                whole = os.path.abspath(os.path.join(inside, name))
                is_inside = whole.startswith(inside)
                name = whole.removeprefix(inside) if is_inside else outside.setdefault(whole, name)
            if not self.has_values and not (label := labels.get(cells[0], "")):
                label = labels[cells[0]] = plain_label(cells[0]).strip()
            if not (label or self.has_values or self.has_tags):
                complain(f"{path}, row {number}: the label of {name} is empty.")
            elif self.split >= 0 and split is None:
                complain(f"{path}, row {number}: the split is {declared!r}, not train, val or test.")
            elif values is not None:
                yield Line(number, name, label, values, split, plain_label(group).strip(), cells[count:])
        for heading, cell in self._doubtful.items():
            if heading not in self._decimal:
                complain(
                    f"{path}: under {heading}, the comma in {cell} could be decimal or set off thousands. "
                    "Save the column without commas: with decimal points, and no thousands separator."
                )
        spellings = Counter(label for label in labels.values() if label)
        if merged := [
            repr(raw) for raw, label in labels.items() if spellings[label] > 1 and raw != raw.strip()
        ]:
            log.warning(f"{path}: these labels are read without the spaces around them: {some(merged)}.")

    def _values(self, number: int, cells: list[str]) -> tuple[float, ...] | None:
        if not self.has_values:
            return ()
        values = []
        for heading, cell in zip(self.headings, cells, strict=True):
            if "," in cell and self.table.delimiter != ";":  # semicolons go with decimal commas
                if THOUSANDS.fullmatch(cell):
                    self._doubtful.setdefault(heading, cell)
                else:
                    self._decimal.add(heading)
            try:
                values.append(MARKS[mark] if (mark := cell.strip().lower()) in MARKS else parse_number(cell))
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
        if self.has_values:
            return Index.of(path, list(first), None, splits, groups, self.headings, np.array(numbers))
        return Index.of(path, list(first), labels, splits, groups)


def path_column(table: Table, files: FileFinder, heading: str | None, taken: Sequence[int] = ()) -> int:
    """The column that is named, or that has a known heading, or else the one whose cells name files."""
    if heading:
        return table.named(heading, "data.path_column")
    if table.has("path"):
        return table.place("path")
    # Different files are counted, since labels such as 0 and 1 can be found as 0.jpg and 1.jpg.
    counts = {
        place: len({names[0] for names in files.learn(table.examples(place)) if names})
        for place in _free_columns(table, taken)
    }
    places = [place for place, count in counts.items() if 2 * count > max(counts.values())]
    require(
        len(places) < 2,
        f"{table.path}: the columns {some([table.header[place] for place in places])} could each name the "
        "files. Choose with --data.path_column.",
    )
    require(
        places,
        f"{_needs_header(table, ['path', 'label'])} None of its columns names {files.kind.noun} in or below "
        f"{files.start}. If they lie elsewhere, set --data.file_root.",
    )
    files.learn(table.examples(places[0]))
    require(not files.find(table.header[places[0]]), _needs_header(table, ["path", "label"]))
    return places[0]


def _label_columns(table: Table, taken: Sequence[int]) -> list[int]:
    if (place := table.place("label")) >= 0:
        return [place]
    places = _free_columns(table, taken)
    require(places, _needs_header(table, ["path", "label"]))
    cells = (cell.strip().lower() for _, row in table.select(places) for cell in row)
    require(
        len(places) == 1 or all(cell in MARKS for cell in cells if cell),
        f"{table.path}: the labels could be under {some([table.header[place] for place in places], 20)}. "
        "Choose with --data.label_columns.",
    )
    return places


def _free_columns(table: Table, taken: Sequence[int]) -> list[int]:
    """Without the row numbers that pandas writes."""
    nameless = ("", "Unnamed: 0")
    return [place for place, name in enumerate(table.header) if place not in taken and name not in nameless]


def _needs_header(table: Table, columns: Sequence[str]) -> str:
    return (
        f"{table.path} needs a header row with the columns {', '.join(columns)}. "
        f"Its first row holds: {', '.join(table.header)[:200]}."
    )


def describe(table: Table, files: FileFinder, place: int) -> str:
    """Have `files` learn a column, and say how it reads it."""
    examples = table.examples(place)
    found = [pair for pair in zip(examples, files.learn(examples), strict=True) if len(pair[1]) == 1]
    example = f" ({found[0][0]} is {found[0][1][0]})" if found and found[0][0] != found[0][1][0] else ""
    return f"{files.kind.noun} under {table.header[place]}{example}"


def not_one_file(written: str, names: list[str], files: FileFinder) -> str:
    if names:
        return (
            f"{written!r} could be {' or '.join(sorted(names)[:3])}. "
            "Name the folder with --data.file_root, or write whole paths."
        )
    return f"there is no file {written!r}. Paths start at {files.start}; --data.file_root changes that."

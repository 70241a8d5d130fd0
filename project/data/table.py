"""Tables as people and spreadsheets save them. Every cell stays text until a caller parses it."""

import csv
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from statistics import mode

from project.core.errors import UserError, complain, require, some
from project.core.files import read_text, reading, text_encoding
from project.core.text import unescape_cell
from project.data.formats import NESTED

JSON_SUFFIXES = (".jsonl", ".json")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *JSON_SUFFIXES)
DELIMITERS = ",;\t|"
MAX_LINE = 1 << 20  # characters; the csv module limits one field to 131,072
MAX_JSON = 1 << 30  # bytes; a list of rows is read whole
HEADER_WITHIN = 50  # rows
SYNONYMS = {  # those of an earlier text beat those of a later one
    "path": ["filepath filename file image imagepath imagefile imagename img video videopath videofile clip"],
    "label": ["class classname labelname labels category target action activity"],
    "split": ["subset set partition"],
    "group": ["groupid"],
    "start": [
        "starttime tstart startsec startseconds starts begin from onset",
        "starttimestamp timestampstart timestart begintime segmentstart",
        "startframe startingframe framestart beginframe firstframe",
    ],
    "end": [
        "endtime tend endsec endseconds ends stop to offset",
        "endtimestamp stoptimestamp timestampend timeend stoptime segmentend",
        "endframe endingframe frameend stopframe lastframe",
    ],
}
THOUSANDS = re.compile(r"\s*[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}\s*")  # or three decimals
_TIME = re.compile(r"(?:(?:([0-9]+):)?([0-9]+):)?([0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)\s*s?")
Row = tuple[int, list[str]]  # its number, as a spreadsheet shows it, and the cells


@dataclass
class Table:
    """Headings, and rows that have a cell for each."""

    path: Path
    header: list[str]
    rows: Callable[[], Iterator[Row]]
    delimiter: str = ""

    def place(self, name: str) -> int:
        """Where the column is that has this name or a synonym, or -1."""
        places = _places(self.header, name)
        rivals = " and ".join(repr(self.header[place]) for place in places)
        key = {"path": "path_column", "label": "label_columns"}.get(name)
        require(
            len(places) < 2,
            f"{self.path}: the columns {rivals} could each be the {name}. Name just one of them {name}"
            + (f", or choose with --data.{key}." if key else "."),
        )
        return places[0] if places else -1

    def has(self, name: str) -> bool:
        return bool(_places(self.header, name))

    def find(self, heading: str) -> int:
        """Where the column is that a setting names, by its heading or its number from 1; or -1."""
        if self.header.count(heading) == 1:
            return self.header.index(heading)
        is_number = heading.isdecimal() and int(heading) <= len(self.header)
        return int(heading) - 1 if is_number else self.place(heading)

    def named(self, heading: str, key: str) -> int:
        place = self.find(heading)
        require(place >= 0, f"{key}: {self.path} has no column {heading!r}. It has {some(self.header, 20)}.")
        return place

    def examples(self, place: int) -> list[str]:
        return [cells[place] for _, cells in self._first_rows]

    def select(self, places: Sequence[int]) -> Iterator[Row]:
        """The cells of these columns. Those at -1 are empty."""
        for number, cells in self.rows():
            chosen = [cells[place] if place >= 0 else "" for place in places]
            if "\n" in "".join(chosen) and any("\n" in cell.strip() for cell in chosen):
                complain(f"{self.path}, row {number}: a cell runs over several lines. Is a quote left open?")
            else:
                yield number, chosen

    @cached_property
    def _first_rows(self) -> list[Row]:
        return list(islice(self.rows(), HEADER_WITHIN))


def open_table(path: Path, expected: Sequence[str] = ("path", "label")) -> Table:
    """A CSV or JSON file. The `expected` columns, if it has them, show which row is its header."""
    if path.suffix.lower() in JSON_SUFFIXES:
        listed = _listed_records(path) if path.suffix.lower() == ".json" else None
        records = listed.__iter__ if listed else partial(_records, path)
        keys = list(dict.fromkeys(key for _, record in records() for key in record))
        return Table(
            path,
            keys,
            lambda: ((number, [json_text(own.get(key)) for key in keys]) for number, own in records()),
        )
    delimiter, line_number, header = _find_header(path, expected)
    rows = partial(_body, path, delimiter, line_number, header)
    return Table(path, [cell.strip() for cell in header], rows, delimiter)


def read_rows(path: Path, delimiter: str | None = None) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything, each with its line number."""
    return ((line, cells) for line, _, cells in _numbered_rows(path, delimiter))


def _numbered_rows(path: Path, delimiter: str | None) -> Iterator[tuple[int, int, list[str]]]:
    """Each row's line, its number in a spreadsheet, and its cells. A cell may hold line breaks."""
    delimiter = delimiter or _delimiter(path)
    with reading(path), path.open(encoding=text_encoding(path), newline="") as file:

        def lines() -> Iterator[str]:
            while line := file.readline(MAX_LINE):
                require(len(line) < MAX_LINE, f"{path} has a line of more than {MAX_LINE:,} characters.")
                require("\0" not in line, f"{path} is not a text file. Save the table as CSV.")
                yield line

        reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True)
        line_number = number = 1
        try:
            for cells in reader:
                if "".join(cells).strip():
                    yield line_number, number, [unescape_cell(cell) for cell in cells]
                is_hidden = line_number == 1 and re.fullmatch("(?i)sep=.", delimiter.join(cells))  # by Excel
                number += not is_hidden
                line_number = reader.line_num + 1
        except csv.Error as error:
            raise UserError(f"{path}, row {number}: {error}. Is a quote left open?") from error


def _delimiter(path: Path) -> str:
    return max(DELIMITERS[::-1], key=partial(_regularity, path))


def _regularity(path: Path, delimiter: str) -> tuple[int, bool]:
    """How many of the first rows have the same number of cells. A comma, maybe decimal, loses ties."""
    widths = [len(cells) for _, cells in islice(read_rows(path, delimiter), HEADER_WITHIN) if len(cells) > 1]
    return max(map(widths.count, widths), default=0), delimiter != ","


def _body(path: Path, delimiter: str, header_line: int, header: list[str]) -> Iterator[Row]:
    for line_number, number, cells in _numbered_rows(path, delimiter):
        if len(header) == 1:  # then a delimiter is part of the cell
            cells = [delimiter.join(cells).rstrip(delimiter)]
        if line_number <= header_line or cells == header:  # joined files repeat their header
            continue
        if "".join(cells[len(header) :]).strip():
            complain(
                f"{path}, row {number}: {len(cells)} cells under {len(header)} headings. "
                f"Put quotes around a cell that holds {delimiter!r}."
            )
            continue
        yield number, cells + [""] * (len(header) - len(cells))


def _find_header(path: Path, expected: Sequence[str]) -> tuple[str, int, list[str]]:
    found = [
        (delimiter, line_number, cells)
        for delimiter in DELIMITERS
        for line_number, cells in islice(read_rows(path, delimiter), HEADER_WITHIN)
        if expected and all(_places(cells, name) for name in expected)
    ]
    if found:  # the widest, since a title such as "Images" can pass for a header of one column
        return max(found, key=lambda candidate: (len(candidate[2]), -candidate[1]))
    delimiter = _delimiter(path)
    rows = list(islice(read_rows(path, delimiter), HEADER_WITHIN))
    require(rows, f"{path} is empty.")
    # Otherwise the first row that is no title: it is as wide as most, and fills more than one cell.
    width = mode(len(cells) for _, cells in reversed(rows))
    full = (row for row in rows if len(row[1]) >= width and sum(map(bool, row[1])) >= min(width, 2))
    return delimiter, *next(full, rows[0])


def is_heading(text: str, name: str) -> bool:
    return bool(_places([text], name))


def _places(header: list[str], name: str) -> list[int]:
    """The columns that could be meant. A column's own name beats a synonym."""
    own, *plain = (re.sub(r"\(.*\)|\[.*\]|[\W_]", "", cell[:100]).casefold() for cell in (name, *header))
    for spellings in (own, *SYNONYMS.get(name, ())):
        if places := [place for place, cell in enumerate(plain) if cell in spellings.split()]:
            return places
    return []


def _records(path: Path) -> Iterator[tuple[int, dict[str, object]]]:
    with reading(path), path.open(encoding=text_encoding(path)) as file:
        for line_number, line in enumerate(file, start=1):
            try:
                yield line_number, {**json.loads(line)}
            except (ValueError, TypeError, RecursionError):
                if line.strip():
                    complain(f"{path}, row {line_number}: this is not one whole JSON object.")


def _listed_records(path: Path) -> list[tuple[int, dict[str, object]]] | None:
    """The rows of a JSON file that is one list. None if it has an object on each line instead."""
    try:
        found = json.loads(read_text(path, MAX_JSON))
    except json.JSONDecodeError as error:
        require(error.msg == "Extra data", f"{path}, line {error.lineno}: this is not JSON. {error.msg}.")
        return None
    except RecursionError:
        found = None
    require(isinstance(found, list) and all(isinstance(row, dict) for row in found), NESTED.refusal(path))
    require(found, f"{path} is empty.")
    return list(enumerate(found, start=1))


def json_text(value: object) -> str:
    """A value as a table's cell would hold it."""
    if isinstance(value, list):  # the last bar keeps a lone "red fox" from being two tags
        return "".join(f"{item}|" for item in value)
    return "" if value is None else str(value)


def parse_number(text: str) -> float:
    """A finite number with a decimal point or comma. Raises ValueError."""
    number = float(text.replace(",", "."))
    if not math.isfinite(number):
        raise ValueError(f"{text!r} is not a finite number")
    return number


def question_numbers(where: object, columns: Mapping[str, Iterable[str]], delimiter: str) -> None:
    """Refuse a cell such as `1,250` or `12.500`, unless the others show that its mark is decimal.

    Without such evidence a point is decimal, and so is a comma where semicolons separate the cells.
    """
    doubtful: dict[tuple[str, str], str] = {}  # the first such cell, by heading and mark
    decimal = set()  # each heading with the marks that its other cells have; "" for whole numbers
    for heading, cells in columns.items():
        for cell in filter(str.strip, cells):
            mark = "," if "," in cell else "." if "." in cell else ""
            if mark and THOUSANDS.fullmatch(cell):
                doubtful.setdefault((heading, mark), cell)
            else:
                decimal.add((heading, mark))
    for (heading, mark), cell in doubtful.items():
        other = "," if mark == "." else "."
        if (heading, mark) in decimal:
            is_clear = (heading, other) not in decimal
        elif any(other == its_mark for _, its_mark in (*decimal, *doubtful)):
            is_clear = False
        else:
            is_clear = delimiter == ";" if mark == "," else delimiter != ";" or (heading, "") not in decimal
        if not is_clear:
            complain(
                f"{where}: under {heading}, the {'comma' if mark == ',' else 'point'} in {cell} could be "
                "decimal or set off thousands. Save the numbers with decimal points only, in a table that "
                "has commas between its cells."
            )


def parse_time(text: str) -> float:
    """Seconds from `75.5`, `75,5`, `1:15.5` or `00:01:15`. Raises ValueError."""
    text = text.strip()
    if match := _TIME.fullmatch(text[:100]):
        hours, minutes, seconds = (parse_number(part or "0") for part in match.groups())
        if len(text) <= 100 and (match[2] is None or seconds < 60) and (match[1] is None or minutes < 60):
            return hours * 3600 + minutes * 60 + seconds
    elif re.fullmatch(r"[0-9][0-9.,]*[eE][+-]?[0-9]+", text):
        return parse_number(text)
    raise ValueError(f"{text[:100]!r} is not a time such as 75.5, 1:15.5 or 00:01:15")

"""CSV files as people and spreadsheets save them. Every cell stays text until a caller parses it."""

import csv
import logging
import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from project.core.errors import UserError, complain, require
from project.core.files import reading, text_encoding
from project.core.text import unescape_cell

log = logging.getLogger(__name__)
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
DELIMITERS = ",;\t|"
MAX_LINE = 1 << 20  # characters; the csv module limits one field to 131,072
HEADER_WITHIN = 50  # rows
SYNONYMS = {
    "path": "filepath filename file image imagepath imagefile imagename img video videopath videofile clip",
    "label": "class classname labelname labels category target action activity",
    "split": "subset set partition",
    "group": "groupid",
    "start": "starttime tstart startsec startseconds starts begin from onset",
    "end": "endtime tend endsec endseconds ends stop to offset",
}
_OTHER_UNIT = re.compile(r"[(\[]\s*(ms|msec|milli|frame|min|hour|h\b)[a-z]*\s*[)\]]", re.IGNORECASE)
_TIME = re.compile(r"(?:(?:([0-9]+):)?([0-9]+):)?([0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)\s*s?")


def read_rows(path: Path, delimiter: str | None = None) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything, each with its line number."""
    delimiter = delimiter or max(DELIMITERS[::-1], key=lambda candidate: _regularity(path, candidate))
    with reading(path), path.open(encoding=text_encoding(path), newline="") as file:

        def lines() -> Iterator[str]:
            while line := file.readline(MAX_LINE):
                require(len(line) < MAX_LINE, f"{path} has a line of more than {MAX_LINE:,} characters.")
                require("\0" not in line, f"{path} is not a text file. Save the table as CSV.")
                yield line

        reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True)
        line_number = 1
        try:
            for cells in reader:
                if "".join(cells).strip():
                    yield line_number, [unescape_cell(cell) for cell in cells]
                line_number = reader.line_num + 1
        except csv.Error as error:
            raise UserError(f"{path}, row {line_number}: {error}. Is a quote left open?") from error


def _regularity(path: Path, delimiter: str) -> tuple[int, bool]:
    """How many of the first rows have the same number of cells. A comma, maybe decimal, loses ties."""
    widths = [len(cells) for _, cells in islice(read_rows(path, delimiter), HEADER_WITHIN) if len(cells) > 1]
    return max(map(widths.count, widths), default=0), delimiter != ","


def read_columns(
    path: Path, required: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows below the header, as the wanted columns that the file has. Other columns are ignored."""
    delimiter, header_line, header = _find_header(path, required)
    places = {name: place for name in (*required, *optional) if (place := _place(header, name, path)) >= 0}
    for heading in (header[places[name]] for name in ("start", "end") if name in places):
        require(not _OTHER_UNIT.search(heading), f"{path}: the column {heading!r} must hold seconds.")
    for line_number, cells in read_rows(path, delimiter):
        if len(header) == 1:  # then a delimiter is part of the cell
            cells = [delimiter.join(cells).rstrip(delimiter)]
        if line_number <= header_line or cells == header:  # joined files repeat their header
            continue
        if "".join(cells[len(header) :]).strip():
            complain(
                f"{path}, row {line_number}: {len(cells)} cells under {len(header)} headings. "
                f"Put quotes around a cell that holds {delimiter!r}."
            )
            continue
        cells += [""] * (len(header) - len(cells))
        row = {name: cells[place] for name, place in places.items()}
        if any("\n" in cell.strip() for cell in row.values()):
            complain(f"{path}, row {line_number}: a cell runs over several lines. Is a quote left open?")
            continue
        yield line_number, row


def has_times(path: Path) -> bool:
    """Whether a table of paths has a start or an end. Headings that only look like them get a warning."""
    header = _find_header(path, ["path"])[2]
    if any(_place(header, name, path) >= 0 for name in ("start", "end")):
        return True
    if alike := [cell for cell in header if re.search("start|begin", cell, re.IGNORECASE)]:
        log.warning(
            f"{path}: {alike[0]!r} is ignored. For timelines, name the columns start and end, in seconds."
        )
    return False


def _find_header(path: Path, required: Sequence[str]) -> tuple[str, int, list[str]]:
    found = [
        (len(cells), -line_number, delimiter, cells)
        for delimiter in DELIMITERS
        for line_number, cells in islice(read_rows(path, delimiter), HEADER_WITHIN)
        if all(_place(cells, name) >= 0 for name in required)
    ]
    if not found:
        first = next(read_rows(path), (0, ["nothing"]))[1]
        raise UserError(
            f"{path} needs a header row with the columns {', '.join(required)}. "
            f"Its first row holds: {', '.join(first)[:200]}"
        )
    # The widest, since a title such as "Images" can pass for a header of one column.
    _, line_number, delimiter, cells = max(found, key=lambda candidate: candidate[:2])
    return delimiter, -line_number, cells


def _place(header: list[str], name: str, path: Path | None = None) -> int:
    """Where a column is, or -1. Its own name beats a synonym. With `path`, a tie is refused."""
    plain = [re.sub(r"\(.*\)|\[.*\]|[\W_]", "", cell[:100]).casefold() for cell in header]
    for spellings in ([name], SYNONYMS.get(name, "").split()):
        if places := [place for place, cell in enumerate(plain) if cell in spellings]:
            rivals = " and ".join(repr(header[place]) for place in places)
            require(
                len(places) == 1 or path is None,
                f"{path}: the columns {rivals} could each be the {name}. Name just one of them {name}.",
            )
            return places[0]
    return -1


def parse_number(text: str) -> float:
    """A finite number with a decimal point or comma. Raises ValueError."""
    number = float(text.replace(",", "."))
    if not math.isfinite(number):
        raise ValueError(f"{text!r} is not a finite number")
    return number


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

"""Text files whose lines begin with a sample's path."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from project.data.sources.finder import FileFinder
from project.data.table import DELIMITERS, HEADER_WITHIN, is_heading, open_table, read_rows

SEPARATOR = f"[ {DELIMITERS}]"


class Entry(NamedTuple):
    number: int
    path: str  # as it is written; it may hold spaces
    fields: list[str]
    separator: str


def is_list(path: Path, files: FileFinder) -> bool:
    if path.suffix.lower() == ".jsonl" or open_table(path, ["path"]).has("path"):
        return False
    first = next(_lines(path), (0, ""))[1]
    # Most headers have no digit and no slash, which saves a search of the folders.
    return bool(
        _to_suffix(files).match(first) or (re.search(r"[0-9/\\]", first) and any(files.learn(_cuts(first))))
    )


def read_list(path: Path, files: FileFinder) -> Iterator[Entry]:
    to_suffix = _to_suffix(files)
    files.learn([cut for _, line in islice(_lines(path), HEADER_WITHIN) for cut in _cuts(line)])
    for number, line in _lines(path):
        if match := to_suffix.match(line):
            written = match[0]
        else:  # an id, or a folder of frames
            cuts = _cuts(line)
            written = next(filter(files.find, cuts), cuts[-1])
        separator, rest = line[len(written) :][:1], line[len(written) + 1 :]
        fields = rest.split() if separator in " " else next(csv.reader([rest], delimiter=separator))
        yield Entry(number, written, [field.strip() for field in fields], separator)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    lines = (
        (number, "\t".join(cells).strip(f" \r\n{DELIMITERS}")) for number, cells in read_rows(path, "\t")
    )
    for place, (number, line) in enumerate(filter(lambda pair: pair[1], lines)):
        if place or not is_heading(line.split()[0], "path"):  # as in "path label"
            yield number, line


def _to_suffix(files: FileFinder) -> re.Pattern[str]:
    suffixes = "|".join(map(re.escape, files.kind.suffixes))
    return re.compile(f".+?({suffixes})(?={SEPARATOR}|$)", re.IGNORECASE)


def _cuts(line: str) -> list[str]:
    """Where a path could end, the longest first."""
    ends = [
        match.start() for match in re.finditer(f"{SEPARATOR}+|$", line) if match.start() > line.rfind("/")
    ]
    return [line[:end] for end in reversed(ends)]

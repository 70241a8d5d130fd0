"""Text files whose lines begin with a sample's path."""

import csv
import re
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from project.core.errors import require
from project.data.folders import FileKind
from project.data.marks import is_mark
from project.data.sources.finder import FileFinder
from project.data.table import DELIMITERS, HEADER_WITHIN, JSON_SUFFIXES, is_heading, open_table, read_rows

SEPARATOR = f"[ {DELIMITERS}]"
_NUMBER = re.compile(r"[-+0-9.,]+")
Lines = list[tuple[int, str]]


class Entry(NamedTuple):
    number: int
    path: str  # as it is written; it may hold spaces
    fields: list[str]
    separator: str


def is_list(path: Path, files: FileFinder) -> bool:
    if path.suffix.lower() in JSON_SUFFIXES or open_table(path, ["path"]).has("path"):
        return False
    lines = _first_lines(path)
    return bool(lines) and (_names_file(lines[0][1], files) or _header(lines, files) is not None)


def read_list(path: Path, files: FileFinder) -> tuple[list[str], list[Entry]]:
    """The names of the fields, if a line above them has one for each, and the entries."""
    lines = _first_lines(path)
    header = None if _names_file(lines[0][1], files) else _header(lines, files)
    lines = lines if header is None else lines[1:]
    _learn(lines, files)
    return header or [], [_entry(*line, files) for line in _lines(path) if line[0] >= lines[0][0]]


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    for number, cells in read_rows(path, "\t"):
        if line := "\t".join(cells).strip(f" \r\n{DELIMITERS}"):
            yield number, line


def _first_lines(path: Path) -> Lines:
    """Without a lone count above them. Among other lone numbers, it is an id."""
    lines = list(islice(_lines(path), HEADER_WITHIN))
    others = [line for _, line in lines[1:]]
    has_count = others and lines[0][1].isdecimal() and all(re.search(SEPARATOR, line) for line in others)
    return lines[1:] if has_count else lines


def _header(lines: Lines, files: FileFinder) -> list[str] | None:
    """The fields' names in a header that a table's reader cannot take: with spaces, or none for the paths."""
    (_, first), *rest = lines
    delimiters = [len(re.findall(f"[{DELIMITERS}]", line)) for _, line in lines[:2]]
    if not rest or delimiters[0] >= max(delimiters[1], 1) or not _names_file(rest[0][1], files):
        return None
    _learn(rest, files)
    entries = [_entry(*line, files) for line in rest]
    width, fields = len(entries[0].fields), [field for entry in entries for field in entry.fields]
    if delimiters[0]:
        names = _fields(first, entries[0].separator)
        return names if len(names) == width > 1 and all(map(is_mark, fields)) else None
    words = first.split()
    names = words[len(words) - width :] if len(words) - width in (0, 1) else []
    if is_heading(words[0], "path") or is_heading(words[-1], "label"):
        return names
    if not fields or not all(map(_NUMBER.fullmatch, fields)) or any(map(_NUMBER.fullmatch, words)):
        return None
    require(
        names or entries[0].separator != " ",
        f"{files.table}, row {lines[0][0]}: {len(words)} names stand above {width} numbers. Give each "
        "column a name without spaces, or remove this row.",
    )
    return names or None


def _names_file(line: str, files: FileFinder) -> bool:
    if _to_suffix(files.kind).match(line):
        return True
    # Most headers have no digit and no slash, which saves a search of the folders.
    cuts = _cuts(line)
    if re.search(r"[0-9/\\]", line) and any(files.learn(cuts, loosely=False)):
        return True
    return bool(re.search(r"[0-9/\\]", cuts[-1]) and any(files.learn(cuts[-1:])))


def _learn(lines: Lines, files: FileFinder) -> None:
    if not any(files.learn([cut for _, line in lines for cut in _cuts(line)], loosely=False)):
        files.learn([_entry(*line, files).path for line in lines])


def _entry(number: int, line: str, files: FileFinder) -> Entry:
    if match := _to_suffix(files.kind).match(line):
        written = match[0]
    else:  # an id, or a folder of frames
        cuts = _cuts(line)
        written = next(filter(files.find, cuts), cuts[-1])
    separator, rest = line[len(written) :][:1], line[len(written) + 1 :]
    return Entry(number, written, _fields(rest, separator), separator)


def _fields(text: str, separator: str) -> list[str]:
    fields = text.split() if separator in " " else next(csv.reader([text], delimiter=separator))
    return [field.strip() for field in fields]


@cache
def _to_suffix(kind: FileKind) -> re.Pattern[str]:
    suffixes = "|".join(map(re.escape, kind.suffixes))
    return re.compile(f".+?({suffixes})(?={SEPARATOR}|$)", re.IGNORECASE)


def _cuts(line: str) -> list[str]:
    """Where a path could end, the longest first."""
    ends = [
        match.start() for match in re.finditer(f"{SEPARATOR}+|$", line) if match.start() > line.rfind("/")
    ]
    return [line[:end] for end in reversed(ends)]

"""Which columns of a table hold its files and its labels."""

import logging
import os
from collections.abc import Sequence
from itertools import chain
from pathlib import PureWindowsPath

from project.core.errors import UserError, require, some
from project.data import formats
from project.data.marks import TagValues, is_mark, spelling
from project.data.sources.finder import FileFinder
from project.data.table import Table

log = logging.getLogger(__name__)


def path_column(table: Table, files: FileFinder, heading: str | None, taken: Sequence[int] = ()) -> int:
    """The column that is named, or that has a known heading, or else the one whose cells name files."""
    if heading:
        return table.named(heading, "data.path_column")
    if table.has("path"):
        return table.place("path")
    places = _naming_files(table, files, free_columns(table, taken))
    require(
        len(places) < 2,
        f"{table.path}: the columns {some([table.header[place] for place in places])} could each name the "
        "files. Choose with --data.path_column.",
    )
    if not places:
        raise UserError(_why_no_files(table, files))
    files.learn(table.examples(places[0]))
    require(not files.find(table.header[places[0]]), needs_header(table, ["path", "label"]))
    return places[0]


def _naming_files(table: Table, files: FileFinder, places: Sequence[int]) -> list[int]:
    def count(place: int, loosely: bool) -> int:
        """Of different files, since labels such as 0 and 1 can be found as 0.jpg and 1.jpg."""
        return len({names[0] for names in files.learn(table.examples(place), loosely) if names})

    counts = {place: count(place, loosely=False) for place in places}
    least = 2 * max(counts.values(), default=0)  # what a column must beat that matches only loosely
    for place in places:
        if len(set(table.examples(place))) > least and (found := count(place, loosely=True)) > least:
            counts[place] = found
    return [place for place, found in counts.items() if 2 * found > max(counts.values())]


def _why_no_files(table: Table, files: FileFinder) -> str:
    cells = list(chain.from_iterable(map(table.examples, range(len(table.header)))))
    if any(map(formats.is_nested, cells)):
        return formats.NESTED.refusal(table.path)
    if unread := files.search.why_unread(cells):
        return f"None of the columns of {table.path} names {files.kind.noun}.{unread}"
    return (
        f"{needs_header(table, ['path', 'label'])} None of its columns names {files.kind.noun} in or below "
        f"{files.start}. If they lie elsewhere, set --data.file_root."
    )


def label_columns(table: Table, taken: Sequence[int], tag_values: TagValues) -> list[int]:
    """The column with a known heading, or the only one that is left, or all if they hold marks."""
    if (place := table.place("label")) >= 0:
        return [place]
    places = free_columns(table, taken)
    require(places, needs_header(table, ["path", "label"]))
    cells = (cell for _, row in table.select(places) for cell in set(row))
    require(
        len(places) == 1 or all(is_mark(cell) or spelling(cell) in ("", *tag_values) for cell in cells),
        f"{table.path}: the labels could be under {some([table.header[place] for place in places], 20)}. "
        "Choose with --data.label_columns.",
    )
    return places


def free_columns(table: Table, taken: Sequence[int]) -> list[int]:
    """Without the row numbers that pandas writes."""
    nameless = ("", "Unnamed: 0")
    return [place for place, name in enumerate(table.header) if place not in taken and name not in nameless]


def needs_header(table: Table, columns: Sequence[str]) -> str:
    return (
        f"{table.path} needs a header row with the columns {', '.join(columns)}. "
        f"Its first row holds: {', '.join(table.header)[:200]}."
    )


def describe(table: Table, files: FileFinder, place: int) -> str:
    """Have `files` learn a column, and say how it reads it."""
    examples = table.examples(place)
    found = (
        (cell, names[0])
        for cell, names in zip(examples, files.learn(examples), strict=True)
        if len(names) == 1
    )
    cell, name = next(found, ("", ""))
    name = name and files.one_name(name)
    folder, its_folder = (PureWindowsPath(path).parent.name.casefold() for path in (cell, name))
    if files.way and files.way.dropped and its_folder not in ("", folder):
        log.warning(
            f"{table.path}: the folders that it names are not there, so its files are taken by their names "
            f"alone: {cell} is {name}. If those are other files, set --data.file_root."
        )
    return f"{files.kind.noun} under {table.header[place]}" + (f" ({cell} is {name})" if cell != name else "")


def not_one_file(written: str, names: list[str], files: FileFinder) -> str:
    if names:
        return (
            f"{written!r} could be {' or '.join(sorted(names)[:3])}. "
            "Name the folder with --data.file_root, or write whole paths."
        )
    top = os.path.normpath(files.search.top)
    where = f"It was looked for below {top}" if files.way else f"Paths start at {files.start}"
    unread = files.search.why_unread([written])
    return f"there is no file {written!r}. {where}; --data.file_root changes that.{unread}"

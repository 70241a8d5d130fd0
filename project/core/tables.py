"""Writing a small table as a CSV file."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from project.core.files import write_atomically
from project.core.text import escape_cell


def write_lines(path: Path, lines: Iterable[Iterable[object]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows(
        ["" if cell is None else escape_cell(str(cell)) for cell in line] for line in lines
    )
    write_atomically(path, text.getvalue())


def write_rows(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """The columns are all keys, in the order in which they first occur."""
    columns = list({name: None for row in rows for name in row})
    write_lines(path, [columns, *(map(row.get, columns) for row in rows)])


def in_float32(row: Mapping[str, object]) -> dict[str, object]:
    """With only the digits that a model's outputs have."""
    return {name: f"{cell:.7g}" if isinstance(cell, float) else cell for name, cell in row.items()}

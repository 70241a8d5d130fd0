"""Users' text stays text, wherever it is shown."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_NO_BREAK_SPACES = "\u00a0\u2007\u202f"
_SPACES_OF_NO_WIDTH = "\u200b\u2060\ufeff"
_PLAIN_SPACES = str.maketrans(_NO_BREAK_SPACES, " " * len(_NO_BREAK_SPACES), _SPACES_OF_NO_WIDTH)


def plain_label(text: str) -> str:
    """One spelling for names that look the same: with composed accents and ordinary spaces."""
    return text if text.isascii() else unicodedata.normalize("NFC", text.translate(_PLAIN_SPACES))


def escape_cell(text: str) -> str:
    """Put a quote before what a spreadsheet would run as a formula. Plain numbers are left alone."""
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unescape_cell(text: str) -> str:
    """Undo `escape_cell`."""
    return text[1:] if text[:1] == "'" and escape_cell(text[1:]) == text else text


def printable(text: str) -> str:
    """Spell out control characters, which could steer a terminal, and bytes that are not valid text."""
    return "".join(
        ascii(char)[1:-1] if char != "\n" and unicodedata.category(char) in ("Cc", "Cs") else char
        for char in text
    )


def natural_order(text: str) -> tuple[list[int | str], str]:
    """A sort key that puts `img2` before `img10`."""
    parts = re.split(r"([0-9]{1,100})", text)
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], text


def describe_values(names: Sequence[str], values: NDArray[np.generic], digits: int = 10) -> str:
    """A sample's numbers; or, from booleans, its tags as a table would hold them."""
    if values.dtype != bool:
        return " ".join(f"{value:.{digits}g}" for value in values.tolist())
    return tag_separator(names).join(compress(names, values.tolist()))


def tag_separator(names: Sequence[str]) -> str:
    return "|" if " " in "".join(names) else " "


def format_table(rows: list[list[str]]) -> str:
    """Align columns: the first to the left, the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    )


def format_duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"

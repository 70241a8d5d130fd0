"""Legends: the tables that say which class a mask's value or colour stands for."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path

from project.core.errors import UserError, complain, require
from project.core.text import plain_label
from project.data.table import Table, open_table, read_rows
from project.tasks.segmentation.mask_classes import parse_value, written

Legend = dict[int, str]  # a name for each value and colour, in the table's order
Entry = tuple[int, str, list[str]]  # a line number, a name, and its value and colour as written

# Headings, in lower case and without spaces or signs. An earlier pattern beats a later one.
_OF = "(?:class|label|category|object|pixel|mask|gr[ae]y|train)?"
NAME_HEADINGS = (f"{_OF}names?", "class(?:es)?|labels?|category", "title|description")
VALUE_HEADINGS = (f"{_OF}val(?:ue)?(?<!^val)", f"{_OF}(?:id|idx|index|code|number)", "class|label")
COLOUR_HEADINGS = ("(?:colou?r|rgb|hex)+(?:code|values?)?",)
CHANNEL_HEADINGS = ("r|red", "g|green", "b|blue")

# Rows without headings, as in `road:128,64,128::`, `128 64 128 road` or `3 road`.
_GAP = r"[\s,;:|=]+"
_HEX = "[0-9a-fA-F]{6}"
_NAME = r"(?P<name>[^,;:|=\t]+?)"
_VALUE = r"(?P<value>-?\d+)"
_COLOUR = rf"(?P<colour>#{_HEX}|[(\[]?\d+{_GAP}\d+{_GAP}\d+[)\]]?)"
ROW_FORMS = (
    f"{_NAME}{_GAP}{_COLOUR}(?::.*)?",
    f"{_VALUE}{_GAP}{_NAME}{_GAP}{_COLOUR}",
    f"(?:{_VALUE}{_GAP})?{_COLOUR}{_GAP}(?P<name>.+)",
    rf"{_VALUE}{_GAP}(?P<name>.*[^\W\d].*)",
    f"{_NAME}{_GAP}{_VALUE}",
)
COMMENT = re.compile(rf"#(?!{_HEX}\b)|sep=")
MAX_ROW = 1000  # characters


def read_legend(path: Path) -> Legend:
    """Empty if the file is something else."""
    try:
        table = open_table(path, ("name",))
    except UserError:
        return {}
    entries = _by_headings(table)
    entries = _by_form(path) if entries is None else entries
    parsed = [(line, plain_label(name).strip(), _values(texts)) for line, name, texts in entries]
    sound = {name for _, name, values in parsed if name and values}
    if len(sound) < 2 or 2 * len(sound) <= len(parsed):  # such as a table with a label for each image
        return {}
    legend: Legend = {}
    for line, name, values in parsed:
        if not (name and values):
            complain(f"{path}, row {line}: a class needs a name, and a value or colour such as 3 or #ff8000.")
        for value in values:
            if legend.setdefault(value, name) != name:
                complain(f"{path}, row {line}: {written(value)} is both {legend[value]} and {name}.")
    return legend


def merged(legends: dict[Path, Legend]) -> Legend:
    """As when each split's folder has a legend of the classes in it."""
    for (path, legend), (other_path, other) in combinations(legends.items(), 2):
        for value in legend.keys() & other.keys():
            require(
                legend[value] == other[value],
                f"{path} calls {written(value)} {legend[value]}, but {other_path} calls it {other[value]}. "
                "Make them agree, or name the classes in data.mask_values.",
            )
    return {value: name for legend in legends.values() for value, name in legend.items()}


def _by_headings(table: Table) -> list[Entry] | None:
    """None if the table has no headings of a legend."""
    headings = [re.sub(r"\(.*\)|[\W_]", "", heading).casefold() for heading in table.header]
    if not (names := _places(headings, NAME_HEADINGS)):
        return None
    headings[names[0]] = ""
    values, colours = _places(headings, VALUE_HEADINGS), _places(headings, COLOUR_HEADINGS)
    channels = [place for pattern in CHANNEL_HEADINGS for place in _places(headings, [pattern])]
    # Of two rival columns, such as id and trainId, neither is taken.
    keys = [places for places in (values, colours) if len(places) == 1]
    keys += [channels] if len(channels) == 3 else []
    if not (values or keys) or (colours and COMMENT.match(table.header[0]) and not values):
        return None  # under a mere comment, a colour may spread over three cells
    return [
        (
            line,
            " ".join(cells[names[0]].split()),
            [" ".join(cells[place] for place in places) for places in keys],
        )
        for line, cells in table.rows()
    ]


def _places(headings: list[str], patterns: Sequence[str]) -> list[int]:
    for pattern in patterns:
        if places := [place for place, heading in enumerate(headings) if re.fullmatch(pattern, heading)]:
            return places
    return []


def _by_form(path: Path) -> list[Entry]:
    """Only if one form fits every row."""
    rows = {line: ",".join(cells).strip(",; \t") for line, cells in read_rows(path)}
    rows = {line: text for line, text in rows.items() if not COMMENT.match(text)}
    for form in ROW_FORMS if all(len(text) <= MAX_ROW for text in rows.values()) else ():
        found = {
            line: match.groupdict() for line, text in rows.items() if (match := re.fullmatch(form, text))
        }
        if len(found) == len(rows):
            return [
                (line, parts.pop("name"), [*filter(None, parts.values())]) for line, parts in found.items()
            ]
    return []


def _values(texts: Iterable[str]) -> list[int]:
    """Empty if one is neither a number nor a colour."""
    plain = (re.sub(rf"(?:\.0+\b|{_GAP})+", " ", text).strip() for text in texts)  # 3 may be written as 3.0
    with suppress(UserError):
        return [parse_value(f"#{text}" if re.fullmatch(_HEX, text) else text) for text in plain if text]
    return []

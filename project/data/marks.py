"""The one rule for cells that say whether a sample has a tag."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import islice

from project.core.errors import UserError, some
from project.core.text import plain_label
from project.data.table import parse_number

MARKS = {"0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}
MINUS = "-1"  # no, in a column that has no other way of saying so
MOST_NAMED = 4  # columns with more kinds of other cells hold no marks
BLOCK_ROWS = 256  # counting a column of a block at once is faster than counting rows
TagValues = Mapping[str, bool]  # what other cells mean, by their `spelling`


@lru_cache(1024)
def spelling(cell: str) -> str:
    """One text for `-1`, `-1.0` and ` -1,0`, and one for `Yes` and `yes`."""
    try:
        return f"{parse_number(cell) + 0:.15g}"
    except ValueError:
        return plain_label(cell).strip().casefold()


def is_mark(cell: str) -> bool:
    return spelling(cell) in MARKS or spelling(cell) == MINUS


def is_one_tag(cells: Iterable[str], tag_values: TagValues) -> bool:
    """Whether a lone column marks one tag, rather than naming tags. Among empty cells, `1` is a name."""
    if tag_values:  # a cell that they lack is then an error, not a name
        return any(cell.strip() and (is_mark(cell) or spelling(cell) in tag_values) for cell in cells)
    seen = set()
    for cell in cells:
        if cell.strip() and not is_mark(cell):
            return False
        seen.add(spelling(cell))
    return bool(seen - {""}) and seen != {"", "1"}


def read_marks(
    where: object, headings: Sequence[str], rows: Iterable[tuple[str, Sequence[str]]], tag_values: TagValues
) -> dict[str, bool]:
    """What each cell of these columns means. Each row comes with its place, for messages."""
    counts: Counter[tuple[str, str]] = Counter()
    first: dict[tuple[str, str], str] = {}
    remaining = iter(rows)
    while block := list(islice(remaining, BLOCK_ROWS)):
        places, cells = zip(*block, strict=True)
        for heading, column in zip(headings, zip(*cells, strict=True), strict=True):
            for cell, count in Counter(column).items():
                counts[heading, cell] += count
                if (heading, cell) not in first:
                    first[heading, cell] = places[column.index(cell)]
    known = {**MARKS, **tag_values}
    with_no = {
        heading for heading, cell in counts if spelling(cell) != MINUS and not known.get(spelling(cell))
    }
    meanings, others, example = {}, Counter[str](), ""
    for (heading, cell), count in counts.items():
        if (said := spelling(cell)) in known or (said == MINUS and heading not in with_no):
            meanings[cell] = known.get(said, False)
        else:
            others[said] += count
            example = example or f"{first[heading, cell]}: the {heading} is {repr(cell) if said else 'empty'}"
    if others:
        raise UserError(f"{where}, {example}, not 0 or 1. {_remedy(others, tag_values)}")
    return meanings


def _remedy(others: Counter[str], tag_values: TagValues) -> str:
    if len(others) > MOST_NAMED:
        return "For measurements set --data.label_kind numbers, or else name other --data.label_columns."
    counts = sorted(others.items())
    found = some([f"{count:,} of {cell!r}" if cell else f"{count:,} empty" for cell, count in counts])
    meanings = {**tag_values, **dict.fromkeys(sorted(others), False)}
    example = ", ".join(f"{cell!r}: {str(is_tag).lower()}" for cell, is_tag in meanings.items())
    return (
        f"The cells that are neither: {found}. Say whether each means true or false, as in "
        f'--data.tag_values "{{{example}}}". For measurements set --data.label_kind numbers.'
    )

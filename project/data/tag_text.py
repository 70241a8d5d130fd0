"""Several tags in one cell, as people and programs write them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from project.data.marks import MARKS, is_mark, spelling

SEPARATORS = {"|": "bars", ";": "semicolons", ",": "commas", " ": "spaces"}  # the first that occurs is it
# A list, a tuple or a set, as Python, NumPy, R and databases print one.
_BRACKETS = re.compile(r"(?:\[(.*)\]|c?\((.*)\)|\{(.*)\}|set\(\))")
_SCALAR = re.compile(r"np\.\w+\(('[^']*'|[^()]*)\)")  # np.str_('a')
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([-+.\w]+)""")
_LITERALS = re.compile(r"""\s*(?:(?:'[^']*'|"[^"]*"|-?[0-9.]++|True|False)[\s,]*+)*+""")


class Tags(NamedTuple):
    each: list[list[str]]  # those of each text, with any repeats
    separated_by: str  # in words
    are_places: bool = False  # the texts are rows of marks, so a tag is named by its place, from 0


def split_tags(texts: Sequence[str], separators: str = "".join(SEPARATORS)) -> Tags:
    """A text has a line for each of a sample's rows."""
    items, separator = _split(texts, separators)
    if not _are_vectors(items) or any("\n" in text for text in texts):
        return Tags(items, SEPARATORS.get(separator, ""))
    places = [[str(place) for place, mark in enumerate(own) if MARKS.get(spelling(mark))] for own in items]
    return Tags(places, "", are_places=True)


def _are_vectors(items: Sequence[Sequence[str]]) -> bool:
    """Whether each text has a mark for every tag, as `[0, 1, 1]` has."""
    widths = set(map(len, items)) - {0}
    if len(widths) != 1 or widths == {1} or not all(is_mark(mark) for own in items for mark in own):
        return False
    return not {spelling(mark) for own in items for mark in own} >= {"0", "-1"}


def _split(texts: Sequence[str], separators: str) -> tuple[list[list[str]], str]:
    """What each text lists, and what separates it."""
    lines = [line for text in texts for line in text.splitlines() if line]
    inside = {line: inner for line in lines if line[-1] in "])}" and (inner := _inside(line)) is not None}
    literal = {line: _literals(inner) for line, inner in inside.items() if _LITERALS.fullmatch(inner)}
    # Brackets around bare words are a list only if all cells have them: `(none)` may be a tag.
    bare = inside if all(line in inside for line in lines) else {}
    plain = "\n".join(bare.get(line, line) for line in lines if line not in literal)
    separator = next((mark for mark in separators if mark in plain), "")

    def items(text: str) -> list[str]:
        if "\n" in text:
            return [item for line in text.splitlines() for item in items(line)]
        return literal[text] if text in literal else bare.get(text, text).split(separator or "\n")

    found = [list(filter(None, map(str.strip, items(text)))) for text in texts]
    return found, separator


def _inside(line: str) -> str | None:
    if not (match := _BRACKETS.fullmatch(line)):
        return None
    inner = _SCALAR.sub(r"\1", "".join(match.groups("")))
    is_two = re.match(r"[^[({]*[])}]", inner) and not _LITERALS.fullmatch(inner)  # as in `[a] [b]`
    return None if is_two else inner


def _literals(inner: str) -> list[str]:
    return [single or double or _whole(number) for single, double, number in _ITEM.findall(inner)]


def _whole(number: str) -> str:
    """NumPy writes the tag 3 as `3.`, and pandas as `3.0`."""
    return re.sub(r"\.0*$", "", number)

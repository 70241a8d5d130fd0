"""Looking for a table's files in the folders below, where its paths do not lead to them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

from project.core.text import plain_label
from project.data import formats
from project.data.folders import FileKind, is_litter, split_in, suffix_of

DEPTH = 5  # folders
ID_WITHIN = 4  # words at the start of a file's name
_BETWEEN_WORDS = re.compile(r"[\W_]")


class Way(NamedTuple):
    """How cells match files. One way holds for a column, or a missing file would get a namesake."""

    dropped: int = 0  # folders at the start of each cell that are not here
    any_case: bool = False
    word: int | None = None  # each cell is an id, which begins at this word of its file's name


class FileSearch:
    """One listing of the folders costs less than asking for each row's file in each of them."""

    def __init__(self, top: str, kind: FileKind) -> None:
        self.top, self.kind = top, kind
        self._others: dict[str, str] = {}  # the files in formats that are not read, by their stems
        self._tables: dict[tuple[int, bool, int | None], dict[str, list[str]]] = {}

    def choose_way(self, examples: Sequence[str]) -> Way | None:
        """The strictest that finds anything. A short id may match by chance, so most ids must have a file."""
        cells = [cell for cell in examples if cell.strip()]
        depth = max((len(_parts(cell)) for cell in cells), default=0)
        for way in (Way(*choice) for choice in product(range(depth), (False, True))):
            if any(self.find(cell, way) for cell in cells):
                return way
        for word, any_case in product(range(ID_WITHIN if depth == 1 else 0), (False, True)):
            way = Way(0, any_case, word)
            if 2 * sum(len(self.find(cell, way)) == 1 for cell in cells) > len(cells):
                return way
        return None

    def find(self, written: str, way: Way) -> list[str]:
        """The paths, from the top, that end as a cell does, with any extension; or that hold its id."""
        if "://" in written:
            return []
        parts = _parts(written)
        end = parts[way.dropped :] or parts
        key = "/".join(end)
        table = self._table(len(end), way.any_case, way.word)
        names = table.get(key.casefold() if way.any_case else key, [])
        if names and (split := _split_before(parts, len(end))):  # train/1.jpg is not test/1.jpg
            return [name for name in names if _split_before(name.split("/"), len(end)) in (None, split)]
        return names

    def why_unread(self, cells: Iterable[str]) -> str:
        """A further sentence, if the search has met a cell's file in a format that is not read."""
        file = next(filter(None, (self._others.get(_bare(_parts(cell)[-1])) for cell in cells)), "")
        return f" {known.refusal(file)}" if (known := formats.by_name([file])) else ""

    def _table(self, depth: int, any_case: bool, word: int | None) -> dict[str, list[str]]:
        if (table := self._tables.get((depth, any_case, word))) is None:
            table = self._tables[depth, any_case, word] = defaultdict(list)
            for name in self._samples:
                end = "/".join(plain_label(name).split("/")[-depth:])
                end = end.casefold() if any_case else end
                for key in self._spellings(end) if word is None else _ids(end, word):
                    table[key].append(name)
        return table

    def _spellings(self, end: str) -> set[str]:
        stem = self.kind.stem(end)
        return {end, stem} if self.kind.stem(stem) == stem else {end}  # 1.jpg.png may be the mask of 1.jpg

    @cached_property
    def _samples(self) -> list[str]:
        found = []
        for folder, folders, files in os.walk(self.top, followlinks=True):
            place = os.path.join(folder, "").removeprefix(self.top).replace(os.sep, "/")
            folders[:] = sorted(name for name in folders if not is_litter(name) and place.count("/") < DEPTH)
            if place and self.kind.are_parts(files):
                found.append(place.removesuffix("/"))
            for name in files:
                if self.kind.stem(name) != name:
                    found.append(place + name)
                elif suffix_of(name.removesuffix(".gz")) in formats.SUFFIXES:
                    self._others[_bare(name)] = os.path.normpath(os.path.join(folder, name))
        return found


def _parts(written: str) -> list[str]:
    return plain_label(written).strip().replace("\\", "/").removeprefix("./").strip("/").split("/")


def _bare(name: str) -> str:
    stem, suffix = os.path.splitext(name.lower().removesuffix(".gz"))
    return stem if suffix[1:2].isalpha() else stem + suffix  # an id such as 1.2.840 has no extension


def _split_before(parts: list[str], count: int) -> str | None:
    """That of the folder before the last `count` parts."""
    return split_of_folder(parts[-count - 1]) if len(parts) > count else None


@cache
def split_of_folder(folder: str) -> str | None:
    """The first split that is named on its path."""
    return next(filter(None, (split_in(part)[0] for part in folder.split("/"))), None)


def _ids(name: str, word: int) -> Iterator[str]:
    """Each run of whole words that begins at this one."""
    gaps = [gap.start() for gap in _BETWEEN_WORDS.finditer(name)]
    if word <= len(gaps):
        start = gaps[word - 1] + 1 if word else 0
        yield from (name[start:end] for end in (*gaps, len(name)) if end > start)

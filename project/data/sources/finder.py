"""From what a table calls a sample to its file."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path

from project.core.errors import require
from project.core.text import plain_label
from project.data.folders import FileKind, is_litter, split_in, suffix_of

DEPTH = 5  # folders
# Tables in a folder of such a name describe its neighbours.
TABLES_FOLDER = re.compile(r"(annotation|meta|metadata|list|label|split)s?$", re.IGNORECASE)


class FileFinder:
    """Paths start at `file_root`, or else at the table's folder.

    If a table's first paths lead nowhere from there, each is looked for in the folders below, with any
    extension. What is found is given from the table's folder, as an `Index` needs it.
    """

    def __init__(self, table: Path, kind: FileKind, file_root: Path | None = None) -> None:
        require(not file_root or file_root.is_dir(), f"data.file_root: there is no folder {file_root}.")
        self.table, self.kind, self.start = table, kind, str(file_root or table.parent)
        home = os.path.abspath(table.parent)
        self._prefix = os.path.join(os.path.abspath(self.start), "").removeprefix(os.path.join(home, ""))
        self._up = "../" if not file_root and TABLES_FOLDER.search(home) else ""
        self.searches = False
        self._split: str | None = None

    def learn(self, examples: Sequence[str]) -> list[list[str]]:
        """Settle how this column names its files. Return what each example could be."""
        relative = [name for name in examples if not os.path.isabs(name)]
        self.searches = bool(relative) and not any(map(self._is_sample, examples))
        self._split = None
        # Where train/ and test/ both have a 1.jpg, test.csv means the second.
        split = split_in(re.sub("[Ss]ubmission", " test", self.table.stem))[0]
        shared = [name for names in map(self._search, examples) if len(names) > 1 for name in names]
        if any(_split_of(name) == split for name in shared):
            self._split = split
        return [self.find(name) for name in examples]

    def find(self, written: str, split: str | None = None) -> list[str]:
        """The files that a cell could mean. `split` is that of its row."""
        names = self._search(written)
        if split and len(names) > 1:
            names = [name for name in names if _split_of(name) == split] or names
        if self._split and not (split and len(names) == 1):
            names = [name for name in names if _split_of(name) == self._split]
        if len(names) > 1:
            names = [name for name in names if name.count("/") == written.count("/")] or names
        if names:
            return [self._prefix + self._up + name for name in names]
        name = find_file(self.start, written)
        return [os.path.join(self._prefix, name) if self._prefix else name] if name else []

    def _is_sample(self, written: str) -> bool:
        if not (name := find_file(self.start, written)):
            return False
        path = os.path.join(self.start, name)
        return os.path.isfile(path) or self._are_parts(next(os.walk(path), ("", [], []))[2])

    def _are_parts(self, files: list[str]) -> bool:
        suffixes = set(map(suffix_of, files)) if self.kind.part_suffixes else set()
        return bool(suffixes & self.kind.part_suffixes) and not suffixes & self.kind.suffixes

    def _stem(self, name: str) -> str:
        stem, dot, suffix = name.rpartition(".")
        return stem if dot + suffix.lower() in self.kind.suffixes else name

    def _search(self, written: str) -> list[str]:
        if not self.searches:
            return []
        tail = "/" + plain_label(written).strip().replace("\\", "/").removeprefix("./").strip("/")
        return [
            name
            for name in self._by_stem.get(self._stem(tail.rpartition("/")[2]), ())
            if (whole := f"/{plain_label(name)}").endswith(tail) or self._stem(whole).endswith(tail)
        ]

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        """One listing of the folders costs less than asking for each row's file in each of them."""
        found = defaultdict(list)
        top = os.path.join(self.start, self._up)
        for folder, folders, files in os.walk(top, followlinks=True):
            place = os.path.join(folder, "").removeprefix(top).replace(os.sep, "/")
            folders[:] = sorted(name for name in folders if not is_litter(name) and place.count("/") < DEPTH)
            if place and self._are_parts(files):
                found[plain_label(os.path.basename(folder))].append(place.removesuffix("/"))
            for name in files:
                if (stem := self._stem(name)) != name:
                    found[plain_label(stem)].append(place + name)
        return found


def _split_of(name: str) -> str | None:
    return _split_of_folder(name.rpartition("/")[0])


@cache
def _split_of_folder(folder: str) -> str | None:
    return next(filter(None, (split_in(part)[0] for part in folder.split("/"))), None)


def find_file(folder: str, written: str) -> str | None:
    """The path of an existing file or folder, however its slashes and accents were typed."""
    if not (tidy := written.strip()):
        return None
    for name in _spellings(written, tidy):
        if os.path.exists(os.path.join(folder, name)):
            return os.path.normpath(name) if ".." not in name else name
    return None


def _spellings(written: str, tidy: str) -> Iterator[str]:
    yield written
    tidy = os.path.expanduser(tidy.replace("\\", "/"))
    yield from (tidy, unicodedata.normalize("NFC", tidy), unicodedata.normalize("NFD", tidy))

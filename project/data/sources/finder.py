"""From what a table calls a sample to its file."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from posixpath import normpath

from project.core.errors import require
from project.data.folders import MASKS_FOLDER, FileKind, split_in
from project.data.sources.search import FileSearch, Way, split_of_folder

# Tables in a folder of such a name describe its neighbours.
TABLES_FOLDER = re.compile(r"(annotation|meta|metadata|list|label|split)s?$", re.IGNORECASE)


class FileFinder:
    """Paths start at `file_root`, or else at the table's folder.

    If a table's first paths lead nowhere from there, each is looked for in the folders below. Failing that,
    they may start in a folder above or in the working folder, or match the files below in a looser `way`.
    What is found is given from the table's folder and with forward slashes, as an `Index` needs it.
    """

    def __init__(self, table: Path, kind: FileKind, file_root: Path | None = None) -> None:
        require(not file_root or file_root.is_dir(), f"data.file_root: there is no folder {file_root}.")
        self.table, self.kind, self._home = table, kind, _folder_name(table.parent)
        self._starts = [file_root] if file_root else [table.parent, *table.absolute().parents[1:], Path.cwd()]
        self._start_at(self._starts[0])
        self._up = "../" if not file_root and TABLES_FOLDER.search(self._home[:-1]) else ""
        self.search = FileSearch(os.path.join(self.start, self._up), kind)
        self.way: Way | None = None
        self._split: str | None = None
        self._outside: dict[str, str] = {}

    def learn(self, examples: Sequence[str], loosely: bool = True) -> list[list[str]]:
        """Settle how this column names its files. Return what each example could be."""
        self.way = self._split = None
        self._start_at(self._starts[0])
        if examples and not any(map(self._is_sample, examples)):
            self.way = Way()
            if loosely and not any(map(self._search, examples)):
                self._look_further(examples)
        # Where train/ and test/ both have a 1.jpg, test.csv means the second.
        split = split_in(re.sub("[Ss]ubmission", " test", self.table.stem))[0]
        shared = (name for names in map(self._search, examples) if len(names) > 1 for name in names)
        if split and any(_split_of(name) == split for name in shared):
            self._split = split
        return [self.find(name) for name in examples]

    def _look_further(self, examples: Sequence[str]) -> None:
        for start in self._starts[1:]:
            self._start_at(start)
            if any(map(self._is_sample, examples)):
                self.way = None
                return
        self._start_at(self._starts[0])
        self.way = self.search.choose_way(examples) or Way()

    def _start_at(self, folder: Path) -> None:
        self.start, self._prefix = str(folder), _folder_name(folder).removeprefix(self._home)

    @property
    def is_loose(self) -> bool:
        """Whether the cells are more than the ends of their files' paths."""
        return self.way not in (None, Way())

    def find(self, written: str, split: str | None = None) -> list[str]:
        """The files that a cell could mean. `split` is that of its row."""
        names = self._search(written)
        if split and len(names) > 1:
            names = [name for name in names if _split_of(name) == split] or names
        if self._split and not (split and len(names) == 1):
            names = [name for name in names if _split_of(name) == self._split]
        if len(names) > 1:
            names = [name for name in names if name.count("/") == written.count("/")] or names
            names = [name for name in names if not any(map(MASKS_FOLDER.fullmatch, name.split("/")))] or names
        if names:
            return [self._prefix + self._up + name for name in names]
        name = find_file(self.start, written)
        return [os.path.join(self._prefix, name) if self._prefix else name] if name else []

    def one_name(self, name: str) -> str:
        """One file keeps one name, however its path is spelled."""
        if not (os.path.isabs(name) or ".." in name):
            return name
        whole = os.path.abspath(os.path.join(self._home, name)).replace(os.sep, "/")
        is_inside = whole.startswith(self._home)
        return whole.removeprefix(self._home) if is_inside else self._outside.setdefault(whole, name)

    def _is_sample(self, written: str) -> bool:
        if not (name := find_file(self.start, written)):
            return False
        path = os.path.join(self.start, name)
        return os.path.isfile(path) or self.kind.are_parts(next(os.walk(path), ("", [], []))[2])

    def _search(self, written: str) -> list[str]:
        return [] if self.way is None else self.search.find(written, self.way)


def _folder_name(folder: Path | str) -> str:
    return os.path.join(os.path.abspath(folder), "").replace(os.sep, "/")


def _split_of(name: str) -> str | None:
    return split_of_folder(name.rpartition("/")[0])


def find_file(folder: str, written: str) -> str | None:
    """The path of an existing file or folder, however its slashes and accents were typed."""
    if not (tidy := written.strip()):
        return None
    for name in _spellings(written, tidy):
        if os.path.exists(os.path.join(folder, name)):
            name = name.replace(os.sep, "/")  # so that a run knows its samples on any system
            return normpath(name) if ".." not in name else name
    return None


def _spellings(written: str, tidy: str) -> Iterator[str]:
    yield written
    tidy = os.path.expanduser(tidy.replace("\\", "/"))
    yield from (tidy, unicodedata.normalize("NFC", tidy), unicodedata.normalize("NFD", tidy))

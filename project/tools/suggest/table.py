"""The table that the user fills in. It is only ever appended to, in the form in which it was last saved."""

import codecs
import csv
import io
import logging
import os
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from project.core.errors import UserError, require, some
from project.core.files import reading, text_encoding, write_atomically, writing
from project.core.text import escape_cell, plain_label
from project.data.folders import SPLIT_NAMES
from project.data.images import IMAGES
from project.data.sources.finder import FileFinder
from project.data.sources.source import TableSettings
from project.data.table import HEADER_WITHIN, Table, open_table

log = logging.getLogger(__name__)
POOL, SHORT_POOL = 500, 100  # images; under the second, familiarity falls back on the training images
MARKS = {  # of the byte order, which is written only once. The longer ones come first
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


class Entry(NamedTuple):
    number: int  # of its row, as a spreadsheet shows it
    path: Path
    label: str
    trains: bool


class Worklist:
    """The file as it is now. It need not exist yet."""

    def __init__(self, path: Path, settings: TableSettings) -> None:
        self.path, self.settings = path, settings
        self.is_new = not (path.exists() and path.stat().st_size)
        headings = [settings.path_column or "path", *(settings.label_columns or ["label"])]
        self.table = new_table(path, headings) if self.is_new else open_table(path)
        self.places = {name: self.table.place(name) for name in ("guess", "confidence", "split")}
        self.places["path"] = self._place("path", settings.path_column)
        labels = [self._place("label", heading) for heading in settings.label_columns or [""]]
        require(
            min(self.places["path"], *labels) >= 0,
            f"{path} is there already, and lacks the column {' or '.join(headings)}. It has "
            f"{some(self.table.header, 8)}. Put the headings back, or name another --output.",
        )
        self.files = FileFinder(path, IMAGES, settings.file_root)
        self.files.learn(self.table.examples(self.places["path"]))
        self.entries, self.lost = list[Entry](), list[int]()
        self._written: list[tuple[str, str | None]] = []  # each entry's cell and split
        places = [self.places["path"], self.places["split"], *labels]
        for number, (written, declared, *cells) in self.table.select(places):
            split, label = SPLIT_NAMES.get(declared.strip().lower()), " ".join(cells)
            if file := self._find(written, split):
                self.entries.append(Entry(number, file, plain_label(label).strip(), split in (None, "train")))
                self._written.append((written, split))
            else:
                self.lost.append(number)

    def append(self, rows: Sequence[tuple[Path, str, float | None]]) -> None:
        """Add a row for each file, with its guess and that guess's confidence."""
        with reading(self.path):
            old = b"" if self.is_new else self.path.read_bytes()
            encoding = "utf-8" if self.is_new else text_encoding(self.path).removesuffix("-sig")
            encoding = next((name for mark, name in MARKS.items() if old.startswith(mark)), encoding)
            text = old.decode(encoding)
        newline = next((end for end in ("\r\n", "\n", "\r") if end in text), "\r\n")
        names = [self._spelling(file) for file, _, _ in rows]
        self._require_same_files(names)
        lines = [self._cells(name, *row[1:]) for name, row in zip(names, rows, strict=True)]
        delimiter = self.table.delimiter
        added = io.StringIO()
        added.write("" if not text or text.endswith(("\n", "\r")) else newline)
        csv.writer(added, delimiter=delimiter, lineterminator=newline).writerows(
            [self.table.header, *lines] if self.is_new else lines
        )
        whole = text + added.getvalue()
        require(
            list(csv.reader(io.StringIO(whole, newline=""), delimiter=delimiter))[-len(lines) :] == lines,
            f"{self.path} has a quote that is left open. Close it, and ask again.",
        )
        if encoding == "utf-8" and old.isascii() and not whole.isascii():  # Excel needs the mark to see it
            write_atomically(self.path, whole.encode("utf-8-sig"))
            return
        try:
            content = added.getvalue().encode(encoding)
        except UnicodeEncodeError:
            write_atomically(self.path, whole.encode("utf-8-sig"))
            log.info(f"{self.path} is now in UTF-8, since its encoding lacks letters of the new rows.")
            return
        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.write(content)

    def _place(self, name: str, heading: str | None) -> int:
        place = self.table.find(heading) if heading else -1
        return place if place >= 0 else self.table.place(name)

    def _find(self, written: str, split: str | None = None, files: FileFinder | None = None) -> Path | None:
        names = (files or self.files).find(written, split)
        return Path(os.path.abspath(self.path.parent / names[0])) if len(names) == 1 else None

    def _require_same_files(self, names: list[str]) -> None:
        """The first rows settle how all are read, so new ones can make the old ones mean other files."""
        after = FileFinder(self.path, IMAGES, self.settings.file_root)
        after.learn([*self.table.examples(self.places["path"]), *names][:HEADER_WITHIN])
        for entry, (written, split) in zip(self.entries, self._written, strict=True):
            if self._find(written, split, after) != entry.path:
                raise UserError(
                    f"{self.path}: beside the new rows, the old ones would lose their files. First give "
                    f"each its present path, such as {entry.path} for {written} in row {entry.number}."
                )

    def _cells(self, name: str, guess: str, confidence: float | None) -> list[str]:
        number = "" if confidence is None else f"{confidence:.2f}"
        number = number.replace(".", ",") if self.table.delimiter == ";" else number
        own = {"path": name, "guess": guess, "confidence": number, "split": "train"}
        cells = {self.places[key]: escape_cell(cell) for key, cell in own.items()}
        return [cells.get(place, "") for place in range(len(self.table.header))]

    def _spelling(self, file: Path) -> str:
        """Short where the table lies above the file, so that both can be moved together; else whole.

        A table that names its files in a looser way goes on so, since `fit` reads all rows in one way.
        """
        tails = ["/".join(file.parts[start:]) for start in range(len(file.parts) - 1, 0, -1)]
        if self.files.way and self._written:  # its cells may begin with folders that are gone
            folders = rf"(\./)?/*([^/]*/){{{self.files.way.dropped}}}"
            gone = re.match(folders, self._written[0][0].strip().replace("\\", "/"))
            tails = [gone[0] + tail for tail in tails] if gone else tails
        short = (tail for tail in tails if tail == tail.strip() and self._find(tail) == file)
        return next(short, file.as_posix())


def new_table(path: Path, headings: Sequence[str]) -> Table:
    """With the columns that `fit` will ask for, given the same settings."""
    require(
        not any(heading.isdecimal() for heading in headings),
        f"The new table {path} needs headings. Give them in data.path_column and data.label_columns, "
        "in place of numbers.",
    )
    delimiter = "\t" if path.suffix.lower() == ".tsv" else ","
    return Table(path, [*dict.fromkeys([*headings, "guess", "confidence"])], [].__iter__, delimiter)


def update_pool(table: Path, entries: Sequence[Entry], files: Sequence[Path]) -> None:
    """List ordinary images beside the table, by which `fit` judges familiarity.

    The table's own are not among them: picks are odd ones, and a row may be blank because it shows no class.
    A later round may be on stranger `files`, so it adds only what the pool is short of.
    """
    pool, home = table.with_suffix(".pool"), Path(os.path.abspath(table.parent))
    with reading(pool):
        lines = pool.read_text("utf-8", "replace").splitlines() if pool.exists() else []
    asked = {os.path.realpath(entry.path) for entry in entries}
    real = {line: os.path.realpath(home / line) for line in lines if os.path.isfile(home / line)}
    lines, kept = [line for line in lines if real.get(line) not in asked], set(real.values()) - asked
    taken, room = asked | kept, max(SHORT_POOL - len(kept), 0) if kept else POOL
    for file in islice((file for file in files if os.path.realpath(file) not in taken), room):
        lines.append((file.relative_to(home) if file.is_relative_to(home) else file).as_posix())
    write_atomically(pool, "".join(f"{line}\n" for line in lines))


def can_be_listed(file: Path) -> bool:
    """A cell holds one line of text, and a file's name may be any bytes."""
    return not any(char in "\r\n" or "\ud800" <= char <= "\udfff" for char in str(file))

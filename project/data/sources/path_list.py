"""Lists without a header, as UCF101, mmaction2 and ImageNet have them."""

import logging
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from project.core.errors import UserError, complain, require
from project.data import formats
from project.data.index import Index
from project.data.marks import is_mark, spelling
from project.data.sources.finder import FileFinder
from project.data.sources.headerless import SEPARATOR, Entry, is_list, read_list
from project.data.sources.listing import Listing
from project.data.sources.source import Layout, Reader
from project.data.table import HEADER_WITHIN, TABLE_SUFFIXES, Table

log = logging.getLogger(__name__)


class PathList(Layout):
    """Lines of `path`, `path label`, or `folder frames label`. The columns are known by number, from 1."""

    def reader_for(self, root: Path) -> Reader | None:
        files = self._files_of_list(root)
        return partial(self._read, root, files) if files else None

    def _files_of_list(self, path: Path) -> FileFinder | None:
        """None if it is no such list. To find that out, the folders may have been searched."""
        is_table = path.is_file() and path.suffix.lower() in TABLE_SUFFIXES
        return files if is_table and is_list(path, files := self._finder(path)) else None

    def _read(self, root: Path, files: FileFinder) -> Index:
        names, entries = read_list(root, files)
        self._refuse_path_after_id(root, entries, files)
        width, settings = max(len(entry.fields) for entry in entries), self.settings
        fields = (field for entry in entries for field in entry.fields)
        is_marks = (width > 1 or (names and settings.label_kind == "tags")) and all(
            len(entry.fields) == width for entry in entries
        )
        is_marks = is_marks and all(is_mark(cell) or spelling(cell) in settings.tag_values for cell in fields)
        if settings.label_columns or settings.group_column or is_marks or settings.label_kind == "none":
            headings = names if len(names) == width else [str(place + 2) for place in range(width)]
            cells = [entry.fields + [""] * (width - len(entry.fields)) for entry in entries]
        else:
            headings, cells = ["label"], [[label] for label in self._labels(root, entries, files)]
        rows = [(entry.number, [entry.path, *own]) for entry, own in zip(entries, cells, strict=True)]
        table = Table(root, ["path", *headings], rows.__iter__)
        return Listing(table, self.kind, replace(settings, path_column=None), files=files).index()

    def _finder(self, root: Path) -> FileFinder:
        return FileFinder(root, self.kind, self.settings.file_root)

    def _refuse_path_after_id(self, root: Path, entries: list[Entry], files: FileFinder) -> None:
        examples = [entry.path for entry in entries[:HEADER_WITHIN]]
        if files.is_loose or not any(map(files.find, examples)):
            pairs = [
                pair for line in examples if len(pair := re.split(f"{SEPARATOR}+", line, maxsplit=1)) == 2
            ]
            other = self._finder(root)
            if any(other.learn([path for _, path in pairs])) and not (other.way and other.way.dropped):
                require(len(dict(pairs)) < len(pairs), formats.JOINED.refusal(root))
                raise UserError(f"{root}: each line must begin with its path. Or write {formats.TABLE}.")

    def _labels(self, root: Path, entries: list[Entry], files: FileFinder) -> list[str]:
        if not any(entry.fields for entry in entries):
            log.info(f"{root} holds only paths, so the labels are their folders' names.")
            return [_folder(entry) for entry in entries]
        if _counts_frames(entries, files):
            log.info(f"{root}: the number after each folder is taken for its count of frames.")
            entries = [entry._replace(fields=entry.fields[1:]) for entry in entries]
        may_be_timed = self.kind.noun == "videos" and self.settings.label_kind != "numbers"
        if may_be_timed and formats.hold_times([" ".join(entry.fields) for entry in entries]):
            raise UserError(formats.TIMES.refusal(root))
        if self.settings.label_kind == "tags":
            return [(" " if entry.separator == " " else "|").join(entry.fields) for entry in entries]
        for number, path, fields, separator in entries:
            if not separator:  # unlike a table's empty cell, this may be a line that was cut short
                complain(f"{root}, row {number}: the label of {path} is missing.")
            is_words = separator == " " and not any(re.fullmatch("[-0-9.]+", field) for field in fields)
            require(
                len(fields) < 2 or is_words,
                f"{root}, row {number}: the path is followed by {' '.join(fields[:9])}. For several labels "
                "set --data.label_kind tags, or else choose by number, as in --data.label_columns 2."
                + (f" For times, write {formats.TIMELINE}." if may_be_timed else ""),
            )
        labels = [" ".join(entry.fields) for entry in entries]
        names = self._class_names(root, entries) if self.settings.label_kind == "class" else {}
        if names:
            log.info(
                f"{root}: numbered classes get their folders' names, unless --data.label_columns is set."
            )
        return [names.get(label, label) for label in labels]

    def _class_names(self, root: Path, entries: list[Entry]) -> dict[str, str]:
        """Where each number has a folder of its own. The train list decides for its val and test lists."""
        train = root.with_name(re.sub("validation|valid|val|test", "train", root.name))
        if train != root and (files := self._files_of_list(train)):
            _, entries = read_list(train, files)
        pairs = {(entry.fields[-1], _folder(entry)) for entry in entries if entry.fields}
        names = dict(pairs)
        is_one_to_one = 1 < len(pairs) == len(names) == len(set(names.values()) - {""})
        return names if is_one_to_one and all(map(str.isdigit, names)) else {}


def _folder(entry: Entry) -> str:
    return entry.path.replace("\\", "/").rstrip("/").rpartition("/")[0].rpartition("/")[2]


def _counts_frames(entries: list[Entry], files: FileFinder) -> bool:
    is_folder = any((files.table.parent / name).is_dir() for name in files.find(entries[0].path))
    return is_folder and all(len(entry.fields) > 1 and entry.fields[0].isdigit() for entry in entries)

import logging
import re
from collections import Counter
from pathlib import Path

from project.core.errors import UserError, require, some
from project.core.text import plain_label
from project.data import formats
from project.data.folders import (
    MASKS_FOLDER,
    NOTES,
    SAMPLES_FOLDER,
    entries,
    split_folders,
    subfolders,
    suffix_of,
    walk,
    walk_splits,
    warn_of_others,
)
from project.data.index import Index
from project.data.sources.source import Layout
from project.data.table import TABLE_SUFFIXES

log = logging.getLogger(__name__)
LABEL_FILES = (*TABLE_SUFFIXES, ".parquet", ".xls", ".xlsx")
UNLABELLED = re.compile(r"[\W_]*((un|not?)[\W_]*label+(ed|s)?|to[\W_]*label|unsorted)[\W_]*", re.IGNORECASE)


class ClassFolders(Layout):
    """`root/[split/]class/…`, at any depth."""

    def recognises(self, root: Path) -> bool:
        return root.is_dir()

    def read(self, root: Path) -> Index:
        kind = self.kind
        names: list[str] = []
        labels: list[str] = []
        splits: list[str | None] = []
        others: Counter[str] = Counter()
        empty = []
        folders = split_folders(root)
        for split, folder in folders:
            if loose := [entry.name for entry in entries(folder) if suffix_of(entry.name) in kind.suffixes]:
                remedy = f" To label them, use predict --input {folder}" if split == "test" else ""
                log.warning(
                    f"{folder}: skipped {len(loose)} {kind.noun} that are in no class folder: "
                    f"{some(loose, 3)}.{remedy}"
                )
            for class_folder in subfolders(folder, (root,)):
                found = list(walk(class_folder, kind, others, (root, folder)))
                place = class_folder.relative_to(root).as_posix()
                names += [f"{place}/{name}" for name in found]
                labels += [plain_label(class_folder.name)] * len(found)
                splits += [split] * len(found)
                if not found:
                    empty.append(place)
        places = [folder for _, folder in folders]
        if not names:
            beside = [entry.name for folder in places for entry in entries(folder)]
            # Beside loose samples, a spreadsheet or an archive is not what is wrong.
            is_loose = any(suffix_of(name) in kind.suffixes for name in beside)
            if not is_loose and (known := formats.by_name([*others, *beside])):
                raise UserError(known.refusal(root))
        _question_parts(root, places, set(labels))
        warn_of_others(root, kind, others)
        unread = _name_tables(root, places)
        require(names, f"{root} holds no {kind.noun} in class folders, such as {root / 'cats'}.{unread}")
        if unread:
            log.warning(f"{root}: the labels are the folders' names.{unread}")
        if empty:
            log.warning(f"{root}: these class folders hold no {kind.noun}: {some(empty)}.")
        if waiting := sorted(filter(UNLABELLED.fullmatch, set(labels))):
            log.warning(
                f"{root}: the folder {some(waiting)} counts as a class in training, like any other. If its "
                f"{kind.noun} have no labels yet, move it out of {root}."
            )
        return Index.of(root, names, labels, splits)


class AnyFolder(Layout):
    """Samples without labels: `root/[split/]…`, at any depth."""

    def recognises(self, root: Path) -> bool:
        return root.is_dir()

    def read(self, root: Path) -> Index:
        others: Counter[str] = Counter()
        splits = dict(walk_splits(root, self.kind, others))
        if not splits and (known := formats.by_name(others)):
            raise UserError(known.refusal(root))
        beside = (entry.name for entry in entries(root) if suffix_of(entry.name) in self.kind.suffixes)
        if loose := [name for name in beside if name not in splits]:
            log.warning(f"{root}: skipped {len(loose)} {self.kind.noun} beside the splits: {some(loose, 3)}.")
        warn_of_others(root, self.kind, others)
        require(splits, f"{root} holds no {self.kind.noun}.")
        return Index.of(root, list(splits), splits=list(splits.values()))


def _question_parts(root: Path, folders: list[Path], classes: set[str]) -> None:
    """Folders such as `images` and `annotations` are the parts of a data set, and hardly its classes."""
    samples, masks = (set(filter(known.fullmatch, classes)) for known in (SAMPLES_FOLDER, MASKS_FOLDER))
    if samples and masks:
        inner = [child for folder in folders for child in subfolders(folder) if child.name in masks]
        tables = _name_tables(root, [*folders, *inner]) or " Name a table of labels with --data.root."
        doubt = (
            f"{root}: the folders {some(sorted(samples | masks))} look like a data set's parts, not classes."
        )
        require(classes - samples - masks, f"{doubt}{tables} If they are classes, rename them.")
        log.warning(f"{doubt} Unless they are, move them away.")


def _name_tables(root: Path, folders: list[Path]) -> str:
    """Sentences about the tables and lists beside the class folders, if there are any."""
    places = dict.fromkeys([root, *(folder.parent for folder in folders if folder != root), *folders])
    tables = [
        Path(entry.path).relative_to(root)
        for folder in places
        for entry in entries(folder)
        if suffix_of(entry.name) in LABEL_FILES and not NOTES.match(entry.name)
    ]
    remedy = "To take the labels from one, name it with --data.root or --data.val_root."
    return f" These tables or lists are not read: {some(tables, 8)}. {remedy}" if tables else ""

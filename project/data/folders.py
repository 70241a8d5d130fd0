"""Finding samples and splits in folders."""

import logging
import os
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from project.core.errors import UserError, some
from project.core.text import natural_order

log = logging.getLogger(__name__)

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
JUNK = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__", "@eadir", "$recycle.bin"}


@dataclass(frozen=True)
class FileKind:
    """What counts as one sample."""

    noun: str
    suffixes: frozenset[str]
    part_suffixes: frozenset[str] = frozenset()  # a folder of these is one sample, as frames are one video
    except_names: frozenset[str] = frozenset()  # these describe the samples


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def entries(folder: Path | str) -> list[os.DirEntry[str]]:
    """What a folder holds, in natural order, without hidden files and the litter of operating systems."""
    try:
        with os.scandir(folder) as found:
            kept = [entry for entry in found if entry.name[0] != "." and entry.name.lower() not in JUNK]
    except OSError as error:
        raise UserError(f"Cannot read the folder {folder}: {error.strerror}.") from error
    return sorted(kept, key=lambda entry: natural_order(unicodedata.normalize("NFC", entry.name)))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


def subfolders(folder: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """The folders in a folder, without links that lead back to it, or to or over any folder `above` it."""
    return _subfolders(entries(folder), (*above, folder))


def _subfolders(found: list[os.DirEntry[str]], chain: tuple[Path, ...]) -> list[Path]:
    def loops(link: Path) -> bool:
        return any(folder.resolve().is_relative_to(link.resolve()) for folder in chain)

    folders = [Path(entry.path) for entry in found if _is_folder(entry)]
    return [folder for folder in folders if not (folder.is_symlink() and loops(folder))]


def walk(
    folder: Path, kind: FileKind, others: Counter[str], above: tuple[Path, ...] = (), prefix: str = ""
) -> Iterator[str]:
    """The paths of the samples at any depth below `folder`, from there. Other files are counted by suffix."""
    found = entries(folder)
    files = [entry.name for entry in found if not _is_folder(entry) and entry.name not in kind.except_names]
    suffixes = [suffix_of(name) for name in files]
    if prefix and kind.part_suffixes.intersection(suffixes) and not kind.suffixes.intersection(suffixes):
        yield prefix.removesuffix("/")
    else:
        yield from (prefix + name for name, end in zip(files, suffixes, strict=True) if end in kind.suffixes)
        others.update(end or "no extension" for end in suffixes if end not in kind.suffixes)
    for child in _subfolders(found, (*above, folder)):
        yield from walk(child, kind, others, (*above, folder), f"{prefix}{child.name}/")


def warn_of_others(root: Path, kind: FileKind, others: Counter[str]) -> None:
    if others:
        counts = some([f"{count} {suffix}" for suffix, count in others.most_common()])
        log.warning(f"{root}: skipped {others.total()} files that are not {kind.noun}: {counts}.")


def split_folders(root: Path) -> list[tuple[str | None, Path]]:
    """The root's split folders, or the root itself if it has none."""
    children = subfolders(root)
    named = [
        (SPLIT_NAMES[child.name.lower()], child) for child in children if child.name.lower() in SPLIT_NAMES
    ]
    # One class may well be called "test" or "train". Two such names, or no others, mean splits.
    nested = any(split == "train" and subfolders(child) for split, child in named)
    if not named or not (len(named) == len(children) or len(named) > 1 or nested):
        return [(None, root)]
    if rest := [child.name for child in children if child.name.lower() not in SPLIT_NAMES]:
        log.warning(f"{root}: skipped folders that are not train, val or test: {some(rest)}.")
    return list(named)

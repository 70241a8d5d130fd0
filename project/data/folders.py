"""Finding samples and splits in folders."""

import hashlib
import logging
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from project.core.errors import UserError, some
from project.core.files import reading
from project.core.text import natural_order

log = logging.getLogger(__name__)

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
JUNK = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__", "@eadir", "$recycle.bin"}
NOTES = re.compile("read_?me|licen[cs]e|copying|citation", re.IGNORECASE)
_FILLER = "set|data|list|split|folder|image|img|photo|picture|video|clip|frame|file|sample|v"
_SPLIT_WORD = re.compile(f"({'|'.join(SPLIT_NAMES)})?(?:(?:{_FILLER})s?)*")
# Folders of these names are a data set's parts, not its classes.
SAMPLES_FOLDER = re.compile(r"(jpeg|raw)?_?(image|img|video|frame)s?", re.IGNORECASE)
MASKS_FOLDER = re.compile(r"(annotation|mask|label|trimap|segmentation)s?|gt|ground_?truth", re.IGNORECASE)
Folders = list[tuple[str | None, Path]]  # each with its split


@dataclass(frozen=True)
class FileKind:
    """What counts as one sample."""

    noun: str
    suffixes: frozenset[str]
    part_suffixes: frozenset[str] = frozenset()  # a folder of these is one sample, as frames are one video
    except_names: frozenset[str] = frozenset()  # these describe the samples

    def stem(self, name: str) -> str:
        """A name without its extension, if that is a sample's."""
        stem, dot, suffix = name.rpartition(".")
        return stem if dot + suffix.lower() in self.suffixes else name

    def are_parts(self, files: Iterable[str]) -> bool:
        """Whether a folder with these files is one sample."""
        suffixes = set(map(suffix_of, files)) if self.part_suffixes else set()
        return bool(suffixes & self.part_suffixes) and not suffixes & self.suffixes


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def is_litter(name: str) -> bool:
    return name[0] == "." or name.lower() in JUNK


def entries(folder: Path | str) -> list[os.DirEntry[str]]:
    """What a folder holds, in natural order, without hidden files and the litter of operating systems."""
    try:
        with os.scandir(folder) as found:
            kept = [entry for entry in found if not is_litter(entry.name)]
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
    if prefix and kind.are_parts(files):
        yield prefix.removesuffix("/")
    else:
        yield from (prefix + name for name, end in zip(files, suffixes, strict=True) if end in kind.suffixes)
        others.update(end or "no extension" for end in suffixes if end not in kind.suffixes)
    for child in _subfolders(found, (*above, folder)):
        yield from walk(child, kind, others, (*above, folder), f"{prefix}{child.name}/")


def walk_splits(
    root: Path, kind: FileKind, others: Counter[str], most: int | None = None
) -> Iterator[tuple[str, str | None]]:
    """The samples below each split folder, up to so many: their paths from the root, and their split."""
    for split, folder in split_folders(root):
        for name in list(walk(folder, kind, others, (root,)))[:most]:
            yield (folder / name).relative_to(root).as_posix(), split


def content_digest(sample: Path) -> bytes | None:
    """Of a file, or of all the files in a folder. None if there is none."""
    paths = [Path(entry.path) for entry in entries(sample)] if sample.is_dir() else [sample]
    files, digest = [path for path in paths if path.is_file()], hashlib.blake2b()
    for file in files:
        with reading(file), file.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha1").digest())
    return digest.digest() if files else None


def warn_of_others(root: Path, kind: FileKind, others: Counter[str]) -> None:
    if others:
        counts = some([f"{count} {suffix}" for suffix, count in others.most_common()])
        log.warning(f"{root}: skipped {others.total()} files that are not {kind.noun}: {counts}.")


def split_in(name: str) -> tuple[str | None, str]:
    """The one split that a name mentions, and its other words that say something: ("val", "cars")."""
    splits, others = set(), []
    for word in re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()):
        if not (match := _SPLIT_WORD.fullmatch(word)):
            others.append(word)
        elif match[1]:
            splits.add(SPLIT_NAMES[match[1]])
    return splits.pop() if len(splits) == 1 else None, " ".join(others)


def split_folders(root: Path) -> Folders:
    """The root's split folders, or the root itself if it has none. Says what it has understood."""
    found = find_splits(root)
    places = [folder.relative_to(root) for _, folder in found]
    if any(str(place).lower() not in (".", *SPLIT_NAMES) for place in places):
        said = (f"{place} as {split or 'the root'}" for (split, _), place in zip(found, places, strict=True))
        log.info(f"{root}: reading {', '.join(said)}.")
    top = _unwrapped(root)
    if rest := [child for child in subfolders(top) if not any(f.is_relative_to(child) for _, f in found)]:
        if found[0][0]:
            names = some([child.name for child in rest])
            log.warning(f"{root}: skipped folders that are not train, val or test: {names}.")
        elif pairs := _paired(rest):
            names = some([child.name for group in pairs.values() for _, child in group])
            log.warning(
                f"{root}: these are not read as splits: {names}. If they are, call them train and test."
            )
    return found


def find_splits(root: Path) -> Folders:
    root = _unwrapped(root)
    splits = _splits_among(subfolders(root))
    return [(split, _unwrapped(child, split)) for split, child in splits] or [(None, root)]


def _unwrapped(folder: Path, split: str | None = None) -> Path:
    """The folder inside, where unpacking an archive has put one too many around it."""
    inside = [entry for entry in entries(folder) if _is_folder(entry) or not NOTES.match(entry.name)]
    if len(inside) != 1 or not (children := subfolders(folder)):
        return folder
    child = children[0]
    if split:
        is_double = split_in(child.name) in (split_in(folder.name), (split, ""))
    else:  # a lone split, or a lone class, is no wrapper
        below = subfolders(child)
        is_namesake = child.name.lower() == folder.resolve().name.lower()
        is_double = not _splits_among(children) and bool(below and (is_namesake or _paired(below)))
    return _unwrapped(child, split) if is_double else folder


def _splits_among(children: list[Path]) -> Folders:
    named = [(SPLIT_NAMES.get(child.name.lower()), child) for child in children]
    named = [(split, child) for split, child in named if split]
    # One class may well be called "test" or "train". Two such names, or no others, mean splits.
    if named and (len(named) == len(children) or len(named) > 1 or _is_nested(named)):
        missing = [pair for pair in _by_other_words(children)[""] if pair[0] not in dict(named)]
        return named + missing
    pairs = _paired(children)
    if "" in pairs:  # training_set, val2017
        return pairs[""]
    if len(pairs) == 1:  # cars_train and cars_test; but speed_train and speed_test may be two of many classes
        (group,) = pairs.values()
        return group if len(group) == len(children) or _is_nested(group) else []
    lone = _by_other_words(children)[""]
    return lone if len(lone) == len(children) == 1 and subfolders(children[0]) else []


def _is_nested(folders: Folders) -> bool:
    return any(split == "train" and subfolders(folder) for split, folder in folders)


def _by_other_words(children: list[Path]) -> dict[str, Folders]:
    groups: dict[str, Folders] = defaultdict(list)
    for child in children:
        split, others = split_in(child.name)
        if split:
            groups[others].append((split, child))
    return groups


def _paired(children: list[Path]) -> dict[str, Folders]:
    """Folders that are named alike but for their splits. So freight_train and test_tube are no pair."""
    return {
        words: group for words, group in _by_other_words(children).items() if set(dict(group)) > {"train"}
    }

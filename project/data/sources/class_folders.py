import logging
from collections import Counter
from pathlib import Path

from project.core.errors import require, some
from project.core.text import plain_label
from project.data.folders import FileKind, entries, split_folders, subfolders, suffix_of, walk, warn_of_others
from project.data.index import Index
from project.data.sources.source import Source

log = logging.getLogger(__name__)


class ClassFolders(Source):
    """`root/[split/]class/…`, at any depth."""

    def __init__(self, kind: FileKind) -> None:
        self.kind = kind

    def recognises(self, root: Path) -> bool:
        return root.is_dir()

    def read(self, root: Path) -> Index:
        kind = self.kind
        names: list[str] = []
        labels: list[str] = []
        splits: list[str | None] = []
        others: Counter[str] = Counter()
        empty = []
        for split, folder in split_folders(root):
            if loose := [entry.name for entry in entries(folder) if suffix_of(entry.name) in kind.suffixes]:
                log.warning(
                    f"{folder}: skipped {len(loose)} {kind.noun} that are in no class folder: "
                    f"{some(loose, 3)}."
                )
            for class_folder in subfolders(folder, (root,)):
                found = list(walk(class_folder, kind, others, (root, folder)))
                place = class_folder.relative_to(root).as_posix()
                names += [f"{place}/{name}" for name in found]
                labels += [plain_label(class_folder.name)] * len(found)
                splits += [split] * len(found)
                if not found:
                    empty.append(place)
        warn_of_others(root, kind, others)
        require(names, f"{root} holds no {kind.noun} in class folders, such as {root / 'cats'}.")
        if empty:
            log.warning(f"{root}: these class folders hold no {kind.noun}: {some(empty)}.")
        return Index.of(root, names, labels, splits)

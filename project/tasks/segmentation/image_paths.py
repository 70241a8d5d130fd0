"""Finding the image that a labelling program means, by a path that it may have written on another machine."""

import posixpath
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import PurePosixPath

from project.tasks.segmentation.pairs import split_of


class ImagePaths:
    """All images of a root, by their paths from it."""

    def __init__(self, names: list[str]) -> None:
        self.names = names

    def find(self, written: str, folder: str, split: str | None) -> list[str]:
        """For a file in `folder`. Of several images, those of the file's split count, then the nearest."""
        images = self._by_longest_end(written)
        if folder in self._folders and len(ends(written)) == 1:  # its images lie beside it
            images = [name for name in images if name.startswith(f"{folder}/")]
        if len(images) < 2:
            return images
        above = set(PurePosixPath(folder, "file").parents)
        ranks = {
            name: (split_of(posixpath.dirname(name)) == split, len(above & set(PurePosixPath(name).parents)))
            for name in images
        }
        best = max(ranks.values())
        return [name for name in images if ranks[name] == best]

    def _by_longest_end(self, written: str) -> list[str]:
        """Where the image's folder is there, a namesake in another is no stand-in."""
        for end in ends(written):
            if end in self._by_end or posixpath.dirname(end) in self._folder_ends:
                return self._by_end.get(end, [])
        return []

    @cached_property
    def _by_end(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in self.names:
            for end in ends(name):
                found[end].append(name)
        return found

    @cached_property
    def _folders(self) -> set[str]:
        return set(map(posixpath.dirname, self.names)) - {""}

    @cached_property
    def _folder_ends(self) -> set[str]:
        return {end for folder in self._folders for end in ends(folder)}

    @cached_property
    def by_stem(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in self.names:
            found[posixpath.splitext(name)[0]].append(name)
        return found


def ends(path: str) -> list[str]:
    """The longest first."""
    parts = unicodedata.normalize("NFC", path).replace("\\", "/").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]

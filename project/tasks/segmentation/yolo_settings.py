"""What YOLO's `data.yaml` and lists of names say: the classes by their numbers, and the images' splits."""

import logging
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

import yaml

from project.core.errors import UserError, require, some
from project.core.files import read_text
from project.data.folders import SPLIT_NAMES, suffix_of
from project.data.index import SPLITS
from project.tasks.segmentation.image_paths import ImagePaths, ends
from project.tasks.segmentation.pairs import split_of
from project.tasks.segmentation.shapes import class_name

log = logging.getLogger(__name__)
NAME_LISTS = ("classes.txt", "obj.names")
MAX_BYTES = 1 << 28
Names = dict[int, str]


class YoloSettings:
    """One root may hold several exports, and each folder of labels may number the classes in its own way."""

    def __init__(self, root: Path, images: ImagePaths, files: Sequence[str]) -> None:
        self.root, self.images = root, images
        self.names: dict[str, Names] = {}  # by the folder of their file
        self._listed: dict[str, set[str]] = defaultdict(set)  # each image's splits
        for file in sorted(files, key=lambda name: (name.count("/"), *_precedence(name))):
            folder = posixpath.dirname(file)
            if folder not in self.names and (settings := _read(root / file)):
                self.names[folder] = settings[0]
                self._list_splits(file, settings[1])
        if not self.names and split_of(root.name):  # one split of an export
            above = sorted(root.absolute().parent.glob("[!.]*"), key=lambda path: _precedence(path.name))
            if settings := next(filter(None, map(_read, above)), None):
                self.names[""] = settings[0]

    def names_for(self, text: str, image: str) -> Names:
        """From the nearest list at or above a text file or its image. Without any list, there are none."""
        above = {str(folder) for path in (text, image) for folder in PurePosixPath(path).parents} | {""}
        if nearby := [folder for folder in self.names if folder in above]:
            return self.names[nearby[-1]]
        first, *others = [*self.names.values()] or [{}]
        require(
            all(other == first for other in others),
            f"{self.root} has several lists of classes, and none at or above {text}. Copy its own there.",
        )
        return first

    def split(self, image: str) -> str | None:
        """The lists beat a folder's name, unless they contradict each other."""
        named, listed = split_of(posixpath.dirname(image)), self._listed.get(image)
        return named if not listed or named in listed else min(listed, key=SPLITS.index)

    def warn_of_unlisted(self, images: Sequence[str]) -> None:
        unlisted = [own for own in images if own not in self._listed and self.split(own) in (None, "train")]
        if self._listed and unlisted:
            log.warning(
                f"{self.root}: {len(unlisted):,} images are in no split that a YAML file names, so they may "
                f"be trained on: {some(unlisted, 3)}. Otherwise list them, or move them away."
            )

    def _list_splits(self, file: str, settings: Mapping[str, object]) -> None:
        for key, split in SPLIT_NAMES.items():
            entries = [] if settings.get(key, "") in ("", "null", "~") else settings[key]
            for entry in entries if isinstance(entries, list) else [entries]:
                found = list(self._images_of(posixpath.dirname(file), f"{settings.get('path', '')}/{entry}"))
                for image in filter(None, found):
                    self._listed[image].add(split)
                if not (found and all(found)):
                    count = f"{found.count(None):,} of the" if found else "the"
                    log.warning(f"{self.root / file}: {count} images of '{key}: {entry}' are not there.")

    def _images_of(self, folder: str, entry: str) -> Iterator[str | None]:
        """Of a folder or a list, which is known by the longest end of its path. None for a missing one."""
        places = [posixpath.normpath(f"{folder}/{end}".lstrip("/")) for end in ends(entry.rstrip("/\\"))]
        place = next((p for p in places if not p.startswith("..") and (self.root / p).exists()), None)
        if place and suffix_of(place) == ".txt":
            for line in filter(None, map(str.strip, read_text(self.root / place, MAX_BYTES).splitlines())):
                found = self.images.find(line, posixpath.dirname(place), None)
                yield found[0] if len(found) == 1 else None
        elif place:
            yield from (image for image in self.images.names if place == "." or image.startswith(f"{place}/"))


def _precedence(name: str) -> tuple[bool, bool, str]:
    return posixpath.basename(name) != "data.yaml", posixpath.basename(name) in NAME_LISTS, name


def _read(path: Path) -> tuple[Names, Mapping[str, object]] | None:
    """The names and all settings. None for a file of another kind."""
    if path.name in NAME_LISTS:
        lines = read_text(path, MAX_BYTES).strip().splitlines()
        return {number: line.strip() for number, line in enumerate(lines) if line.strip()}, {}
    if suffix_of(path.name) not in (".yaml", ".yml") or "names" not in (text := read_text(path, MAX_BYTES)):
        return None
    try:
        found = yaml.load(text, yaml.BaseLoader)  # a class `no` stays text
        if not (isinstance(found, dict) and (names := found.get("names"))):
            return None
        require("kpt_shape" not in found, f"{path} describes keypoints, not polygons.")
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        return dict(sorted((int(number), class_name(name)) for number, name in numbered)), found
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{path} cannot be read: {' '.join(str(error).split())}") from error

"""Finding a labelling program's files under a root, and the image that each of their drawings is of."""

import json
import posixpath
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from project.core.errors import require, some
from project.core.files import read_text
from project.data.folders import FileKind, split_in, suffix_of, walk
from project.data.images import IMAGES
from project.tasks.segmentation import coco, labelme
from project.tasks.segmentation.image_paths import ImagePaths
from project.tasks.segmentation.pairs import split_of
from project.tasks.segmentation.shapes import MALFORMED, Drawing, Notes, Parsed, cause
from project.tasks.segmentation.yolo import Yolo
from project.tasks.segmentation.yolo_settings import YoloSettings

FILES = FileKind("files", IMAGES.suffixes | {".json", ".txt", ".yaml", ".yml", ".names"})
MAX_BYTES = 1 << 34
CHOOSE = "Choose the files to read with --data.source Polygons --data.source.annotations 'PATTERN'."


class Found(NamedTuple):
    image: str  # both paths are from the root
    split: str | None
    file: str
    drawing: Drawing


class ShapeFiles:
    """The root is a folder, or one of COCO's files. What is known of its files grows as they are parsed."""

    def __init__(self, root: Path, pattern: str | None) -> None:
        self.root, self.notes = root if root.is_dir() else root.parent, Notes()
        self.format, self.declared = "", dict[str, None]()  # the classes, in their order
        is_json = suffix_of(root.name) == ".json" and root.is_file()
        up = "../" if is_json and root.parent.name.lower().startswith("annotation") else ""
        names = (
            [up + name for name in walk(self.root / up, FILES, Counter())] if is_json or root.is_dir() else []
        )
        self.images = ImagePaths([name for name in names if suffix_of(name) in IMAGES.suffixes])
        self.others = [root.name] if is_json else [n for n in names if suffix_of(n) not in IMAGES.suffixes]
        documents = [name for name in self.others if suffix_of(name) == ".json"]
        if pattern:
            self.documents = [name for name in documents if fnmatch(f"/{name}", f"*/{pattern}")]
        else:  # beside COCO's own lie its captions and keypoints, for the same images
            self.documents = [n for n in documents if "/instances" in f"/{n}"] or documents

    def drawings(self) -> Iterator[Found]:
        """Each JSON file is parsed when its turn comes. YOLO's files are read only if there are none."""
        seen: dict[str, str] = {}
        for found in self._from_json():
            earlier = seen.setdefault(found.image, found.file)
            require(
                earlier == found.file, f"{self.root / found.image} is in {earlier} and {found.file}. {CHOOSE}"
            )
            yield found
        if not self.format and (yolo := Yolo(self.root, self.images.names, self.others)).pairs:
            settings, self.format = YoloSettings(self.root, self.images, self.others), "YOLO"
            self.declared = {name: None for names in settings.names.values() for name in names.values()}
            for file, drawing in yolo.drawings(settings, self.notes):
                yield Found(drawing.image, settings.split(drawing.image), file, drawing)

    def images_without(self, listed: list[str]) -> list[str]:
        return sorted(set(self.images.names).difference(listed))

    def _from_json(self) -> Iterator[Found]:
        for file in self.documents if self.images.names else ():
            try:
                if parsed := self._parse(self.root / file):
                    yield from self._place(file, parsed)
            except json.JSONDecodeError as error:
                self.notes.faults.append(f"{self.root / file} is no whole JSON file: {error}.")
            except MALFORMED as error:
                self.notes.faults.append(f"{self.root / file} cannot be read as shapes: {cause(error)}.")

    def _parse(self, path: Path) -> Parsed | None:
        """None for JSON of another kind, and for a list of images that nobody has labelled."""
        match content := json.loads(read_text(path, MAX_BYTES)):
            case {"images": list(), "annotations": [{"category_id": _}, *_]}:
                return coco.parse(path, content, self.notes)
            case {"shapes": list()}:
                return labelme.parse(path, content, self.notes)
        return None

    def _place(self, file: str, parsed: Parsed) -> Iterator[Found]:
        formats = f"{self.root} has files of both {self.format} and {parsed.format}. {CHOOSE}"
        require(self.format in ("", parsed.format), formats)
        self.format, is_of_one = parsed.format, parsed.format == "LabelMe"
        self.declared |= dict.fromkeys(parsed.classes)
        folder, stem = posixpath.dirname(file), posixpath.splitext(file)[0]
        split = split_of(folder) or (None if is_of_one else split_in(posixpath.basename(stem))[0])
        # A renamed image still lies beside its file, which may name another.
        namesakes, taken = self.images.by_stem.get(stem, []) if is_of_one else [], set()
        for drawing in parsed.drawings:
            images = namesakes if len(namesakes) == 1 else self.images.find(drawing.image, folder, split)
            if len(images) == 1 and images[0] not in taken:
                taken.add(images[0])
                yield Found(images[0], split or split_of(posixpath.dirname(images[0])), file, drawing)
            else:
                found = f"may be {some(images, 3)}" if images else "is not there"
                found = "it lists twice" if len(images) == 1 else found
                self.notes.faults.append(
                    f"{self.root / file} names the image '{drawing.image}', which {found}."
                )

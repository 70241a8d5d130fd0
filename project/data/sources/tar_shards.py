"""Uncompressed tar files in WebDataset's convention: `key.jpg` with `key.cls` or `key.json`."""

import json
import logging
import re
import tarfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from posixpath import splitext
from typing import Any, NamedTuple

import numpy as np

from project.core.errors import UnreadableError, UserError, require, some
from project.core.files import read_text, reading
from project.core.text import plain_label
from project.data.folders import SPLIT_NAMES, FileKind, suffix_of, walk
from project.data.images import IMAGES
from project.data.index import Index
from project.data.marks import is_one_tag, read_marks
from project.data.sources.source import Source, TableSettings
from project.data.store import Store, file_identity, make_key
from project.data.table import json_text, parse_number, question_numbers
from project.data.tag_text import split_tags

log = logging.getLogger(__name__)
ARCHIVES = FileKind("tar files", frozenset({".tar", ".tgz", ".gz"}))
LABEL_NAMES = ("cls", "label", "class", "labels", "tags")  # as a member's extension, or a key in its JSON
MAX_LABEL_BYTES = 1 << 20


class Member(NamedTuple):
    name: str  # with its shard's before it
    offset: int
    size: int
    labels: list[str] | None
    split: str
    group: str


class TarShards(Source):
    """A row for each image, which is read by its offset. `report` hears of shards that are damaged."""

    def __init__(self, settings: TableSettings, cache_dir: Path, report: Callable[[str], None]) -> None:
        self.settings, self.cache_dir, self.report = settings, cache_dir, report

    def recognises(self, root: Path) -> bool:
        if not root.is_dir():
            return _is_tar(root.name)
        # An archive that lies among its unpacked images is no shard.
        count = sum(_is_tar(path.name) for pattern in ("*.t*", "*/*.t*") for path in root.glob(pattern))
        return len(list(islice(walk(root, IMAGES, Counter()), count))) < count

    def read(self, root: Path) -> Index:
        members, needs_labels = self._members(root), self.settings.label_kind != "none"
        members = _labelled(root, members) if needs_labels else members
        splits = [_split(member) for member in members]
        declared = splits if len(set(splits)) > 1 else None  # one split alone is divided anew
        log.info(f"{root}: reading {len(members):,} images from tar shards.")
        labelling = self._labelling(root, members) if needs_labels else {}
        return _index(root, members, splits=declared, groups=[m.group for m in members], **labelling)

    def _labelling(self, root: Path, members: list[Member]) -> dict[str, object]:
        """The labels as `Index.of` takes them, by the rules of a table."""
        kind, tag_values = self.settings.label_kind, self.settings.tag_values
        headings, cells = (
            self.settings.label_columns or ["label"],
            [member.labels or [] for member in members],
        )
        if kind == "numbers":
            question_numbers(root, dict(zip(headings, zip(*cells, strict=True), strict=True)), "")
            try:
                return {
                    "classes": headings,
                    "values": np.array([list(map(parse_number, own)) for own in cells]),
                }
            except ValueError as error:
                raise UserError(f"{root}: each of {some(headings)} must be a number: {error}.") from error
        texts, names = [own[0] for own in cells], (root if root.is_dir() else root.parent) / "classes.txt"
        if len(headings) == 1 and names.is_file():
            return {"labels": _named(names, texts, kind == "tags")}
        if len(headings) == 1 and not (kind == "tags" and is_one_tag(texts, tag_values)):
            return {"labels": texts, "classes": [*dict.fromkeys(texts)] if kind == "tags" else None}
        marks = read_marks(root, headings, zip((m.name for m in members), cells, strict=True), tag_values)
        return {"classes": headings, "values": np.array([[marks[cell] for cell in own] for own in cells])}

    def read_inputs(self, root: Path) -> Index:
        return _index(root, self._members(root))

    def _members(self, root: Path) -> list[Member]:
        folder, wanted = root if root.is_dir() else root.parent, self.settings.label_columns
        shards = list(filter(_is_tar, walk(root, ARCHIVES, Counter()))) if root.is_dir() else [root.name]
        group = self.settings.group_column or "group"
        store = Store(self.cache_dir / "records", np.uint8, "tar", wanted, group)
        keys = np.array([make_key(file_identity(folder / shard)) for shard in shards], "S16")

        def scan(places: list[int]) -> Iterator[np.ndarray]:
            log.info(f"Indexing {len(places):,} shards, once.")
            for place in places:
                yield np.frombuffer(
                    json.dumps(_scan(folder / shards[place], wanted, group)).encode(), np.uint8
                )

        listings, members = store.fill(keys, scan), []
        for place, shard in enumerate(shards):
            found, is_whole = json.loads(np.asarray(listings.get(place)).tobytes())
            members += [Member(f"{shard}/{name}", *rest) for name, *rest in found]
            if not is_whole:
                self.report(
                    f"{folder / shard} is truncated or damaged after its first {len(found):,} images."
                )
        require(members, f"The shards in {root} hold no images.")
        return members

    def open(self, index: Index, row: int) -> bytes:
        shard, (offset, size) = _shard_of(index, row), index.columns["member"][row].tolist()
        try:
            with shard.open("rb") as file:
                file.seek(offset)
                return file.read(size)
        except OSError as error:
            raise UnreadableError(f"{shard} cannot be read: {error.strerror}.") from error

    def identity(self, index: Index, row: int) -> tuple[object, ...]:
        return str(index.path(row)), *file_identity(_shard_of(index, row))[1:]


def _is_tar(name: str) -> bool:
    return name[:1] != "." and name.lower().endswith((".tar", ".tar.gz", ".tgz"))


def _shard_name(name: str) -> str:
    return re.split(r"(?<=\.tar)/", name, maxsplit=1, flags=re.IGNORECASE)[0]


def _shard_of(index: Index, row: int) -> Path:
    return index.folder(row) / _shard_name(index.name(row))


def _split(member: Member) -> str | None:
    words = re.findall("[a-z]+", f"{_shard_name(member.name)} {member.split}".lower())
    return next((SPLIT_NAMES[word] for word in words[::-1] if word in SPLIT_NAMES), None)


def _labelled(root: Path, members: list[Member]) -> list[Member]:
    labelled = [member for member in members if member.labels and not _is_withheld(member)]
    if bare := [m.name for m in members if not m.labels and _split(m) != "test"]:
        raise UserError(
            f"{root}: {some(bare, 3)} have no label. Beside key.jpg, a shard needs key.cls, or key.json "
            "with a label; --data.label_columns names another extension or key. An archive of folders "
            "must be unpacked."
        )
    require(labelled, f"The shards in {root} hold no labelled images.")
    if len(labelled) < len(members):
        log.info(f"{root}: {len(members) - len(labelled):,} images are unlabelled, and are left out.")
    return labelled


def _is_withheld(member: Member) -> bool:
    """Published test shards mark that with the class -1."""
    return member.labels == ["-1"] and _split(member) == "test"


def _index(root: Path, members: list[Member], **labelling: Any) -> Index:
    places = np.array([(member.offset, member.size) for member in members])
    return Index.of(root, [member.name for member in members], member=places, **labelling)


def _named(path: Path, labels: list[str], are_tags: bool) -> list[str]:
    """The numbers of classes or tags, from 0, are the lines of a `classes.txt`."""
    each = split_tags(labels).each if are_tags else [[label] for label in labels]
    if not all(number.isdecimal() for own in each for number in own):
        return labels
    names = [line.strip() for line in plain_label(read_text(path, 1 << 24)).strip().splitlines()]
    highest = max((int(number) for own in each for number in own), default=-1)
    require(highest < len(names), f"{path} has no line for the class {highest}.")
    named = [[names[int(number)] for number in own] for own in each]
    return [json_text(own) if are_tags else own[0] for own in named]


def _scan(path: Path, wanted: Sequence[str] | None, group: str) -> tuple[list[Member], bool]:
    """A shard's images, and whether it is whole."""
    images, fields, is_whole = dict[str, tarfile.TarInfo](), defaultdict[str, dict[str, str]](dict), False
    with reading(path), path.open("rb") as file:
        require(
            path.suffix.lower() == ".tar" and file.read(2) != b"\x1f\x8b",
            f"{path} is compressed, so it cannot be read by offset. Make it a plain .tar file with gunzip.",
        )
        file.seek(0)
        with suppress(tarfile.ReadError), tarfile.open(fileobj=file, mode="r:") as shard:
            for member in shard:
                stem, suffix = splitext(member.name)[0], suffix_of(member.name)
                if not member.isfile() or stem.rpartition("/")[2].startswith("."):
                    continue
                if suffix in IMAGES.suffixes:
                    require(stem not in images, _two_images(path, stem))
                    images[stem] = member
                elif (
                    suffix[1:] in ("json", group, *(wanted or LABEL_NAMES)) and member.size <= MAX_LABEL_BYTES
                ):
                    file.seek(member.offset_data)
                    fields[stem] |= _fields(suffix[1:], file.read(member.size))
            file.seek(shard.offset)  # tarfile takes a damaged header for the end
            is_whole = file.read(tarfile.BLOCKSIZE) == bytes(tarfile.BLOCKSIZE)
    if images and not is_whole:
        images.popitem()  # it or its label may be cut
    members = []
    for image, own in zip(images.values(), _pair(path, list(images), fields), strict=True):
        names = wanted or [name for name in LABEL_NAMES if name in own][:1]
        labels = [own[name] for name in names] if names and own.keys() >= set(names) else None
        declared = ("" if name in names else own.get(name, "") for name in ("split", group))
        members.append(
            Member(image.name.removeprefix("./"), image.offset_data, image.size, labels, *declared)
        )
    return members, is_whole


def _pair(path: Path, images: list[str], fields: dict[str, dict[str, str]]) -> Iterator[dict[str, str]]:
    """Each image's fields. A key ends at its first dot, but `a.1.png` and `a.2.png` may have their own."""

    def key(stem: str) -> str:
        folder, slash, name = stem.rpartition("/")
        return folder + slash + name.partition(".")[0]

    counts, shared = Counter(map(key, images)), defaultdict[str, dict[str, str]](dict)
    for stem in sorted(fields.keys() - set(images)):
        shared[key(stem)] |= fields[stem]
    for stem in images:
        if counts[key(stem)] == 1:
            yield shared[key(stem)] | fields.get(stem, {})
        else:
            is_own = stem in fields or not (shared[key(stem)] or key(stem) in fields)
            require(is_own, _two_images(path, key(stem)))
            yield fields.get(stem, {})


def _two_images(path: Path, key: str) -> str:
    return f"{path} has two images for the key {key}. Give each its own key."


def _fields(extension: str, content: bytes) -> dict[str, str]:
    """What a member says, by name. A list of tags is joined as a table would hold it."""
    try:
        text = content.decode("utf-8-sig").strip()
        found = dict(json.loads(text)) if extension == "json" else {extension: text}
    except (ValueError, TypeError):  # its image is then reported for having no label
        return {}
    return {name: plain_label(json_text(value)) for name, value in found.items() if value is not None}

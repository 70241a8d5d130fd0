"""Uncompressed tar files in WebDataset's convention: `key.jpg` with `key.cls` or `key.json`."""

import json
import logging
import os
import re
import tarfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from project.core.errors import UnreadableError, UserError, require, some
from project.core.files import read_text, reading
from project.core.text import plain_label
from project.data.folders import SPLIT_NAMES, FileKind, suffix_of, walk
from project.data.images import IMAGES
from project.data.index import Index
from project.data.sources.source import Source, TableSettings
from project.data.store import Store, file_identity, make_key
from project.data.table import parse_number

log = logging.getLogger(__name__)
ARCHIVES = FileKind("tar files", frozenset({".tar", ".tgz", ".gz"}))
LABEL_NAMES = ("cls", "label", "class", "labels", "tags")  # as a member's extension, or a key in its JSON
MAX_LABEL_BYTES = 1 << 20


class Member(NamedTuple):
    name: str  # with its shard's before it
    offset: int
    size: int
    labels: list[str] | None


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
        members = self._members(root)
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
        cells = [member.labels or [] for member in labelled]
        headings = self.settings.label_columns or ["label"]
        splits = [_split(member) for member in labelled]
        declared = splits if len(set(splits)) > 1 else None  # one split alone is divided anew
        log.info(f"{root}: reading {len(labelled):,} images from tar shards.")
        if len(headings) == 1 and self.settings.label_kind != "numbers":
            return _index(root, labelled, labels=_named(root, [own[0] for own in cells]), splits=declared)
        try:
            values = np.array([list(map(parse_number, own)) for own in cells])
        except ValueError as error:
            raise UserError(f"{root}: each of {some(headings)} must be a number: {error}.") from error
        return _index(root, labelled, splits=declared, classes=headings, values=values)

    def read_inputs(self, root: Path) -> Index:
        return _index(root, self._members(root))

    def _members(self, root: Path) -> list[Member]:
        folder, wanted = root if root.is_dir() else root.parent, self.settings.label_columns
        shards = list(filter(_is_tar, walk(root, ARCHIVES, Counter()))) if root.is_dir() else [root.name]
        store = Store(self.cache_dir / "records", np.uint8, "tar", wanted)
        keys = np.array([make_key(file_identity(folder / shard)) for shard in shards], "S16")

        def scan(places: list[int]) -> Iterator[np.ndarray]:
            log.info(f"Indexing {len(places):,} shards, once.")
            for place in places:
                yield np.frombuffer(json.dumps(_scan(folder / shards[place], wanted)).encode(), np.uint8)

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
    words = re.findall("[a-z]+", _shard_name(member.name).lower())
    return next((SPLIT_NAMES[word] for word in words[::-1] if word in SPLIT_NAMES), None)


def _is_withheld(member: Member) -> bool:
    """Published test shards mark that with the class -1."""
    return member.labels == ["-1"] and _split(member) == "test"


def _index(root: Path, members: list[Member], **labelling: Any) -> Index:
    places = np.array([(member.offset, member.size) for member in members])
    return Index.of(root, [member.name for member in members], member=places, **labelling)


def _named(root: Path, labels: list[str]) -> list[str]:
    """Class numbers, from 0, are the lines of a `classes.txt` where there is one."""
    path = (root if root.is_dir() else root.parent) / "classes.txt"
    if not (path.is_file() and all(map(str.isdecimal, labels))):
        return labels
    names = [line.strip() for line in plain_label(read_text(path, 1 << 24)).strip().splitlines()]
    require(max(map(int, labels)) < len(names), f"{path} has no line for the class {max(map(int, labels))}.")
    return [names[int(label)] for label in labels]


def _scan(path: Path, wanted: Sequence[str] | None) -> tuple[list[Member], bool]:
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
                key, suffix = os.path.splitext(member.name)[0], suffix_of(member.name)
                if not member.isfile() or os.path.basename(key).startswith("."):
                    continue
                if suffix in IMAGES.suffixes:
                    require(
                        key not in images, f"{path} has two images for the key {key}. Give each its own key."
                    )
                    images[key] = member
                elif suffix[1:] in ("json", *(wanted or LABEL_NAMES)) and member.size <= MAX_LABEL_BYTES:
                    file.seek(member.offset_data)
                    fields[key] |= _fields(suffix[1:], file.read(member.size))
            file.seek(shard.offset)  # tarfile takes a damaged header for the end
            is_whole = file.read(tarfile.BLOCKSIZE) == bytes(tarfile.BLOCKSIZE)
    if images and not is_whole:
        images.popitem()  # it or its label may be cut
    members = []
    for key, image in images.items():
        names = wanted or [name for name in LABEL_NAMES if name in fields[key]][:1]
        labels = [fields[key][name] for name in names] if names and fields[key].keys() >= set(names) else None
        members.append(Member(image.name.removeprefix("./"), image.offset_data, image.size, labels))
    return members, is_whole


def _fields(extension: str, content: bytes) -> dict[str, str]:
    """What a member says, by name. A list of tags is joined as a table would hold it."""
    try:
        text = content.decode("utf-8-sig").strip()
        found = dict(json.loads(text)) if extension == "json" else {extension: text}
    except (ValueError, TypeError):  # its image is then reported for having no label
        return {}
    texts = {
        name: "".join(f"{item}|" for item in v) if isinstance(v, list) else v for name, v in found.items()
    }
    return {name: plain_label(str(text)) for name, text in texts.items() if text is not None}

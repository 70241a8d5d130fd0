"""Images in TFRecord shards, without TensorFlow. Once indexed, a record is sampled like any file.

A record is its length (8 bytes), a checksum of that (4), a serialised `Example`, and its checksum (4).
"""

import logging
import os
import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from project.core.errors import UnreadableError, UserError, import_extra, require, some
from project.core.files import read_text, reading
from project.core.text import plain_label
from project.data.folders import SPLIT_NAMES, entries, suffix_of
from project.data.index import Index
from project.data.sources.source import Source
from project.data.store import Store, file_identity, make_key

log = logging.getLogger(__name__)
IMAGE_KEY, LABEL_KEY = "image/encoded", "image/class/label"
HEADER, FOOTER = struct.Struct("<QI"), struct.Struct("<I")
MAX_RECORD, MAX_CLASSES = 1 << 30, 1_000_000
# In place of a label.
DAMAGED, REST_LOST, INCOMPLETE = range(-(2**62), -(2**62) + 3)
FAULTS = {
    DAMAGED: "is damaged",
    REST_LOST: "is truncated or damaged, and so is all after it (a compressed shard must be unpacked)",
    INCOMPLETE: f"lacks {IMAGE_KEY} or {LABEL_KEY}",
}


class TFRecordShards(Source):
    """A row for each record, named `shard@offset`. `report` hears of those that are damaged."""

    def __init__(self, label_offset: int, cache_dir: Path, report: Callable[[str], None]) -> None:
        self.label_offset, self.cache_dir, self.report = label_offset, cache_dir, report

    def recognises(self, root: Path) -> bool:
        return root.is_dir() and any(_is_shard(entry.name) and entry.is_file() for entry in entries(root))

    def read(self, root: Path) -> Index:
        shards = [entry.name for entry in entries(root) if _is_shard(entry.name) and entry.is_file()]
        store = Store(self.cache_dir / "records", np.int64)
        keys = np.array([make_key(file_identity(root / shard)) for shard in shards], "S16")
        if len(missing := store.find(keys).missing):
            log.info(f"Indexing {len(missing):,} shards, once.")
        # The first row keeps the array of an empty shard from being empty.
        tables = store.fill(
            keys, lambda places: (np.array([(0, 0), *_scan(root / shards[n])]) for n in places)
        )
        names, labels, splits = [], [], []
        for place, shard in enumerate(shards):
            split = next(
                (SPLIT_NAMES[w] for w in re.split(r"[-_.]", shard.lower())[::-1] if w in SPLIT_NAMES), None
            )
            for offset, label in np.asarray(tables.get(place))[1:].tolist():
                if label in FAULTS:
                    self.report(f"{root / shard}: the record at offset {offset} {FAULTS[label]}.")
                else:
                    names.append(f"{shard}@{offset}")
                    labels.append(label - self.label_offset)
                    splits.append(split)
        require(names, f"The shards in {root} hold no records.")
        classes = _classes(root, set(labels), self.label_offset)
        declared = splits if len(set(splits)) > 1 else None  # one split alone is divided anew
        record = np.ones(len(names), bool)  # a column that keeps data.val_root to this layout
        return Index.of(
            root, names, [classes[n] for n in labels], declared, None, list(classes.values()), record=record
        )

    def open(self, index: Index, row: int) -> bytes:
        shard, _, offset = str(index.path(row)).rpartition("@")
        try:
            with open(shard, "rb") as file:
                file.seek(int(offset))
                found = _read_record(file)
        except OSError as error:
            raise UnreadableError(f"{shard} cannot be read: {error.strerror}.") from error
        if isinstance(found, int):
            raise UnreadableError(f"{shard}: the record at offset {offset} {FAULTS[found]}.")
        return found[0]

    def identity(self, index: Index, row: int) -> tuple[object, ...]:
        path = str(index.path(row))
        return path, *file_identity(path.rpartition("@")[0])[1:]


def _is_shard(name: str) -> bool:
    if suffix_of(name):
        return bool(re.search(r"\.tfrec(ords?)?(-[0-9]+-of-[0-9]+)?$", name.lower()))
    return bool(re.search(r"^(train|validation|test)-|_(train|validation|test)_", name.lower()))


def _classes(root: Path, labels: set[int], offset: int) -> dict[int, str]:
    """Names by label, from a `labels.txt` with lines such as `rose` or `2:rose`."""
    lowest, highest, path = min(labels), max(labels), root / "labels.txt"
    require(
        lowest >= 0, f"{root} has the label {lowest + offset}, which is below data.label_offset ({offset})."
    )
    if not path.is_file():
        require(highest < MAX_CLASSES, f"{root} has the label {highest}; the limit is {MAX_CLASSES:,}.")
        if lowest > 0:
            log.warning(f"{root} has no label below {lowest + offset}. Should data.label_offset be that?")
        return {number: str(number) for number in range(highest + 1)}
    lines = [line.strip() for line in plain_label(read_text(path, 1 << 26)).splitlines() if line.strip()]
    numbered = [re.fullmatch(r"([0-9]{1,9})\s*:\s*(.+)", line) for line in lines]
    listed = sorted((int(m[1]), m[2]) for m in numbered if m) if all(numbered) else list(enumerate(lines))
    # The file may count as the shards do, and may then name a background that the offset leaves out.
    own_numbers = all(numbered) or lines[0].lower() == "background"
    first = offset if own_numbers and highest + offset in dict(listed) else 0
    classes = {number - first: name for number, name in listed if number >= first}
    if unnamed := sorted(labels - set(classes)):
        raise UserError(
            f"{path} names {len(classes)} classes, but not the labels {some([n + offset for n in unnamed])}. "
            "If the shards count from 1, set --data.label_offset 1."
        )
    require(len(set(classes.values())) == len(classes), f"{path} names a class twice.")
    return classes


def _scan(path: Path) -> Iterator[tuple[int, int]]:
    """Each record's offset, and its label or its fault."""
    with reading(path), path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        while (offset := file.tell()) < size:
            found = _read_record(file)
            yield offset, found if isinstance(found, int) else found[1]
            if found == REST_LOST:
                return


def _read_record(file: BinaryIO) -> tuple[bytes, int] | int:
    """The next record's image and label, or its fault."""
    header = file.read(HEADER.size).ljust(HEADER.size)
    length, checksum = HEADER.unpack(header)
    if checksum != _checksum(header[:8]) or length > MAX_RECORD:
        return REST_LOST
    content, footer = file.read(length), file.read(FOOTER.size)
    if len(footer) < FOOTER.size:
        return REST_LOST
    if FOOTER.unpack(footer)[0] != _checksum(content):
        return DAMAGED
    example = _extra("tfrecord.example_pb2").Example
    try:
        features = example.FromString(content).features.feature
        return features[IMAGE_KEY].bytes_list.value[0], features[LABEL_KEY].int64_list.value[0]
    except (IndexError, _extra("google.protobuf.message").DecodeError):
        return INCOMPLETE


def _checksum(content: bytes) -> int:
    crc = _extra("crc32c").crc32c(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _extra(module: str) -> Any:
    return import_extra(module, "tfrecord", "Reading TFRecord shards")

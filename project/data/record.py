"""A run's record of its samples. With it, data that has moved, grown or been sorted still gives that run."""

import hashlib
import logging
import os
import unicodedata
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from project.core.errors import require
from project.data.index import SPLITS, UNASSIGNED, Index, Rows

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Record:
    identities: Rows  # a hash of each sample's name, in the run's order
    splits: NDArray[np.int8]
    labels: Rows | None = None  # a hash of each sample's label; format 1 has neither this nor the order
    folder: bytes = b""  # what the names begin with, where all are absolute paths

    @classmethod
    def of(cls, index: Index, labels: Rows) -> "Record":
        return cls(_identities(index), index.splits.copy(), labels, _common_folder(index))

    def __eq__(self, other: object) -> bool:
        return all(np.array_equal(getattr(self, n), getattr(other, n)) for n in ("identities", "splits"))

    def to_state(self) -> dict[str, Any]:
        arrays = {name: torch.from_numpy(getattr(self, name)) for name in ("identities", "splits", "labels")}
        return arrays | {"folder": os.fsdecode(self.folder)}

    @classmethod
    def all_in(cls, state: dict[str, Any]) -> list["Record"]:
        """Those in a data module's state: one, or one for each machine that has files of its own."""
        if by_split := state.get("splits"):  # format 1
            splits = np.repeat(list(map(SPLITS.index, by_split)), list(map(len, by_split.values())))
            return [cls(torch.cat(list(by_split.values())).numpy(), splits.astype(np.int8))]
        return [
            cls(
                own["identities"].numpy(),
                own["splits"].numpy(),
                own["labels"].numpy(),
                os.fsencode(own["folder"]),
            )
            for own in state.get("records", ())
        ]

    def places(self, index: Index) -> Rows:
        """Where each of the index's samples stands in this record, or -1."""
        places = self._find(_identities(index))
        if (places < 0).all() and self.folder:  # the files may have moved, and their table been updated
            places = self._find(_identities(index, _common_folder(index), self.folder))
        if (places < 0).any() and not (places[np.char.count(index.names, b"/") > 0] >= 0).any():
            # Format 2 on Windows recorded a table's paths with backslashes.
            as_then = self._find(_identities(replace(index, names=np.char.replace(index.names, b"/", b"\\"))))
            places = np.maximum(places, as_then)
        return places

    def lost(self, index: Index, split: str) -> int:
        return int((self.splits == SPLITS.index(split)).sum()) - len(index.rows(split))

    def _find(self, identities: Rows) -> Rows:
        order = np.argsort(self.identities, kind="stable")
        places = order[self.identities.searchsorted(identities, "right", order) - 1]
        return np.where(self.identities[places] == identities, places, -1)


def _best_match(index: Index, records: list[Record]) -> tuple[Record, Rows]:
    """This machine's record, and the places of the index's samples in it."""

    def mismatches(found: tuple[Record, Rows]) -> int:
        return len(found[0].identities) + len(index) - 2 * int((found[1] >= 0).sum())

    return min(((record, record.places(index)) for record in records), key=mismatches)


def recorded_splits(index: Index, records: list[Record]) -> NDArray[np.int8]:
    """Each sample's split in a run. It is UNASSIGNED where the run did not have the sample."""
    if not records:
        return np.full_like(index.splits, UNASSIGNED)
    record, places = _best_match(index, records)
    return np.where(places >= 0, record.splits[places], UNASSIGNED).astype(np.int8)


def apply_record(index: Index, labels: Rows, records: list[Record]) -> tuple[Index, Record, bool]:
    """The samples that a run recorded, in its splits and its order; its record; and whether any differ."""
    record, places = _best_match(index, records)
    root, rows = index.roots[0], np.flatnonzero(places >= 0)
    require(
        len(rows),
        f"{root} has none of the run's samples, which are known by their paths; it has {index.name(0)}. "
        "Give them their earlier paths (a link will do), or start a new run from this one with --init_from.",
    )
    new, changed = len(index) - len(rows), 0
    if new:
        log.warning(f"{root} has gained {new} samples that are new to the run. They are left out.")
    if record.labels is not None:
        rows = rows[np.argsort(places[rows])]
        if changed := int((labels[rows] != record.labels[places[rows]]).sum()):
            log.warning(f"{root}: {changed} samples have another label than before, so results will differ.")
    index = index.take(rows)
    index.splits[:] = record.splits[places[rows]]
    return index, record, bool(new or changed or len(rows) < len(record.identities))


def label_hashes(index: Index) -> Rows:
    if index.values is not None:
        return hashes(list(map(os.fsencode, index.all_labels())))
    return hashes([*map(os.fsencode, index.classes), b""])[index.labels]


def hashes(texts: list[bytes]) -> Rows:
    digests = (hashlib.blake2b(text, digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), np.int64).copy()


def _identities(index: Index, folder: bytes = b"", earlier_folder: bytes = b"") -> Rows:
    names = (_composed(earlier_folder + name.removeprefix(folder)) for name in index.names.tolist())
    return hashes([b"%d:%b" % pair for pair in zip(index.origins.tolist(), names, strict=True)])


def _composed(name: bytes) -> bytes:
    return name if name.isascii() else os.fsencode(unicodedata.normalize("NFC", os.fsdecode(name)))


def _common_folder(index: Index) -> bytes:
    names = index.names.tolist()
    if not all(map(os.path.isabs, names)):
        return b""
    return os.path.join(os.path.commonpath([os.path.dirname(min(names)), os.path.dirname(max(names))]), b"")

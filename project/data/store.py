"""Arrays on disk, found by a key of all that determines them. The folder may be deleted at any time.

Each writer appends to a file of its own, and lists there only what has been synced. So several runs can
fill one store at once, and one that is killed loses a few seconds of work.
"""

import hashlib
import math
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from project.core.errors import UserError, require
from project.core.files import atomic, writing

LAYOUT_VERSION = 3  # raise it when decoding or preprocessing changes, and every entry is made anew
COMMIT_SECONDS = 5.0
MAX_LOOKUPS = 6
ENTRY = np.dtype([("key", "S16"), ("offset", "<i8"), ("ndim", "u1"), ("shape", "<i8", 3)])
Keys = NDArray[np.bytes_]


def make_key(*parts: object) -> bytes:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()


def file_identity(path: Path | str) -> tuple[object, ...]:
    """Changes when a file does. The change time catches a copy that kept the size and the modified time."""
    try:
        status = os.stat(path)
    except OSError:
        return (str(path),)  # whoever reads it reports why
    return os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Entries:
    """The arrays of a list of keys, memory-mapped, so that workers and processes share them."""

    def __init__(
        self, files: list[Path], dtype: np.dtype[Any], file_ids: NDArray[Any], table: NDArray[Any]
    ) -> None:
        self.files, self.dtype, self.file_ids, self.table = files, dtype, file_ids, table
        # Mapped now, because a mapping outlives the deletion of its file.
        # Read-only, because Linux refuses a writable copy of a file that is larger than its memory.
        self.maps: dict[int, NDArray[np.uint8]] = {}
        for number in np.unique(file_ids[file_ids >= 0]).tolist():
            with suppress(FileNotFoundError):
                self.maps[number] = np.memmap(files[number], np.uint8, "r").view(np.ndarray)
        self.holds = np.isin(file_ids, list(self.maps))
        self.missing = np.flatnonzero(~self.holds)

    def get(self, place: int) -> NDArray[Any] | None:
        """A read-only view. `torch.tensor` copies it; `torch.from_numpy` would let a write crash."""
        if (file_id := int(self.file_ids[place])) not in self.maps:
            return None
        _, offset, ndim, shape = self.table[place].item()
        return np.ndarray(shape[:ndim], self.dtype, self.maps[file_id], offset)

    def require_not_deleted(self, place: int) -> None:
        """A worker that is spawned maps the files anew, and cannot make what has gone by then."""
        require(
            self.file_ids[place] < 0 or self.get(place) is not None,
            "The cache was deleted while it was in use. Continue the run, and it is built again.",
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Entries, (self.files, self.dtype, self.file_ids, self.table)


class Store:
    """The entries that were made by one `recipe`: everything that determines them, except their source."""

    def __init__(self, folder: Path, dtype: type, *recipe: object) -> None:
        self.folder = folder / make_key(LAYOUT_VERSION, np.dtype(dtype).str, *recipe).hex()
        self.dtype = np.dtype(dtype)

    def find(self, keys: Keys) -> Entries:
        files: list[Path] = []
        file_ids, table = np.full(len(keys), -1, np.int32), np.zeros(len(keys), ENTRY)
        order = np.argsort(keys)
        for listing in sorted(self.folder.glob("*.npy")):
            if (listed := self._read_listing(listing)) is None:
                continue
            listed = listed[np.argsort(listed["key"])]
            places = np.empty(len(keys), np.int64)
            places[order] = listed["key"].searchsorted(keys[order]).clip(max=len(listed) - 1)
            hits = (listed["key"][places] == keys) & (file_ids < 0)
            file_ids[hits], table[hits] = len(files), listed[places[hits]]
            files.append(listing.with_suffix(".bin"))
        return Entries(files, self.dtype, file_ids, table)

    def lookups(self, keys: Keys) -> Iterator[Entries]:
        """For a loop that makes what is missing until nothing is, since it may be deleted meanwhile."""
        for _ in range(MAX_LOOKUPS):
            yield self.find(keys)
        raise UserError(f"What is cached in {self.folder} keeps vanishing. Choose another data.cache_dir.")

    def fill(self, keys: Keys, make: Callable[[list[int]], Iterable[NDArray[np.number] | None]]) -> Entries:
        """Find the keys' arrays, after making those of the places that lack one. None leaves a place out."""
        left_out: set[int] = set()
        for entries in self.lookups(keys):
            if not (lacking := [place for place in entries.missing.tolist() if place not in left_out]):
                break
            with self.writer() as add:
                for place, array in zip(lacking, make(lacking), strict=True):
                    if array is None:
                        left_out.add(place)
                    else:
                        add(keys[place], array)
        return entries

    def free_bytes(self) -> int:
        existing = next(path for path in (self.folder, *self.folder.parents) if path.exists())
        return shutil.disk_usage(existing).free

    def _read_listing(self, listing: Path) -> NDArray[Any] | None:
        with suppress(OSError, ValueError, EOFError):  # what is damaged or gone is made again
            listed = np.load(listing)
            ends = listed["offset"] + listed["shape"].prod(1) * self.dtype.itemsize
            whole = listed[ends <= listing.with_suffix(".bin").stat().st_size]
            return whole if len(whole) else None
        return None

    @contextmanager
    def writer(self) -> Iterator[Callable[[bytes, NDArray[Any]], None]]:
        """Gives a function that adds an array of up to three dimensions under a key."""
        shard = _Shard(self.folder, self.dtype)
        try:
            yield shard.add
        finally:
            shard.close()


class _Shard:
    def __init__(self, folder: Path, dtype: np.dtype[Any]) -> None:
        self.folder, self.dtype = folder, dtype
        self._background = ThreadPoolExecutor(1)  # syncing a few seconds of pixels takes seconds itself
        self._listing: Future[None] | None = None
        self._start()

    def _start(self) -> None:
        self.path = self.folder / f"{time.time_ns()}-{secrets.token_hex(4)}.bin"
        self.file: BinaryIO | None = None
        self.listed = np.zeros(0, ENTRY)
        self.pending: list[tuple[Any, ...]] = []
        self.committed_at = time.monotonic()

    def add(self, key: bytes, array: NDArray[Any]) -> None:
        require(array.ndim <= 3, f"A cache holds arrays of up to three dimensions, not {array.shape}.")
        with writing(self.path):
            if self.file is None:
                self.folder.mkdir(parents=True, exist_ok=True)
                self.file = self.path.open("wb")
            offset = self.file.tell()
            self.file.write(np.ascontiguousarray(array, self.dtype).data)
            self.pending.append((key, offset, array.ndim, (*array.shape, 1, 1, 1)[:3]))
            if time.monotonic() - self.committed_at > COMMIT_SECONDS:
                self._commit(self.file)

    def _commit(self, file: BinaryIO) -> None:
        self._wait()
        if not self.path.exists():  # deleted: all that is still to come would be lost with it
            file.close()
            self._start()
            return
        file.flush()
        self.listed, self.pending = np.concatenate([self.listed, np.array(self.pending, ENTRY)]), []
        self._listing, self.committed_at = self._background.submit(self._list, file), time.monotonic()

    def _list(self, file: BinaryIO) -> None:
        os.fsync(file.fileno())
        try:
            with atomic(self.path.with_suffix(".npy")) as listing:
                np.save(listing, self.listed)
        except UserError:
            if self.path.exists():  # or else it was deleted meanwhile, which the next commit sees to
                raise

    def _wait(self) -> None:
        if self._listing:
            self._listing.result()

    def close(self) -> None:
        if self.file is not None:
            with writing(self.path), self.file, self._background:
                self._commit(self.file)
                self._wait()


@dataclass
class CacheJob:
    """Entries that a data module wants in a store. The `FillCaches` callback sees to it."""

    title: str
    store: Store
    keys: Keys
    # An estimate: for each key, for all alike, or a function from places in `keys` to their sum.
    entry_bytes: NDArray[Any] | float | Callable[[NDArray[np.int64]], float]
    # Takes places in `keys`, and yields each with its array. It yields None now and then during a long one.
    produce: Callable[[NDArray[np.int64]], Iterable[tuple[int, NDArray[Any]] | None]]
    use: Callable[[Entries], None]

    def estimate_bytes(self, places: NDArray[np.int64]) -> int:
        if callable(self.entry_bytes):
            return math.ceil(self.entry_bytes(places))
        return math.ceil(np.broadcast_to(self.entry_bytes, len(self.keys))[places].sum())

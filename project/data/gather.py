"""Reading a whole batch from a cache in one indexing."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from rich.filesize import decimal
from torch import Tensor

from project.core.batches import send
from project.data.index import Rows
from project.data.store import Entries

log = logging.getLogger(__name__)
GPU_SHARE = 0.25  # of the free memory; what training will need is not known yet
OTHER_BYTES = 10**9
CHUNK_BYTES = 1 << 26


class CachedArray:
    """Some of a cache's entries, as one array of items of one shape.

    An entry is one item, such as an image, or `counts` of them, such as a video's steps. Its first begins
    after `skip` bytes.
    """

    def __init__(
        self, entries: Entries, places: Rows, shape: Sequence[int], counts: Rows | int = 1, skip: int = 0
    ) -> None:
        self.entries, self.shape = entries, tuple(shape)
        self.item_bytes = math.prod(shape) * entries.dtype.itemsize
        counts = np.where(entries.holds[places], counts, 0)
        self._first = np.full(len(entries.holds), -1)  # the first item of each place
        self._first[places] = np.where(counts, np.cumsum(counts) - counts, -1)
        owners = np.repeat(places, counts)
        self._file_ids, within = entries.file_ids[owners], np.arange(len(owners)) - self._first[owners]
        self._offsets = entries.table["offset"][owners] + skip + within * self.item_bytes
        self.nbytes = len(owners) * self.item_bytes
        self.resident: Tensor | None = None

    def holds(self, places: Rows) -> bool:
        return bool(places.min() >= 0 and self._first[places].min() >= 0 and self.entries.holds[places].all())

    def take(self, places: Rows, within: Rows | int = 0) -> Tensor:
        """A copy of one item of each place, from the device that it stays on or else from the files."""
        items = self._first[places] + within
        if self.resident is None:
            return self._read(items)
        return self.resident.index_select(0, send(items, self.resident.device))

    def keep_on(self, device: torch.device) -> None:
        items = np.arange(len(self._offsets))
        resident = torch.empty(len(items), *self.shape, dtype=self._read(items[:0]).dtype, device=device)
        step = max(CHUNK_BYTES // self.item_bytes, 1)  # so that the host never holds all of it
        for start in range(0, len(items), step):
            resident[start : start + step] = self._read(items[start : start + step])
        self.resident = resident

    def _read(self, items: Rows) -> Tensor:
        file_ids, offsets = self._file_ids[items], self._offsets[items]
        content = np.empty((len(items), self.item_bytes), np.uint8)
        for file_id in np.unique(file_ids).tolist():
            own = file_ids == file_id
            found = sliding_window_view(self.entries.maps[file_id], self.item_bytes)[offsets[own]]
            if own.all():
                content = found
            else:
                content[own] = found
        return torch.from_numpy(content.view(self.entries.dtype).reshape(-1, *self.shape))

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"resident": None}  # a spawned worker reads the files


def keep_resident(arrays: Sequence[CachedArray], device: torch.device, limit_gb: float | None) -> bool:
    """Keep all of the arrays on the device, or none if they do not fit. Say and return which it is."""
    size, room = sum(array.nbytes for array in arrays), float(OTHER_BYTES)
    if limit_gb is not None:
        room = limit_gb * 1e9
    elif device.type == "cuda":
        room = GPU_SHARE * torch.cuda.mem_get_info(device)[0]
    obstacle = f"data.resident_gb lets {decimal(int(room))} stay on {device}" if size > room else ""
    try:
        if not obstacle and device.type != "cpu":  # a CPU's memory already holds the mapped files
            for array in arrays:
                array.keep_on(device)
    except torch.OutOfMemoryError:
        obstacle = f"they do not fit on {device}"
        for array in arrays:
            array.resident = None
    place = f"are read from disk: {obstacle}" if obstacle else f"stay on {device}"
    log.info(f"Cache       {decimal(size)} {place}")
    return not obstacle

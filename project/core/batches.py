"""Looking into a batch of any shape: a tensor, or tuples, lists, dicts and objects of them."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

MAX_DEPTH = 5  # an object may refer to anything


def _leaves(batch: object, depth: int = 0) -> Iterator[object]:
    if is_dataclass(batch):
        batch = [getattr(batch, field.name) for field in fields(batch)]
    elif hasattr(batch, "__dict__") and not isinstance(batch, Tensor | Mapping | list | tuple):
        batch = vars(batch)
    if not isinstance(batch, Mapping | list | tuple):
        yield batch
    elif depth < MAX_DEPTH:
        for item in batch.values() if isinstance(batch, Mapping) else batch:
            yield from _leaves(item, depth + 1)


def rows_of(batch: object) -> Tensor | None:
    """The rows of a `DataModule`'s index that a batch of it holds."""
    return batch.get("index") if isinstance(batch, dict) and "unreadable" in batch else None


def count_samples(batch: object) -> int:
    """The length of the first tensor, as Lightning takes it."""
    if (rows := rows_of(batch)) is not None:
        return len(rows)
    return next((len(leaf) for leaf in _leaves(batch) if isinstance(leaf, Tensor) and leaf.ndim), 1)


def fingerprint(batch: object, values: int = 64) -> int:
    """A checksum of about so many evenly spaced values of each part. It is 0 if no part can be read."""
    checksum = 0
    for leaf in _leaves(batch):
        is_readable = isinstance(leaf, Tensor) and leaf.is_cpu and leaf.layout == torch.strided
        if is_readable or isinstance(leaf, np.ndarray):
            flat = leaf.ravel()  # type: ignore[attr-defined]
            leaf = flat[:: len(flat) // values + 1].tolist()
        if isinstance(leaf, list | str | bytes | int | float):
            checksum = zlib.crc32(repr(leaf).encode(), checksum)
    return checksum


def send(values: NDArray[np.generic] | Tensor, device: torch.device) -> Tensor:
    """To a device, without waiting for the work that it has queued. Only CUDA does that safely."""
    tensor = torch.as_tensor(values)
    pins = device.type == "cuda" and tensor.is_cpu
    return (tensor.pin_memory() if pins else tensor).to(device, non_blocking=device.type == "cuda")

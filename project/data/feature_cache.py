"""A frozen encoder's output for each sample, worked out once: pooled features, maps, or a video's steps."""

import inspect
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import IterableDataset, default_collate, get_worker_info

from project.core.construct import describe, is_plain, source_code
from project.core.errors import UnreadableError, UserError, require
from project.core.seeds import derive_seed, reseed
from project.data.delivery import Delivery
from project.data.encoder import Encoder
from project.data.gather import CachedArray
from project.data.images import stack_pixels
from project.data.index import Index, Rows
from project.data.loader import handover_size, make_loader
from project.data.module import DataModule
from project.data.splits import TRAIN
from project.data.store import CacheJob, Entries, Store, file_identity, make_key
from project.spec import InputSpec

log = logging.getLogger(__name__)
Input = Tensor | Iterator[Tensor]  # a sample, or its steps in pieces of (N, ...)


class Owner(Protocol):
    """What a cache needs of the data module that has it."""

    index: Index
    input_spec: InputSpec
    cache_dir: Path
    delivery: Delivery
    unreadable: dict[int, str]

    def note_unreadable(self, row: int, reason: str) -> None: ...


class Recipe(NamedTuple):
    """All that determines the features, except the sample."""

    shared: Sequence[object]
    views: Sequence[Sequence[object]]  # the plain view's first


class FeatureCache:
    """Features of up to three dimensions, whose shape may differ between samples.

    Make one in `cache_jobs` and yield its `job()`. Then `get` a sample's features in `load`.

    Args:
        data: The data module.
        rows: As `cache_jobs` is given them.
        encoder: Likewise.
        inputs: A method from a row and a view to the encoder's input, such as (C, H, W) uint8 pixels.
        views: Augmented views of each training sample, beside view 0. The generators are seeded for each.
        half: Store 16 bits a number. They are read as float32.
        identity: From a row to a value that changes when the sample does. Unset, its file is looked at.
        recipe: Unset, features are made anew when the encoder changes, or the module's code or arguments do.
        lengths: The number of each row's steps, where `inputs` yields them a few at a time.
    """

    entries: Entries
    array: CachedArray | None = None  # the entries or their steps, if they are all of one shape

    def __init__(
        self,
        data: Owner,
        rows: Rows,
        encoder: Encoder,
        inputs: Callable[[int, int], Input],
        views: int = 0,
        half: bool = False,
        identity: Callable[[int], object] | None = None,
        recipe: Recipe | None = None,
        lengths: Rows | None = None,
    ) -> None:
        self.data, self.inputs, self.lengths, self._encoder = data, inputs, lengths, encoder
        self._index, self._spec = data.index, data.input_spec
        recipe = recipe or _own_recipe(data, encoder, inputs, views)
        identity = identity or _by_file(data.index, rows)
        self.store = Store(data.cache_dir / "features", np.float16 if half else np.float32, *recipe.shared)
        # A row's views have neighbouring places.
        counts = np.where(data.index.splits[rows] == TRAIN, 1 + views, 1)
        self.rows, self.first = np.repeat(rows, counts), np.full(len(data.index), -1)
        self.first[rows] = np.cumsum(counts) - counts
        samples = zip(map(identity, rows.tolist()), counts.tolist(), strict=True)
        self.keys = np.array([make_key(own, *view) for own, n in samples for view in recipe.views[:n]], "S16")

    def job(self) -> CacheJob:
        return CacheJob("features", self.store, self.keys, self._estimate_bytes, self._produce, self._use)

    def get(self, row: int, view: int = 0, steps: Rows | slice = slice(None)) -> Tensor | None:
        """None for a sample that has to be decoded, such as one of the test split."""
        if not self._is_current() or self.first[row] < 0:
            return None
        place = self.first[row] + view
        if view < 0 or place >= len(self.rows) or self.rows[place] != row:
            raise IndexError(f"Row {row} has no view {view}. Only training samples have any but 0.")
        if (features := self.entries.get(place)) is not None:
            return torch.tensor(features[steps], dtype=torch.float32)
        self.entries.require_not_deleted(place)
        if row not in self.data.unreadable:  # another process has met it; reading it raises the reason
            for _ in self._input(place):
                pass
        vague = f"{self._index.path(row)} could not be read when it was to be cached."
        raise UnreadableError(self.data.unreadable.get(row, vague))

    def gather(self, rows: Rows, views: Rows | int = 0, steps: Rows | None = None) -> Tensor | None:
        """The rows' features, or (B, T) steps of them, in one tensor. None if they must be got one by one."""
        if not self._is_current() or self.array is None or (first := self.first[rows]).min() < 0:
            return None
        if not self.array.holds(places := first + views):
            return None
        if steps is None:
            return self.array.take(places).float()
        return self.array.take(places.repeat(steps.shape[1]), steps.ravel()).unflatten(0, steps.shape).float()

    def _is_current(self) -> bool:
        """The data module may since have been given other samples, or another model."""
        return self.data.index is self._index and self.data.input_spec is self._spec

    def _use(self, entries: Entries) -> None:
        self.entries, places = entries, np.flatnonzero(entries.holds)
        shapes, step_axes = entries.table["shape"][places], int(self.lengths is not None)
        if len(places) and (shapes == shapes[0])[:, step_axes:].all():
            shape = shapes[0, step_axes : entries.table["ndim"][places[0]]].tolist()
            self.array = CachedArray(entries, places, shape, shapes[:, 0] if step_axes else 1)
            self.data.delivery.keep_resident([self.array])

    def _input(self, place: int) -> Input:
        row = int(self.rows[place])
        if view := int(place - self.first[row]):
            reseed(view_seed(self._index, row, view))
        return self.inputs(row, view)

    @cached_property
    def _item_sizes(self) -> tuple[int, int]:
        """The bytes of an input and of its features, going by the first readable sample or step."""
        for row in self.rows[:: len(self.rows) // 32 + 1].tolist():
            with suppress(UnreadableError):
                found = self.inputs(row, 0)
                item = found[None] if isinstance(found, Tensor) else next(found)[:1]
                return item.nbytes, self._encoder(item).numel() * self.store.dtype.itemsize
        return 1, 0

    def _estimate_bytes(self, places: Rows) -> float:
        count = len(places) if self.lengths is None else self.lengths[self.rows[places]].sum()
        return count and count * self._item_sizes[1]

    def _produce(self, places: Rows) -> Iterator[tuple[int, NDArray[np.float32]] | None]:
        if not len(places):
            return
        encoder, workers, largest = self._encoder, self.data.delivery.workers(), np.finfo(np.float16).max
        if encoder.precision != "float32":
            log.info(f"They are worked out in {encoder.precision}; see data.cache_precision.")
        size = handover_size(self._item_sizes[0], len(places), workers) if self.lengths is None else 1
        pieces, workers = _Pieces(self._input, places, size), min(workers, math.ceil(len(places) / size))
        begun: dict[int, list[NDArray[np.float32]]] = defaultdict(list)
        loader = make_loader(pieces, None, workers, pin=encoder.device.type == "cuda")
        for (own, state), features in encoder.stream(loader):
            if self.store.dtype == np.float16 and (np.abs(features) > largest).any():
                raise UserError(f"The features go beyond {largest:,.0f}. Cache them without half=True.")
            if state == "whole":
                yield from zip(own.tolist(), features, strict=True)
            elif state == "piece":
                begun[own[0]].append(features)
                yield None
            elif state == "end":
                yield int(own[0]), np.concatenate(begun.pop(own[0]))
            elif isinstance(state, UnreadableError):
                begun.pop(own[0], None)
                self.data.note_unreadable(int(self.rows[own[0]]), str(state))
            else:
                raise state

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_encoder": None}  # a spawned worker needs no model


def view_seed(index: Index, row: int, view: int) -> int:
    return derive_seed(index.name(row), view)  # not the run's seed, so that runs share views


def _own_recipe(data: Owner, encoder: Encoder, inputs: object, views: int) -> Recipe:
    common = inspect.signature(DataModule).parameters  # these choose samples, and change none
    arguments = [item for item in sorted(describe(data)["init_args"].items()) if item[0] not in common]
    for name, value in arguments:
        require(
            is_plain(value), f"Caching needs a data.{name} whose settings are known: name it in a config."
        )
    code = source_code(data), source_code(getattr(inputs, "__func__", inputs))
    return Recipe((encoder.fingerprint(), data.input_spec, arguments, code), [[n] for n in range(1 + views)])


def _by_file(index: Index, rows: Rows) -> Callable[[int], object]:
    require(
        any(index.path(row).is_file() for row in rows),
        "These samples are no files. Give FeatureCache an identity that changes when a sample does.",
    )
    return lambda row: file_identity(index.path(row))


Piece = tuple[tuple[Rows, str | UserError], Tensor | None]


class _Pieces(IterableDataset[Piece]):
    """Inputs, each tagged with its places and a state: `whole` samples, a `piece` of one, or its `end`.

    An error travels as a state too: raised in a worker, it would be garbled.
    """

    def __init__(self, read: Callable[[int], Input], places: Rows, size: int) -> None:
        self.read, self.places, self.size = read, places, size

    def __iter__(self) -> Iterator[Piece]:
        worker, starts = get_worker_info(), range(0, len(self.places), self.size)
        for start in starts[worker.id :: worker.num_workers] if worker else starts:
            yield from self._handover(self.places[start : start + self.size])

    def _handover(self, places: Rows) -> Iterator[Piece]:
        whole = {}
        for place in places.tolist():
            try:
                if isinstance(found := self.read(place), Tensor):
                    whole[place] = found
                else:
                    yield from (((np.array([place]), "piece"), piece) for piece in found)
                    yield (np.array([place]), "end"), None
            except UserError as error:
                yield (np.array([place]), error), None
        for shape, run in groupby(whole, lambda place: whole[place].shape):
            alike, stack = list(run), stack_pixels if len(shape) == 3 else default_collate
            yield (np.array(alike), "whole"), stack([whole[place] for place in alike])

"""From a draw of rows to a batch, in this process or in a worker."""

import gc
from collections.abc import Callable, Iterable, Iterator, Mapping
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, default_convert
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from project.core.errors import UnreadableError, UserError
from project.core.machine import available_cores
from project.core.seeds import reseed
from project.core.signals import WorkerContext, WorkerShield
from project.data.index import Rows
from project.data.sampler import Draw
from project.spec import Batch

Sample = dict[str, Any]
MAX_STAND_INS = 100
HANDOVER_BYTES, MAX_HANDOVER, MIN_HANDOVERS = 8e6, 512, 8


class Batches(Dataset[Batch]):
    """Loads whole batches. A user's error travels in the batch: raised in a worker, it would be garbled.

    An unreadable sample is left out and listed under `unreadable`. With `stand_ins`, the next readable one
    of those rows takes its place, so that no training batch comes up empty. `gather` may load a draw at once
    instead. Back in the main process, each batch passes through `receive`.
    """

    def __init__(
        self,
        load: Callable[[int], Sample],
        collate: Callable[[list[Sample]], Batch],
        receive: Callable[[Batch], object],
        stand_ins: Rows | None = None,
        gather: Callable[[Rows, Draw], Batch | None] | None = None,
    ) -> None:
        self.load, self.collate, self.receive = load, collate, receive
        self.stand_ins, self.gather = stand_ins, gather

    def __getitem__(self, draw: Draw) -> Batch:
        rows = np.array(draw.rows, np.int64)
        if self.gather and draw.rows and (batch := self.gather(rows, draw)):
            return batch | {"index": torch.from_numpy(rows), "unreadable": {}, "seed": draw.seed}
        return self._one_by_one(draw) | {"seed": draw.seed}

    def _one_by_one(self, draw: Draw) -> Batch:
        samples: list[Sample] = []
        rows: list[int] = []
        unreadable: dict[int, str] = {}
        try:
            for place, drawn in enumerate(draw.rows):
                for row in self._candidates(drawn):
                    if draw.sample_seeds:
                        reseed(draw.sample_seeds[place])
                    try:
                        samples.append(self.load(row))
                    except UnreadableError as error:
                        unreadable[row] = str(error)
                    else:
                        rows.append(row)
                        break
            batch = self.collate(samples) if samples else {}
        except UserError as error:
            return {"error": str(error)}
        index = torch.tensor(rows, dtype=torch.int64)
        return batch | {"index": index, "unreadable": unreadable}

    def _candidates(self, row: int) -> Iterable[int]:
        yield row
        if self.stand_ins is not None:
            start = int(self.stand_ins.searchsorted(row))
            steps = range(start + 1, start + 1 + MAX_STAND_INS)
            yield from self.stand_ins.take(steps, mode="wrap").tolist()
            raise UserError(f"{MAX_STAND_INS} samples in a row are unreadable. Run `check` to list them.")


class _Loader(DataLoader[Any]):
    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        batches = super().__iter__()
        return map(self.dataset.receive, batches) if isinstance(self.dataset, Batches) else batches


def stack(samples: list[Sample], whole: bool = False) -> Batch:
    """Stack numbers, and arrays of one shape. Anything else becomes a list with an item for each sample.

    Dicts and lists stay `whole`, or else are taken apart as torch's `default_collate` does it. What they hold
    never decides that, or a batch whose images happen to have equally many boxes would look unlike the rest.
    """
    return {key: _stack(key, [sample[key] for sample in samples], whole) for key in samples[0]}


def _stack(key: str, items: list[Any], whole: bool) -> object:
    rules = default_collate_fn_map | dict.fromkeys((float, np.float64), _floats)  # MPS has no float64
    if not whole and isinstance(items[0], Mapping | list | tuple):
        try:
            return collate(items, collate_fn_map=rules)
        except RuntimeError as error:
            raise UserError(
                f"The samples differ in the shapes under {key!r}. To get a list with an item for each "
                "sample, set --data.label_kind none, or define `collate`."
            ) from error
    is_numeric = all(isinstance(item, Number | np.bool_ | np.ndarray | torch.Tensor) for item in items)
    if is_numeric and len({getattr(item, "shape", ()) for item in items}) == 1:
        return collate(items, collate_fn_map=rules)
    return default_convert(items)  # arrays become tensors, which follow the batch to its device


def _floats(values: list[float], **_: object) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32)


def suitable_workers(device: torch.device, processes: int) -> int:
    cores = available_cores(processes)
    # On a CPU the model itself needs the cores.
    return cores // 4 if device.type == "cpu" else cores - 1


def handover_size(sample_bytes: float, samples: int, workers: int) -> int:
    """How many samples a worker passes on at once to fill a cache. Each handover costs system calls."""
    each = samples // (MIN_HANDOVERS * max(workers, 1))  # so that all workers end at about the same time
    return max(min(int(HANDOVER_BYTES / sample_bytes), MAX_HANDOVER, each), 1)


def make_loader(
    batches: Dataset[Any],
    draws: Iterable[Any] | None,
    workers: int,
    pin: bool = False,
    persistent: bool = False,
) -> DataLoader[Any]:
    return _Loader(
        batches,
        batch_size=None,
        sampler=draws,
        collate_fn=_unchanged,
        num_workers=workers,
        persistent_workers=persistent and workers > 0,
        pin_memory=pin,
        worker_init_fn=WorkerShield(_start_worker) if workers else None,
        multiprocessing_context=WorkerContext() if workers else None,
        generator=torch.Generator(),  # or starting a loader would draw from the run's random numbers
    )


def _unchanged(batch: Any) -> Any:
    return batch


def _start_worker(_worker: int) -> None:
    gc.freeze()  # or a collection would write to, and so copy, every object that it shares with its parent

import logging
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from rich.filesize import decimal
from torch import Tensor

from project.callbacks.bars import counting
from project.core import ranks, signals
from project.core.errors import Stopped

log = logging.getLogger(__name__)
ROUND_SECONDS = 0.5


class FillCaches(pl.Callback):
    """Makes what the data module's caches lack, once the model is on its device. Processes share the work."""

    def on_fit_start(self, trainer: Any, model: Any) -> None:
        data = trainer.datamodule
        backbone = model.frozen_encoder() if hasattr(model, "frozen_encoder") else None
        encoder = backbone and _HostEncoder(backbone, model.device, model.backbone_device or model.device)
        for job in data.cache_jobs(data.stage_rows("fit"), encoder):
            rank, processes = trainer.global_rank, trainer.world_size
            unreadable = job.keys[:0]
            for attempt, entries in enumerate(job.store.lookups(job.keys)):
                missing = entries.missing[~np.isin(job.keys[entries.missing], unreadable)]
                if attempt == 0:
                    size = decimal(job.estimate_bytes(missing))
                    work = f"{len(missing):,} of {len(job.keys):,} to make, about {size}"
                    found = work if len(missing) else "all there"
                    log.info(f"Cached {job.title}: {found}, in {job.store.folder}")
                elif trainer.num_nodes > 1:  # a machine with its own cache folder lacks the others' share
                    rank, processes = trainer.local_rank, trainer.num_devices
                if not ranks.maximum(len(missing)):
                    break
                # Divided by place in the full list, on which all processes agree.
                failed = _make(job, missing[missing % processes == rank], trainer.is_global_zero)
                # Gathering also waits until every process has listed its entries.
                unreadable = np.concatenate([unreadable, *ranks.gather(job.keys[failed])])
            job.use(entries)


def _make(job: Any, places: Any, show: bool) -> list[int]:
    """Make the entries of `places`, and return the places that could not be made.

    It works in short rounds. Between them the processes share their progress, and any request to stop.
    """
    total, done = sum(ranks.gather(len(places))), set[int]()
    with job.store.writer() as add, counting(f"Caching {job.title}", total, show) as report:
        work: Iterator[Any] = iter(job.produce(places))
        while True:
            deadline, working = time.monotonic() + ROUND_SECONDS, False
            for made in work:
                if made is not None:
                    add(job.keys[made[0]], made[1])
                    done.add(made[0])
                if working := time.monotonic() > deadline:
                    break
            counts, busy = zip(*ranks.gather((len(done), working)), strict=True)
            report(sum(counts))
            if (number := signals.requested()) or not any(busy):
                break
    if number:
        ranks.barrier()  # the first process to exit may end the others, before they have listed their work
        raise Stopped(number)
    return [place for place in places.tolist() if place not in done]


class _HostEncoder:
    """A frozen backbone that takes and gives CPU tensors, in full precision."""

    def __init__(self, backbone: Any, device: torch.device, work_device: str | torch.device) -> None:
        self.backbone, self.device, self.work_device = backbone, device, work_device
        self.width, self.fingerprint = backbone.width, backbone.fingerprint

    def __call__(self, pixels: Tensor) -> Tensor:
        self.backbone.use_fast_copy(self.work_device)
        with torch.no_grad():
            return self.backbone(pixels.to(self.device, non_blocking=True)).float().cpu()

import logging
import time
from collections.abc import Iterator
from typing import Any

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
        shares = [(trainer.global_rank, trainer.world_size)]
        if trainer.num_nodes > 1:  # a machine with its own cache folder will lack the other machines' share
            shares.append((trainer.local_rank, trainer.num_devices))
        for job in data.cache_jobs(data.stage_rows("fit"), encoder):
            entries = job.store.find(job.keys)
            missing = entries.missing
            size = (
                f"{len(missing):,} of {len(job.keys):,} to make, about {decimal(job.estimate_bytes(missing))}"
            )
            log.info(f"Cached {job.title}: {size if len(missing) else 'all there'}, in {job.store.folder}")
            for rank, processes in shares:
                if ranks.largest(len(entries.missing)):
                    # Divided by place in the full list, on which all processes agree.
                    _make(job, entries.missing[entries.missing % processes == rank], trainer.is_global_zero)
                    entries = job.store.find(job.keys)
            job.use(entries)


def _make(job: Any, places: Any, show: bool) -> None:
    """Work in short rounds. Between them the processes share their progress, and any request to stop."""
    total, done = sum(ranks.gather(len(places))), 0
    with job.store.writer() as add, counting(f"Caching {job.title}", total, show) as report:
        work: Iterator[Any] = iter(job.produce(places))
        while True:
            deadline, working = time.monotonic() + ROUND_SECONDS, False
            for made in work:
                if made is not None:
                    add(job.keys[made[0]], made[1])
                    done += 1
                if working := time.monotonic() > deadline:
                    break
            counts, busy = zip(*ranks.gather((done, working)), strict=True)
            report(sum(counts))
            if (number := signals.requested()) or not any(busy):
                break
    ranks.largest(0)  # every process's entries are listed now
    if number:
        raise Stopped(number)


class _HostEncoder:
    """A frozen backbone that takes and gives CPU tensors, in full precision."""

    def __init__(self, backbone: Any, device: torch.device, work_device: str | torch.device) -> None:
        self.backbone, self.device, self.work_device = backbone, device, work_device
        self.width, self.fingerprint = backbone.width, backbone.fingerprint

    def __call__(self, pixels: Tensor) -> Tensor:
        self.backbone.use_fast_copy(self.work_device)
        with torch.no_grad():
            return self.backbone(pixels.to(self.device, non_blocking=True)).float().cpu()

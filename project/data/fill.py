import logging
import time

import numpy as np
import pytorch_lightning as pl
from rich.filesize import decimal

from project.callbacks.bars import counting
from project.core import ranks, signals
from project.core.errors import SharedError, Stopped
from project.core.protocols import datamodule_of
from project.data.encoder import Encoder
from project.data.index import Rows
from project.data.store import CacheJob
from project.engine.internals import forget_train_loader

log = logging.getLogger(__name__)
ROUND_SECONDS = 0.5


class FillCaches(pl.Callback):
    """Makes what the data module's caches lack, once the model is on its device. Processes share the work."""

    def on_fit_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        if not (jobs := getattr(datamodule_of(trainer), "fit_cache_jobs", None)):
            return
        frozen, spec = getattr(model, "frozen_encoder", lambda: None)(), getattr(model, "input_spec", None)
        for job in jobs(None if frozen is None else Encoder(frozen, model.device, spec)):
            fill(job, trainer)
            if trainer.train_dataloader is not None:
                # `estimated_stepping_batches` has started one, whose workers know nothing of the cache.
                trainer.fit_loop.teardown()
                forget_train_loader(trainer)


def fill(job: CacheJob, trainer: pl.Trainer) -> None:
    """Make the job's missing entries, and put all to use. The processes must call this together."""
    rank, processes = trainer.global_rank, trainer.world_size
    unreadable = job.keys[:0]
    for attempt, entries in enumerate(job.store.lookups(job.keys)):
        missing = entries.missing[~np.isin(job.keys[entries.missing], unreadable)]
        if attempt == 0:
            size = decimal(job.estimate_bytes(missing))
            work = f"{len(missing):,} of {len(job.keys):,} to make, about {size}"
            found = work if len(missing) else "all there"
            log.info(f"Cached {job.title}: {found}, in {job.store.folder}")
            _require_room(job, missing)
        elif trainer.num_nodes > 1:  # a machine with its own cache folder lacks the others' share
            rank, processes = trainer.local_rank, trainer.num_devices
        if not ranks.anyone(len(missing)):
            break
        # Divided by place in the full list, on which all processes agree.
        failed = _make(job, missing[missing % processes == rank], trainer.is_global_zero)
        # Gathering also waits until every process has listed its entries.
        unreadable = np.concatenate([unreadable, *ranks.gather(job.keys[failed])])
    job.use(entries)


def _require_room(job: CacheJob, missing: Rows) -> None:
    for needed, free in ranks.gather((job.estimate_bytes(missing), job.store.free_bytes())):
        if needed > free:
            raise SharedError(
                f"The cached {job.title} need about {decimal(needed)}, and {decimal(free)} are free in "
                f"{job.store.folder}. Name a folder on another disk with --data.cache_dir, or set "
                f"--data.cache_{job.title} false."
            )


def _make(job: CacheJob, places: Rows, show: bool) -> list[int]:
    """Make the entries of `places`, and return the places that could not be made.

    It works in short rounds. Between them the processes share their progress, and any request to stop.
    """
    total, done = sum(ranks.gather(len(places))), set[int]()
    with job.store.writer() as add, counting(f"Caching {job.title}", total, show) as report:
        work = iter(job.produce(places))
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

"""Doing a sweep's runs in silence: in this process, or in a lasting one for each device."""

import gc
import io
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path

import torch

from project.core import PACKAGE
from project.core.errors import UserError, require
from project.core.launch import torchrun_shape
from project.engine.config import Config
from project.engine.fit import Configs, fit

Device = int | list[int]  # a run's trainer.devices
Keys = list[tuple[str, object]]


@dataclass
class Job:
    trial: int
    folder: Path
    config: Configs
    keys: Keys
    error: str = ""
    warnings: Sequence[str] = ()


def devices_of(config: Config) -> list[Device]:
    """All GPUs, unless trainer.devices names some. On a CPU, that many processes."""
    trainer, wanted = config["trainer"], config["trainer"]["devices"]
    alone = trainer["num_nodes"] == 1 and not torchrun_shape()
    require(alone, "A sweep starts its own processes, on one machine. Use neither torchrun nor num_nodes.")
    count = wanted if isinstance(wanted, int) and wanted > 1 else None
    gpus = torch.cuda.device_count() if trainer["accelerator"] in ("auto", "gpu", "cuda") else 0
    if not gpus or not torch.cuda.is_available():
        return [1] * (count or 1)
    return [[gpu] for gpu in (wanted if isinstance(wanted, list) else range(gpus)[:count])]


@contextmanager
def silenced() -> Iterator[io.StringIO]:
    """Yield what would have gone to stderr. A `fit` within starts a log of its own, for its train.log."""
    logger = logging.getLogger(PACKAGE)
    handlers, logger.handlers = logger.handlers, []
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
            yield errors
    finally:
        logger.handlers = handlers


def attempt(job: Job, device: Device) -> Job:
    with silenced() as errors:
        try:
            own: Keys = [("trainer.devices", device), ("trainer.strategy", "auto")]
            fit(job.config, job.keys + own, run_dir=job.folder)
        except UserError as error:
            job.error = str(error)
        except (RuntimeError, ValueError, MemoryError) as error:  # as torch reports a lack of memory, or NaN
            job.error = f"{type(error).__name__}: {error}"
    lines = errors.getvalue().splitlines()
    job.warnings = [line.removeprefix("Warning: ") for line in lines if line.startswith("Warning: ")]
    if job.error or torch.cuda.is_initialized():
        gc.collect()  # a trainer and its model refer to each other, and would keep their memory
    return job


class Workers:
    """Processes are started when they are first needed. `close` makes them save their runs and end."""

    def __init__(self, devices: list[Device]) -> None:
        self.count, self._unused = len(devices), list(devices)
        self._idle: list[Connection] = []
        self._processes: list[multiprocessing.process.BaseProcess] = []

    def run(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """Yield each job as it ends."""
        if self.count == 1:
            yield from (attempt(job, self._unused[0]) for job in jobs)
            return
        busy: list[Connection] = []
        for job in jobs:
            busy.append(self._idle.pop() if self._idle else self._start())
            busy[-1].send(job)
            if len(busy) == self.count:
                yield self._receive(busy)
        while busy:
            yield self._receive(busy)

    def _start(self) -> Connection:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, self._unused.pop(0), self.count))
        process.start()
        self._processes.append(process)
        return ours

    def _receive(self, busy: list[Connection]) -> Job:
        ready = wait(busy)
        pipe = next(pipe for pipe in busy if pipe in ready)
        busy.remove(pipe)
        self._idle.append(pipe)
        try:
            return pipe.recv()
        except (EOFError, ConnectionError):
            raise UserError("A process of this sweep has ended. The same command continues it.") from None

    def close(self) -> None:
        for process in self._processes:
            process.terminate()
        for process in self._processes:
            process.join()


def _serve(pipe: Connection, device: Device, processes: int) -> None:
    def stop_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    torch.set_num_threads(max(torch.get_num_threads() // processes, 1))
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            pipe.send(attempt(pipe.recv(), device))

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
from typing import Protocol

import torch
from pytorch_lightning.accelerators import CPUAccelerator, CUDAAccelerator
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from project.core import PACKAGE
from project.core.errors import UserError, require
from project.core.launch import torchrun_shape
from project.core.machine import share_cores
from project.core.signals import WorkerContext
from project.engine.config import Config
from project.engine.fit import fit

Device = int | list[int]  # a run's trainer.devices
Keys = list[tuple[str, object]]
# The last three are how torch reports a lack of memory, or NaN.
FAILURES = (UserError, RuntimeError, ValueError, MemoryError)


@dataclass
class Job:
    trial: int
    folder: Path
    keys: Keys  # its whole config
    reads: Sequence[str] = ()  # paths that another machine would have to see
    error: str = ""
    warnings: Sequence[str] = ()


class Runner(Protocol):
    """Where the runs are done. It starts nothing until it is first used."""

    @property
    def count(self) -> int:
        """How many it does at once."""

    def run(self, jobs: Iterable[Job]) -> Iterator[Job]: ...

    def close(self) -> None: ...


def devices_of(config: Config) -> list[Device]:
    """The GPUs that trainer.devices means to Lightning. On a CPU, that many processes."""
    trainer = config["trainer"]
    alone = trainer["num_nodes"] == 1 and not torchrun_shape()
    require(alone, "A sweep starts its own processes, on one machine. Use neither torchrun nor num_nodes.")
    wanted = -1 if trainer["devices"] == "auto" else trainer["devices"]
    try:
        if trainer["accelerator"] in ("auto", "gpu", "cuda") and torch.cuda.is_available():
            gpus = CUDAAccelerator.parse_devices(wanted)
            require(gpus, f"trainer.devices: {wanted} names no GPU. For the GPU of that number, write [0].")
            return [[gpu] for gpu in gpus or ()]
        return [1] * (1 if wanted in (-1, "-1") else CPUAccelerator.parse_devices(wanted))
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise UserError(f"trainer.devices cannot be {wanted} here. {' '.join(str(error).split())}") from error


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
            fit(overrides=job.keys + own, run_dir=job.folder)
        except FAILURES as error:
            job.error = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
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
        arguments = theirs, self._unused.pop(0), self.count, WorkerContext().get_start_method()
        process = context.Process(target=_serve, args=arguments)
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


def _serve(pipe: Connection, device: Device, processes: int, start_method: str) -> None:
    def stop_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    torch.set_num_threads(max(torch.get_num_threads() // processes, 1))
    share_cores(processes)
    # A spawned process would spawn its loaders' workers too, and each of them would import torch.
    multiprocessing.set_start_method(start_method, force=True)
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            pipe.send(attempt(pipe.recv(), device))

"""A sweep's runs as tasks of a Ray cluster. Ray queues them, places them, and repeats those that it loses."""

import importlib
import logging
import os
import shutil
import signal
import socket
import sys
import sysconfig
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

import torch

from project.core import PACKAGE, PROGRAM
from project.core.construct import class_paths
from project.core.errors import Stopped, UserError, import_extra, require, some
from project.core.files import partial_path, writing
from project.core.launch import torchrun_shape
from project.core.machine import available_cores, share_cores
from project.core.signals import STOP_SIGNALS
from project.engine.config import Config, flatten
from project.engine.run_folder import claim
from project.studies.workers import Job, attempt

with suppress(ImportError):  # `Cluster` names the extra
    import ray

log = logging.getLogger(__name__)
RETRIES = 3
SAVE_SECONDS = 60  # for a stopped run to end its step and save
LOCK_SECONDS = 180  # NFS holds a dead node's locks for 90
# A node that srun has started is one task of many, and Lightning would take its runs for ranks of one run.
ALONE = {"SLURM_JOB_NAME": "interactive", "SLURM_NTASKS": "1", "SLURM_PROCID": "0"}


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    cpus: float
    gpus: float


@dataclass(frozen=True)
class Needs:
    """What one run asks Ray for."""

    cpus: int
    gpus: float

    @classmethod
    def of(cls, config: Config, nodes: list[Node]) -> "Needs":
        runtime, accelerator = config["runtime"], config["trainer"]["accelerator"]
        cores_per_gpu = [node.cpus / node.gpus for node in nodes if node.gpus and node.cpus]
        on_gpu = accelerator in ("gpu", "cuda") or (accelerator == "auto" and cores_per_gpu)
        gpus = (runtime["gpu_memory_fraction"] or 1) if on_gpu else 0
        workers = flatten(config).get("data.num_workers")
        cpus = (runtime["threads"] or 1) + (workers or 0)
        if workers is None:  # the loader will suit the cores, so it gets those that go with its GPU
            cpus = max(cpus, int(gpus * min(cores_per_gpu, default=0)))
        return cls(cpus, gpus)

    def runs_on(self, node: Node) -> int:
        """How many fit at once."""
        return int(min(node.cpus / self.cpus, node.gpus * int(1 / self.gpus) if self.gpus else node.cpus))

    def __str__(self) -> str:
        return f"{self.cpus} CPU and {self.gpus:g} GPU"


@dataclass(frozen=True)
class View:
    """What the command sees, and a node must see too."""

    program: str
    modules: set[str]
    working_folder: str
    token: Path  # a new file in the sweep's folder, which a node's own folder of that name would lack
    sizes: dict[str, int | None]  # by their paths; a folder has none

    def enter(self) -> None:
        """On a node: take the command's place, or say what is lacking."""
        with suppress(OSError):  # only relative paths need it
            os.chdir(self.working_folder)
        folder = self.token.parent
        require(self.token.exists(), f"does not share the folder {folder}")
        require(os.access(folder, os.W_OK), f"may not write to {folder}")
        unseen = [path for path in self.sizes if not os.access(path, os.R_OK)]
        require(not unseen, f"cannot see {some(unseen, 2)}")
        others = [path for path, size in self.sizes.items() if _size(path) != size]
        require(not others, f"has another {some(others, 2)}")
        for module in (self.program, *self.modules):  # a thin project registers itself as it is imported
            try:
                importlib.import_module(module)
            except ImportError as error:
                raise UserError(f"cannot import {module}: {error}") from error


class Cluster:
    """Stands in for `Workers`. `close` makes the runs save and end, and leaves the cluster running."""

    def __init__(self, address: str, configs: list[Config], folder: Path) -> None:
        import_extra("ray", "ray", "--cluster")
        paths = [path for config in configs for path in class_paths(config)]
        if stray := [path for path in paths if path.startswith("__main__.")]:
            raise UserError(f"A cluster's nodes cannot import {stray[0]}. Move it to a file of its own.")
        alone = configs[0]["trainer"]["num_nodes"] == 1 and not torchrun_shape()
        require(alone, "On a cluster, each run has one device. Use neither torchrun nor num_nodes.")
        require(not ray.is_initialized(), "A sweep connects to Ray itself. Call ray.shutdown() first.")
        self._address, self._first, self._held = address, configs[0], ExitStack()
        self._modules = {path.rpartition(".")[0] for path in paths}
        self._token = partial_path(folder.absolute() / "cluster")
        self._tasks: dict[Future[Job], ray.ObjectRef] = {}

    @property
    def count(self) -> int:
        nodes = self._nodes()
        return max(sum(map(Needs.of(self._first, nodes).runs_on, nodes)), 1)

    def _nodes(self) -> list[Node]:
        if not ray.is_initialized():
            _connect(self._address, self._held)
        return _living_nodes()

    def run(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """Yield each job as it ends."""
        if not (jobs := list(jobs)):
            return
        nodes = self._nodes()
        needs = [Needs.of(dict(job.keys), nodes) for job in jobs]
        _require_room(needs, nodes)
        view = self._view(jobs)
        _inspect([node for node in nodes if any(own.runs_on(node) for own in needs)], view)
        log.info(f"The cluster has room for {self.count} at once. A run asks for {needs[0]}.")
        waiting: dict[Future[Job], Job] = {}
        # A process that has used one GPU cannot be given another. 0 is no limit.
        train = ray.remote(max_calls=int(any(own.gpus for own in needs)), max_retries=RETRIES)(_train)
        for job, own in zip(jobs, needs, strict=True):
            task = train.options(num_cpus=own.cpus, num_gpus=own.gpus, retry_exceptions=[InterruptedError])
            reference = task.remote(replace(job, folder=job.folder.absolute()), own, view)
            self._tasks[future := reference.future()], waiting[future] = reference, job
        while waiting:
            # Not ray.wait, within which the exception of a signal's handler would be lost.
            future = wait(waiting, return_when=FIRST_COMPLETED).done.pop()
            later = list(waiting)[list(waiting).index(future) + 1 :]
            job = _outcome(waiting.pop(future), future)
            if job.error:  # as on one machine, a trial ends with the first of its runs that fails
                for other in (other for other in later if waiting[other].trial == job.trial):
                    ray.cancel(self._tasks.pop(other))
                    del waiting[other]
            yield job

    def _view(self, jobs: list[Job]) -> View:
        with writing(self._token):
            self._token.touch()
        sizes = {path: _size(path) for path in sorted({path for job in jobs for path in job.reads})}
        return View(PROGRAM.package, self._modules, os.getcwd(), self._token, sizes)

    def close(self) -> None:
        with self._held:
            self._token.unlink(missing_ok=True)
            if unfinished := [future for future in self._tasks if not future.done()]:
                log.info("Stopping the runs. The same command continues them, with or without --cluster.")
                for future in reversed(unfinished):  # the queued first, or they would take the others' places
                    ray.cancel(self._tasks[future])  # to a run this is Ctrl-C
                wait(unfinished, SAVE_SECONDS)


def _connect(address: str, held: ExitStack) -> None:
    host, _, port = address.rpartition(":")
    is_address = host and "/" not in host and port.isdecimal() and int(port) < 2**16
    require(is_address or address == "auto", f"--cluster takes the head's HOST:PORT, or auto, not {address}.")
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []
    for number in numbers:
        held.callback(signal.signal, number, signal.getsignal(number) or signal.SIG_DFL)
    held.callback(ray.shutdown)
    with tempfile.TemporaryDirectory() as code:
        _copy_code(Path(code))
        try:
            if is_address:  # Ray would keep trying for minutes
                socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
            environment = {"working_dir": code, "env_vars": ALONE}
            ray.init(address, runtime_env=environment, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise UserError(
                f"Cannot use the Ray cluster at {address}: {str(error).rstrip('.')}. Start it with `ray "
                "start --head`, and run this command on one of its nodes."
            ) from error
    for number in set(numbers) - {signal.SIGINT}:  # after Ray has set a handler of its own
        signal.signal(number, _stop)


def _stop(number: int, _frame: object) -> NoReturn:
    raise Stopped(number)


def _copy_code(folder: Path) -> None:
    """The library, the program, and whatever else has been imported from outside Python's environment."""
    standard = sysconfig.get_path("stdlib")
    specs = [getattr(module, "__spec__", None) for module in list(sys.modules.values())]
    for name, origin in sorted({(spec.name, spec.origin) for spec in specs if spec and spec.has_location}):
        file, place = Path(origin), folder.joinpath(*name.split("."))
        is_installed = file.is_relative_to(standard) or {"site-packages", "dist-packages"} & set(file.parts)
        if file.suffix != ".py" or not file.is_file() or place.exists():
            continue
        if is_installed and name not in (PACKAGE, PROGRAM.package):
            continue
        if file.name == "__init__.py":
            shutil.copytree(file.parent, place, ignore=shutil.ignore_patterns(".*", "__pycache__"))
        elif not place.with_suffix(".py").exists():
            place.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, place.with_suffix(".py"))


def _living_nodes() -> list[Node]:
    nodes = []
    for node in (node for node in ray.nodes() if node["Alive"]):
        name = f"{node['NodeManagerHostname']} ({node['NodeName']})"
        nodes.append(Node(node["NodeID"], name, *(node["Resources"].get(kind, 0) for kind in ("CPU", "GPU"))))
    return nodes


def _require_room(needs: list[Needs], nodes: list[Node]) -> None:
    """Ray would wait for ever."""
    offers = some([f"{node.name} has {node.cpus:g} and {node.gpus:g}" for node in nodes], 3)
    for own in needs:
        require(
            any(map(own.runs_on, nodes)),
            f"A run needs {own}, which no node has: {offers}. Add a node, or change runtime.threads, "
            "data.num_workers or trainer.accelerator.",
        )


def _inspect(nodes: list[Node], view: View) -> None:
    enter, looks, faults = ray.remote(View.enter), {}, []
    for node in nodes:
        there = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node.id, soft=False)
        looks[node] = enter.options(num_cpus=0, scheduling_strategy=there).remote(view).future()
    for node, look in looks.items():
        error = look.exception()
        if isinstance(cause := getattr(error, "cause", None), UserError):
            faults.append(f"{node.name} {cause}")
        elif error and node in _living_nodes():  # one that has died since takes no runs
            faults.append(f"{node.name} cannot start a run: {str(error).strip().splitlines()[-1]}")
    require(not faults, _unfit(faults))


def _unfit(faults: list[str]) -> str:
    return "".join(f"The node {fault.rstrip('.')}.\n" for fault in faults) + (
        "Each node needs the same Python packages, and run_dir and the data on a shared file system, under "
        "the same paths."
    )


def _outcome(job: Job, future: Future[Job]) -> Job:
    try:
        done = future.result()
    except ray.exceptions.RayError as error:
        cause = error.cause if isinstance(error, ray.exceptions.RayTaskError) else error
        if not isinstance(cause, ray.exceptions.RayError | InterruptedError):
            raise cause from error  # it would have ended a sweep on one machine too
        return replace(job, error=f"Ray has lost this run, and given up. {str(cause).splitlines()[0]}")
    with suppress(OSError):  # NFS remembers that a file was missing, until its folder is listed again
        for folder in (job.folder.parents[1], job.folder.parent, job.folder, job.folder / "checkpoints"):
            os.listdir(folder)
    return replace(done, folder=job.folder)


def _size(path: str) -> int | None:
    return os.path.getsize(path) if os.path.isfile(path) else None


def _train(job: Job, needs: Needs, view: View) -> Job:
    """On a node. A second attempt finds the first one's checkpoint, as any `fit` in that folder would."""
    try:
        view.enter()  # this node may have joined later
    except UserError as error:
        raise UserError(_unfit([f"{socket.gethostname()} {error}"])) from None
    torch.set_num_threads(1)  # until the run sets runtime.threads
    share_cores(1)
    share_cores(max(available_cores() // needs.cpus, 1))
    _wait_until_free(job.folder)
    if not needs.gpus and flatten(dict(job.keys))["trainer.accelerator"] == "auto":
        job.keys.append(("trainer.accelerator", "cpu"))  # Ray need not hide the GPUs that it does not give
    try:
        return attempt(job, 1)
    except Stopped as stop:  # Ray repeats it if its node is being ended, but not if it was cancelled
        raise InterruptedError(f"It was stopped by {stop.name}.") from None


def _wait_until_free(folder: Path) -> None:
    """A lost attempt may hold the folder a little longer. If it never lets go, `fit` says so."""
    deadline = time.monotonic() + LOCK_SECONDS
    while folder.exists() and time.monotonic() < deadline:
        with suppress(UserError), claim(folder):
            return
        time.sleep(1)

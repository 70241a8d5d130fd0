"""Runs a command on several processes as torchrun would, but forks them, to import torch only once."""

import multiprocessing
import os
import shlex
import socket
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")
PRELOADED = [
    "cli.fit",
    "cli.evaluate",
    "cli.predict",
    "tasks.image.model",
    "tasks.image.data",
    "tasks.video.data",
]
CONTEXT.set_forkserver_preload([f"project.{name}" for name in PRELOADED])
TIMEOUT = 600  # seconds


@dataclass
class Ended:
    statuses: list[int | None]  # by rank; minus the number of a signal that killed it
    out: str  # what all of them printed


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_ranks(
    work: str | Callable[[], object],
    processes: int,
    nodes: int = 1,
    prepare: Callable[[int], None] | None = None,
    **variables: str,
) -> Ended:
    """Run a function, or a command line in which `{node}` is each process's node number.

    `prepare` runs first in each process, with its rank.
    """
    port, local = free_port(), processes // nodes
    with tempfile.NamedTemporaryFile("r") as log:
        started = []
        for rank in range(processes):
            world = {
                "RANK": rank,
                "LOCAL_RANK": rank % local,
                "GROUP_RANK": rank // local,
                "WORLD_SIZE": processes,
            }
            world |= {"LOCAL_WORLD_SIZE": local, "MASTER_PORT": port, "TORCHELASTIC_RUN_ID": 0}
            settings = {name: str(value) for name, value in world.items()} if processes > 1 else {}
            environment = {
                **os.environ,
                **settings,
                **variables,
                "MASTER_ADDR": "127.0.0.1",
                "GLOO_SOCKET_IFNAME": loopback(),
            }
            own = shlex.split(work.replace("{node}", str(rank // local))) if isinstance(work, str) else work
            started.append(
                CONTEXT.Process(target=_rank, args=(own, environment, Path(log.name), prepare, rank))
            )
            started[-1].start()
        for process in started:
            process.join(TIMEOUT)
        statuses = [process.exitcode for process in started]
        for process in started:
            process.kill()
        return Ended(statuses, log.read())


def loopback() -> str:
    return next(name for _, name in socket.if_nameindex() if name.startswith("lo"))


def _rank(
    work: list[str] | Callable[[], object],
    environment: dict[str, str],
    log: Path,
    prepare: Callable[[int], None] | None,
    rank: int,
) -> None:
    import torch

    from project.cli import main

    os.environ.clear()
    os.environ.update(environment)
    multiprocessing.set_start_method("fork", force=True)  # for the loaders' workers, as in a plain process
    torch.set_num_threads(1)
    with log.open("a") as file:
        os.dup2(file.fileno(), 1), os.dup2(file.fileno(), 2)
    if prepare:
        prepare(rank)
    if callable(work):
        work()
    else:
        sys.exit(main(work))

"""Requests to stop. A handler only notes the request; the run acts on it where it can be continued."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from multiprocessing import resource_tracker
from multiprocessing.context import BaseContext
from multiprocessing.process import BaseProcess
from types import TracebackType

from project.core import ranks

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)]
CAN_HOLD = hasattr(signal, "pthread_sigmask")  # Windows cannot
_received: list[int] = []


@cache
def _deferring() -> ctypes.c_bool:
    """Whether this process is within `deferred`. It is in shared memory, where its workers can read it."""
    return multiprocessing.RawValue(ctypes.c_bool)


def _note(number: int, _frame: object) -> None:
    if number == signal.SIGINT and number in _received:
        os._exit(128 + number)  # safe, since every file that matters is written atomically
    _received.append(number)
    if number == signal.SIGINT:
        os.write(2, b"\nStopping after this step. Press Ctrl-C again to leave at once.\n")


@contextmanager
def deferred() -> Iterator[None]:
    """Within this block, stop signals are noted for `requested` instead of ending the process."""
    _received.clear()
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []
    previous = {number: signal.signal(number, _note) for number in numbers}
    _deferring().value = True
    try:
        yield
    finally:
        _deferring().value = False
        _received.clear()
        for number, handler in previous.items():
            signal.signal(number, handler)


def requested() -> int:
    """The stop signal that any process has received, or 0. All processes must call this together."""
    return ranks.maximum(_received[0] if _received else 0)


class WorkerShield:
    """A `worker_init_fn` that keeps a worker alive when a terminal or a scheduler signals the whole job.

    Its parent needs it to finish the step. Once training is over, SIGTERM ends it as usual.
    """

    def __init__(self, then: Callable[[int], None] | None = None) -> None:
        self.then, self.needed = then, _deferring()

    def __call__(self, worker: int) -> None:
        sys.excepthook = _pass_over_hangups
        for number in STOP_SIGNALS:
            signal.signal(number, self._on_sigterm if number == signal.SIGTERM else signal.SIG_IGN)
        if CAN_HOLD:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        if self.then:
            self.then(worker)

    def _on_sigterm(self, _number: int, _frame: object) -> None:
        parent = multiprocessing.parent_process()
        if not (self.needed.value and parent and parent.is_alive()):
            os._exit(0)


class WorkerContext(BaseContext):
    """Starts workers with stop signals held back, until their `WorkerShield` is there to take them.

    A worker that is spawned first imports for seconds. A fork server would die of a signal, and its workers
    with it, so those are spawned too.
    """

    def __init__(self, method: str | None = None) -> None:
        usual = (
            multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
        )
        self._name = "fork" if (method or usual) == "fork" else "spawn"
        if self._name == "spawn" and CAN_HOLD:
            with _held():  # spawning's helper process ignores SIGINT and SIGTERM, but not SIGUSR1
                resource_tracker.ensure_running()

    def Process(self, target: Callable[..., object], **arguments: object) -> BaseProcess:
        arguments["target"] = partial(_run, target)
        process = multiprocessing.get_context(self._name).Process(**arguments)  # type: ignore[attr-defined]
        process.start = partial(_start_held, process)
        return process


def _run(target: Callable[..., object], *arguments: object) -> None:
    """Unpickled before the data set, so that a spawned worker has Lightning under both names by then."""
    target(*arguments)


def _start_held(process: BaseProcess) -> None:
    del process.start  # which uncovers the method of its class
    with _held():
        process.start()


@contextmanager
def _held() -> Iterator[None]:
    """Stop signals wait until this block ends. A process that starts within it inherits that."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS) if CAN_HOLD else None
    try:
        yield
    finally:
        if before is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _pass_over_hangups(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """multiprocessing prints a traceback in the worker if its parent is killed while it takes a batch."""
    if not isinstance(error, EOFError | ConnectionError):
        sys.__excepthook__(kind, error, trace)

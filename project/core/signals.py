"""Requests to stop. A handler only notes the request; the run acts on it where it can be continued."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import TracebackType

from project.core import ranks

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)]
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
        if self.then:
            self.then(worker)

    def _on_sigterm(self, _number: int, _frame: object) -> None:
        parent = multiprocessing.parent_process()
        if not (self.needed.value and parent and parent.is_alive()):
            os._exit(0)


def worker_start_method() -> str:
    """Python's own, unless that is a fork server: a signal to the job would kill it, and so its workers."""
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    return "spawn" if method == "forkserver" else method


def _pass_over_hangups(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """multiprocessing prints a traceback in the worker if its parent is killed while it takes a batch."""
    if not isinstance(error, EOFError | ConnectionError):
        sys.__excepthook__(kind, error, trace)

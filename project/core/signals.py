"""Requests to stop. A handler only notes the request; the run acts on it where it can be continued."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType

from project.core import ranks

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)]
_received: list[int] = []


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
    try:
        yield
    finally:
        _received.clear()
        for number, handler in previous.items():
            signal.signal(number, handler)


def requested() -> int:
    """The stop signal that any process has received, or 0. All processes must call this together."""
    return ranks.largest(_received[0] if _received else 0)


def shield_worker() -> None:
    """Keep a loader's worker alive when a terminal or a scheduler signals the whole job.

    Its parent needs it to finish the step. The parent's own SIGTERM must still end it.
    """
    sys.excepthook = _pass_over_hangups
    for number in STOP_SIGNALS:
        if number != signal.SIGTERM:
            signal.signal(number, signal.SIG_IGN)
    if not hasattr(signal, "sigwaitinfo"):
        return
    parent = os.getppid()

    def exit_when_the_parent_asks() -> None:
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != parent:
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    threading.Thread(target=exit_when_the_parent_asks, daemon=True).start()


def _pass_over_hangups(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """multiprocessing prints a traceback in the worker if its parent is killed while it takes a batch."""
    if not isinstance(error, EOFError | ConnectionError):
        sys.__excepthook__(kind, error, trace)

"""How a command ends when something goes wrong that is no bug of ours: one message, and a status."""

import errno
import logging
import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from project.core import PACKAGE
from project.core.errors import SharedError, Stopped, UserError
from project.core.launch import is_first_process, started_by_lightning
from project.core.output import discard

log = logging.getLogger(__name__)

LESS_MEMORY = (
    "Lower data.batch_size (trainer.accumulate_grad_batches keeps the global batch) or data.image_size."
)
# Torch reports all of these as a RuntimeError, so they are told apart by their words.
REMEDIES = {
    r"DataLoader worker .*Bus error|</torch_\d|unable to allocate shared memory\(shm\)": (
        "The loader's workers ran out of shared memory. Give the container more (docker run --shm-size 8g), "
        "or set --data.num_workers 0."
    ),
    r"(CUDA|MPS backend|CUDA error:) out of memory|CPUAllocator: (can't allocate|not enough) memory": (
        f"Out of memory. {LESS_MEMORY} If a cache stays on the device, set --data.resident_gb 0."
    ),
    r"DataLoader worker .*killed by signal: Killed": (
        "A loader's worker was killed, most likely for lack of memory. Lower data.num_workers."
    ),
    r"gloo.*(Connection (closed|reset) by peer|Broken pipe)|NCCL.*remote process exited": (
        "Another process of this run has ended, so this one ends too. The same command continues the run."
    ),
    r"Expected more than 1 value per channel": (
        "BatchNorm met one sample of one pixel. Raise data.batch_size or data.image_size."
    ),
}


@contextmanager
def interruptible() -> Iterator[None]:
    """Ctrl-C leaves with the shell's status, which Lightning would replace by 1."""

    def stop(number: int, _frame: object) -> None:
        raise SystemExit(128 + number)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGINT, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def report(error: BaseException) -> int | None:
    """Say what happened, and return the exit status. None means that this is a bug."""
    if isinstance(error, Stopped | SharedError) and started_by_lightning():
        return 0  # the first process has the same news, and must live to tell it
    if isinstance(error, SystemExit):
        return error.code if isinstance(error.code, int) else None
    if isinstance(error, BrokenPipeError) and _reader_has_left():
        return 141  # as a shell reports a broken pipe
    if (message := explain(error)) is None:
        return None
    if is_first_process() or not isinstance(error, SharedError):
        log.error(message)
    return 1


def explain(error: BaseException) -> str | None:
    if isinstance(error, UserError) or type(error).__name__ == "MisconfigurationException":
        return str(error)
    if str(error).startswith(("Early stopping conditioned on metric", "Error(s) in loading state_dict")):
        return str(error)
    if isinstance(error, ModuleNotFoundError) and (error.name or "").startswith(f"{PACKAGE}."):
        return f"This needs {error.name}, which this project lacks. Take it from a full copy of the template."
    if isinstance(error, MemoryError):
        return f"Out of memory. {LESS_MEMORY}"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG):
        return f"Cannot write {error.filename or 'a file'}: {error.strerror}. Free some space."
    if isinstance(error, RuntimeError | ValueError):
        said = f"{error} {error.__cause__}"  # why a worker "exited unexpectedly" is in the cause
        return next((text for words, text in REMEDIES.items() if re.search(words, said, re.DOTALL)), None)
    return None


def _reader_has_left() -> bool:
    """Whether it is our own output that is a closed pipe, as after `| head`."""
    try:
        print(flush=True)
    except BrokenPipeError:
        discard(sys.stdout)
        return True
    return False

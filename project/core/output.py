"""One voice for the terminal and train.log: ours, without the libraries' adverts and advice."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from project.core import PACKAGE
from project.core.launch import is_first_process
from project.core.text import printable

QUIET_LOGGERS = (
    "pytorch_lightning",
    "lightning_fabric",
    "lightning.pytorch",
    "lightning.fabric",
    "huggingface_hub",
    "tifffile",
    "timm",
    "torch.utils.flop_counter",
)
# Each of these is about something that the template does on purpose.
QUIET_WARNINGS = (
    ".*LeafSpec.* is deprecated",
    ".*does not have many workers",
    "This DataLoader will create",
    "The number of training batches .* is smaller than the logging interval",
    r"Found \d+ module\(s\) in eval mode",
    "Be aware that when using `ckpt_path`",
    "It is recommended to use `self.log",
    "You're using the WeightAveraging callback with a model that overrides",
    "Using `DistributedSampler` with the dataloaders",
    "Total length of .* across ranks is zero",
    "predict returned None",
    "Checkpoint directory .* exists and is not empty",
    # An axis of length 1 may have any stride, and kernels differ on it. The memory is the same, and giving
    # the weights other strides would choose other kernels.
    r"(?s)Grad strides do not match bucket view strides.*grad\.sizes\(\) = [^]]*\b1\b",
)


class _Console(logging.Handler):
    """Prints lines, and keeps them until there is a log file to put them in."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.file: Path | None = None
        self.unwritten: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if not (is_first_process() or record.levelno >= logging.ERROR or hasattr(record, "every_process")):
            return
        prefix = {logging.WARNING: "Warning: ", logging.ERROR: "Error: "}.get(record.levelno, "")
        line = prefix + printable(record.getMessage())
        stream = sys.stderr if prefix else sys.stdout  # looked up now: a progress bar replaces them
        encoding = getattr(stream, "encoding", None) or "utf-8"
        try:
            print(line.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
        except OSError:  # a closed terminal or pipe is no reason to lose a run
            discard(stream)
        self.keep(line)

    def keep(self, line: str) -> None:
        self.unwritten.append(line)
        if self.file is not None:
            with suppress(OSError), self.file.open("a", encoding="utf-8") as file:
                file.writelines(f"{line}\n" for line in self.unwritten)
                self.unwritten.clear()


def discard(stream: TextIO) -> None:
    """Lead a broken stream nowhere, or Python would complain of it as it exits."""
    with suppress(OSError), open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


@contextmanager
def console_logging() -> Iterator[None]:
    # Read when torch is imported. Without it, DDP advises against a search that unknown models need.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    logger = logging.getLogger(PACKAGE)
    if any(isinstance(handler, _Console) for handler in logger.handlers):  # a command has called `fit`
        yield
        return
    console, propagate = _Console(), logger.propagate
    logger.addHandler(console)
    level, logger.propagate = logger.level, False
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            yield
    finally:
        logger.removeHandler(console)
        logger.setLevel(level)
        logger.propagate = propagate


def quiet_libraries() -> None:
    """Call this after importing them, since they set their own levels."""
    for name in QUIET_LOGGERS:
        logging.getLogger(name).setLevel(logging.WARNING if "lightning" in name else logging.ERROR)
    for message in QUIET_WARNINGS:
        warnings.filterwarnings("ignore", message)
    warnings.filterwarnings("ignore", module=r"PIL\.")  # odd notes in sound files, and sizes that we refuse


def copy_log_to(path: Path) -> None:
    for handler in logging.getLogger(PACKAGE).handlers:
        if isinstance(handler, _Console):
            handler.file = path


def log_to_file(text: str) -> None:
    """Add to train.log what would only clutter the console."""
    for handler in logging.getLogger(PACKAGE).handlers:
        if isinstance(handler, _Console):
            handler.keep(printable(text))

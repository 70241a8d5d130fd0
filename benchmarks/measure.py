"""What the benchmarks share: interleaved timing, and a row of the table."""

import io
import os
import shlex
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import torch

from project.cli import main


class Row(NamedTuple):
    work: str
    measured: str
    ratio: float
    target: float
    at_most: bool = False

    def __str__(self) -> str:
        met = self.ratio <= self.target if self.at_most else self.ratio >= self.target
        goal = f"{'≤' if self.at_most else '≥'} {self.target:g}×"
        verdict = "met" if met else "**missed**"
        return f"| {self.work} | {self.measured} | {self.ratio:.2f}× | {goal} | {verdict} |"


HEADER = "| Work | Measured | Ratio | Target | |\n|---|---|---|---|---|"


def real_data() -> Path:
    if not os.environ.get("PROJECT_TEST_DATA"):
        raise SystemExit("Set PROJECT_TEST_DATA to the folder of real data. See docs/speed.md.")
    return Path(os.environ["PROJECT_TEST_DATA"])


def timed(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> Callable[[], float]:
    def seconds() -> float:
        started = clock()
        work()
        return clock() - started

    return seconds


def medians(trials: dict[str, Callable[[], float]], rounds: int = 5) -> dict[str, float]:
    """Each trial's median. They take turns, so that a machine's moods touch all alike."""
    results = [{name: trial() for name, trial in trials.items()} for _ in range(rounds)]
    return {name: statistics.median(result[name] for result in results) for name in trials}


def listing(values: dict[str, float], unit: str, digits: int = 0) -> str:
    return ", ".join(f"{name} {value:,.{digits}f}" for name, value in values.items()) + f" {unit}"


def command(line: str) -> None:
    with redirect_stdout(io.StringIO()):
        if main(shlex.split(line)):
            raise SystemExit(f"This failed: {line}")


@contextmanager
def one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)

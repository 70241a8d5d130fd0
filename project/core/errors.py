"""Mistakes that the user can mend. The CLI prints them without a traceback."""

import difflib
import importlib
import signal
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType


class UserError(Exception):
    """The message names the file, row or key, and the remedy."""


class UnreadableError(UserError):
    """One sample cannot be read; the others may be fine."""


class SharedError(UserError):
    """Every process raises this at the same moment, so only the first prints it."""


class Stopped(SystemExit):
    """All processes have stopped on request. The exit status is the shell's: 128 plus the signal's number."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.name = signal.Signals(number).name


_collectors: list[list[str]] = []


def complain(message: str) -> None:
    """Raise a `UserError` about one row or file, unless `collecting`: then the caller goes on."""
    if not _collectors:
        raise UserError(message)
    _collectors[-1].append(message)


@contextmanager
def collecting() -> Iterator[list[str]]:
    """Gather complaints, and any error that ends the block, so that all can be reported at once."""
    problems: list[str] = []
    _collectors.append(problems)
    try:
        yield problems
    except UserError as error:
        problems.append(str(error))
    finally:
        _collectors.pop()


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def require_range(name: str, value: float | None, low: float, high: float = float("inf")) -> None:
    """Refuse a value outside `low` to `high`, both included. An unset value passes."""
    if value is not None and not low <= value <= high:
        bounds = f"at least {low:g}" if high == float("inf") else f"between {low:g} and {high:g}"
        raise UserError(f"{name} must be {bounds}, not {value}.")


def suggest(word: str, known: Iterable[str], count: int = 1) -> str:
    """A sentence that offers the nearest known words, or nothing if none is near."""
    near = difflib.get_close_matches(word, list(known), n=count)
    return f" Did you mean {' or '.join(near)}?" if near else ""


def some(items: Sequence[object], limit: int = 5) -> str:
    """The first few items, and how many are left out."""
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(str(item) for item in items[:limit]) + rest


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f'{purpose} needs the {extra} extra. In the repository, run: pip install ".[{extra}]"'
        ) from error

"""Mistakes that the user can mend. The CLI prints them without a traceback."""

import difflib
import importlib
import logging
import re
import signal
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType

log = logging.getLogger(__name__)
FEW = 3  # more errors of one cause are told as one
# A message about one row or file begins with it. The rest, without its names and numbers, is the cause.
_SUBJECT = re.compile(r"(?:(.+?), (?=rows? \d))?(rows? \d+(?: and \d+)?|.+?\.[^\W\d]\w*(?=[: ])|\S*)")
_DETAILS = re.compile(r"'[^']*'|\S+\.\w\S*|\d+")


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


_problems = ContextVar[list[str] | None]("problems", default=None)
_mentions = ContextVar[list[str] | None]("mentions", default=None)


def complain(message: str) -> None:
    """Raise a `UserError` about one row or file, unless `collecting`: then the caller goes on."""
    if (problems := _problems.get()) is None:
        raise UserError(message)
    problems.append(message)


def mention(message: str, earlier: Iterable[str] = ()) -> None:
    """Warn of a row or file that is skipped, unless one of the `earlier` had the same cause."""
    if (mentions := _mentions.get()) is not None:
        mentions.append(message)
    elif _split(message)[1] not in (_split(other)[1] for other in earlier):
        log.warning(message)


@contextmanager
def collecting() -> Iterator[list[str]]:
    """Gather complaints, and any error that ends the block, so that all can be reported at once."""
    with _gathering(_problems) as problems:
        try:
            yield problems
        except UserError as error:
            problems.append(str(error))


@contextmanager
def together() -> Iterator[None]:
    """Hold back complaints and mentions until the block ends, and then tell each cause once."""
    problems, mentions = list[str](), list[str]()
    try:
        with _gathering(_problems) as problems, _gathering(_mentions) as mentions:
            yield
    finally:
        for message in summarise(mentions):
            log.warning(message)
        for message in summarise(problems):  # the first comes before any error that has followed from it
            complain(message)


@contextmanager
def _gathering(messages: ContextVar[list[str] | None]) -> Iterator[list[str]]:
    token = messages.set(found := list[str]())
    try:
        yield found
    finally:
        messages.reset(token)


def summarise(messages: Iterable[str]) -> list[str]:
    """Each message once. Of many with one cause, the first stands for all, with a count and a few names."""
    alike = defaultdict(list)
    for message in dict.fromkeys(messages):
        subject, cause = _split(message)
        alike[cause].append((subject, message))
    told = []
    for (_, first), *others in alike.values():
        if len(others) < FEW:
            told += [first, *(message for _, message in others)]
        else:
            names = some([subject for subject, _ in others], FEW)
            told.append(f"{first}\n  {len(others) + 1:,} have this fault. The others are {names}.")
    return told


def _split(message: str) -> tuple[str, tuple[str, str]]:
    """The row or file that a message is about, and its cause."""
    match = _SUBJECT.match(message)
    assert match
    return match[2], (match[1] or "", _DETAILS.sub("", message[match.end() :][:1000]))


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
            f'{purpose} needs the {extra} extra. In the repository, run: pip install -e ".[{extra}]"'
        ) from error

"""A sample that `Predictor` was given in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

HELD = "_held"  # an index's column of these, with None where a sample is a file


@dataclass(eq=False)
class Held:
    """The shipped readers take the `sample` as it is. It is written only for code that asks for its path."""

    name: str
    sample: object
    write: Callable[[], Path] | None = None

    def __str__(self) -> str:
        return self.name

    @cached_property
    def path(self) -> Path:
        assert self.write is not None
        return self.write()

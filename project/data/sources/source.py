from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from project.core.construct import Recorded
from project.data.index import Index
from project.data.store import file_identity


class Source(Recorded):
    """A layout or format: it recognises a root, lists it, and opens a sample."""

    def recognises(self, root: Path) -> bool:
        return False

    def read(self, root: Path) -> Index:
        """List the labelled samples under `root`, with their splits and groups if it declares any."""
        raise NotImplementedError

    def open(self, index: Index, row: int) -> Path | bytes:
        """A sample's file, or its bytes where it has no file of its own."""
        return index.path(row)

    def identity(self, index: Index, row: int) -> tuple[object, ...]:
        """Changes when a sample does. Caches are keyed by it."""
        return str(index.path(row)), *file_identity(index.path(row))[1:]


AnySource = TypeVar("AnySource", bound=Source)


def recognise(root: Path, sources: Sequence[AnySource]) -> AnySource:
    """The first source that recognises the root. Otherwise the last, whose error says what it expects."""
    return next((source for source in sources if source.recognises(root)), sources[-1])

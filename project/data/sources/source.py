from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from project.core.construct import Recorded
from project.core.errors import complain, require
from project.core.files import expand
from project.data.folders import FileKind
from project.data.index import Index
from project.data.marks import TagValues, spelling
from project.data.record import Record
from project.data.sources.unused import UnusedIds
from project.data.store import file_identity
from project.spec import LabelKind

Reader = Callable[[], Index]  # of one root


@dataclass(frozen=True)
class TableSettings:
    """The data module's arguments of the same names: where a table has its files and labels."""

    label_kind: LabelKind = "class"
    path_column: str | None = None
    label_columns: Sequence[str] | None = None
    file_root: Path | None = None
    group_column: str | None = None
    tag_values: TagValues = field(default_factory=dict)
    # What else a reader and its data module tell each other.
    report_missing: Callable[[str], None] = complain  # hears of each row that has no file
    records: Sequence[Record] = ()  # of the run that is continued or scored
    unused_ids: UnusedIds = field(default_factory=UnusedIds)

    @classmethod
    def of(
        cls,
        kind: LabelKind,
        paths: str | None,
        labels: str | list[str | int] | None,
        folder: str | None,
        groups: str | None = None,
        tag_values: Mapping[str, bool | int] | None = None,
    ) -> Self:
        columns = [labels] if isinstance(labels, str) else [str(label) for label in labels or ()]
        columns, given = [] if kind == "none" else columns, tag_values or {}
        require(set(given.values()) <= {0, 1}, f"Each of data.tag_values must be true or false, not {given}.")
        meanings = {spelling(str(cell)): bool(is_tag) for cell, is_tag in given.items()}
        require(not meanings or kind == "tags", "data.tag_values needs --data.label_kind tags.")
        return cls(kind, paths, columns or None, expand(folder) if folder else None, groups, meanings)


class Source(Recorded):
    """A layout or format: it recognises a root, lists it, and opens a sample."""

    def recognises(self, root: Path) -> bool:
        return False

    def reader_for(self, root: Path) -> Reader | None:
        """None unless it recognises the root. Replace it to pass on what was found, and search only once."""
        return partial(self.read, root) if self.recognises(root) else None

    def read(self, root: Path) -> Index:
        """List the labelled samples under `root`, with their splits and groups if it declares any."""
        raise NotImplementedError

    def read_inputs(self, root: Path) -> Index:
        """List the samples to predict, which need no labels."""
        return self.read(root).unlabelled()

    def open(self, index: Index, row: int) -> Path | bytes:
        """A sample's file, or its bytes where it has no file of its own."""
        return index.path(row)

    def identity(self, index: Index, row: int) -> tuple[object, ...]:
        """Changes when a sample does. Caches are keyed by it."""
        return file_identity(index.path(row))


class Layout(Source):
    """A way to arrange and label files that is the same for every kind of them."""

    def __init__(self, kind: FileKind, settings: TableSettings | None = None) -> None:
        self.kind, self.settings = kind, settings or TableSettings()


AnySource = TypeVar("AnySource", bound=Source)


def choose_source(
    root: Path, named: AnySource | None, known: Sequence[AnySource]
) -> tuple[AnySource, Reader]:
    """The `named` one, or the first that recognises the root, or else the last, which will say why not."""
    for source in () if named else known:
        if reader := source.reader_for(root):
            return source, reader
    source = named or known[-1]
    return source, partial(source.read, root)

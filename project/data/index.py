"""The list of a data set's samples."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from project.core.errors import UserError
from project.core.text import describe_values, natural_order, tag_separator
from project.data.held import HELD, Held
from project.spec import BLANK

if TYPE_CHECKING:
    from scipy.sparse import csr_array

SPLITS = ("train", "val", "test", "predict")
STAGE_SPLITS = {"fit": ("train", "val"), "validate": ("val",), "test": ("test",), "predict": ("predict",)}
UNASSIGNED = -1
Rows = NDArray[np.int64]


@dataclass
class Index:
    """The list of samples that a data module's `read` returns. Make one with `Index.of`.

    A sample is known by its row: `path(row)` is its file, and `columns["points"][row]` is what `read` noted
    of it under that name. Read it from there, since rows are dropped and reordered when a run is continued.
    The N rows lie in arrays, because a worker that reads Python objects ends up copying them all.
    """

    roots: list[Path]  # the folders or tables that were read
    classes: list[str]
    origins: NDArray[np.int32]  # each sample's place in `roots`
    names: NDArray[np.bytes_]  # a path from its root, or whatever else tells it from the others
    labels: Rows  # places in `classes`; a sample with dense labels has its commonest, or BLANK
    splits: NDArray[np.int8]  # places in SPLITS
    groups: NDArray[np.bytes_]  # empty where a sample is in no group
    columns: dict[str, NDArray[Any]] = field(default_factory=dict)  # whatever else a source needs
    values: NDArray[Any] | None = None  # (N, K): each sample's tags as booleans, or its numbers, by `classes`

    @classmethod
    def of(
        cls,
        root: Path,
        names: Sequence[str],
        labels: Sequence[str] | None = None,
        splits: Sequence[str | None] | None = None,
        groups: Sequence[str] | None = None,
        classes: Sequence[str] | None = None,
        values: NDArray[Any] | None = None,
        **columns: NDArray[Any] | Sequence[object],
    ) -> "Index":
        """From lists with an item for each of N samples. Only `root` and `names` are needed.

        Args:
            root: The folder or the table that was read.
            names: Each sample's path from that folder, or from the table's; or any name of its own.
            labels: Each sample's class. Without labels and classes, the `label_kind` is `none`.
            splits: `train`, `val`, `test` or None. Without any `val`, a share of the others is held out.
            groups: Ids, such as patients', whose samples are never divided by a split.
            classes: The classes in their order. Unset, they are the sorted labels.
            values: (N, K) tags or numbers in place of `labels`. Their K names are the `classes`.
            columns: Whatever else `load` needs: an (N, …) array, or a list of items that may differ in shape.
        """
        count = len(names)
        lists = {"labels": labels or None, "splits": splits or None, "groups": groups or None}
        for key, own in (lists | {"values": values} | columns).items():
            if own is not None and len(own) != count:
                raise UserError(f"The index of {root} has {count:,} names, but {len(own):,} {key}.")
        classes = sorted(set(labels or ()), key=natural_order) if classes is None else list(classes)
        class_ids = {name: number for number, name in enumerate(classes)}
        split_ids = {None: UNASSIGNED} | {name: number for number, name in enumerate(SPLITS)}
        return cls(
            roots=[root],
            classes=classes,
            origins=np.zeros(count, np.int32),
            names=np.array([os.fsencode(name) for name in names], np.bytes_),
            labels=np.array([class_ids[name] for name in labels] if labels else [BLANK] * count, np.int64),
            splits=np.array([split_ids[name] for name in splits or [None] * count], np.int8),
            groups=np.array([os.fsencode(name) for name in groups or [""] * count], np.bytes_),
            columns={key: _as_array(own) for key, own in columns.items()},
            values=values,
        )

    @classmethod
    def holding(cls, held: Held) -> "Index":
        """Of one sample in memory."""
        index = cls.of(Path(), [held.name], written=np.array([os.fsencode(held.name)]))
        return replace(index, columns=index.columns | {HELD: _as_array([held])})

    def __len__(self) -> int:
        return len(self.names)

    def __post_init__(self) -> None:
        self._folders = [root.parent if root.is_file() else root for root in self.roots]

    @cached_property
    def tags(self) -> "csr_array":
        """Boolean `values` in sparse form. With thousands of tags, a pass over the dense ones is slow."""
        from scipy.sparse import csr_array

        assert self.values is not None
        places = np.divmod(np.flatnonzero(self.values), max(self.values.shape[1], 1))
        return csr_array((np.ones(len(places[0]), bool), places), self.values.shape)

    def name(self, row: int) -> str:
        return os.fsdecode(self.names[row])

    def path(self, row: int) -> Path:
        """A sample's file. One that `Predictor` holds in memory is written now."""
        content = self.content(row)
        return content.path if isinstance(content, Held) else content

    def content(self, row: int) -> Path | Held:
        """For the readers that take a sample in memory as well as a file."""
        held = self.columns[HELD][row] if HELD in self.columns else None
        return held or self.folder(row) / self.name(row)

    def folder(self, row: int) -> Path:
        """Where a sample's name starts."""
        return self._folders[self.origins[row]]

    def shown(self, row: int) -> str:
        """How a sample is named in output: as its table names it, or else by its path."""
        if "written" in self.columns and (written := self.columns["written"][row]):
            return os.fsdecode(written)
        root = self.roots[self.origins[row]]
        from_table = root != self.folder(row) and not self.name(row).startswith(f"{root.name}/")  # an archive
        return self.name(row) if from_table else str(self.path(row))

    def output_names(self, suffix: str) -> list[str]:
        """A name inside an output folder for each sample. Those that share a stem keep their own suffixes."""
        parts = (PurePosixPath(self.name(row)).parts for row in range(len(self)))
        paths = [PurePosixPath(*[part for part in own if part not in ("/", "..")] or "_") for own in parts]
        stems = Counter(str(path.with_suffix("")).casefold() for path in paths)
        names: list[str] = []
        taken = set()
        for path in paths:
            name = str(path.with_suffix("") if stems[str(path.with_suffix("")).casefold()] == 1 else path)
            while name.casefold() in taken:
                name += f"_{len(names) + 1}"
            taken.add(name.casefold())
            names.append(name + suffix)
        return names

    def rows(self, split: str) -> Rows:
        return np.flatnonzero(self.splits == SPLITS.index(split))

    def take(self, rows: NDArray[Any]) -> "Index":
        arrays = {name: getattr(self, name)[rows] for name in _ARRAYS}
        columns = {name: column[rows] for name, column in self.columns.items()}
        return replace(
            self, **arrays, columns=columns, values=None if self.values is None else self.values[rows]
        )

    def unlabelled(self) -> "Index":
        return replace(self, classes=[], labels=np.full_like(self.labels, BLANK), values=None)

    def join(self, *others: "Index") -> "Index":
        """All lists in one, under one class list."""
        classes, parts, roots = self.classes, [], list[Path]()
        if more := {name for other in others for name in other.classes} - set(classes):
            classes = sorted({*classes, *more}, key=natural_order)
        for part in (self, *others):
            parts.append(replace(part.with_classes(classes), origins=part.origins + len(roots)))
            roots += part.roots
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAYS}
        columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in self.columns}
        values = [part.values for part in parts if part.values is not None]
        return Index(
            roots, classes, **arrays, columns=columns, values=np.concatenate(values) if values else None
        )

    def with_classes(self, classes: list[str]) -> "Index":
        if classes == self.classes:
            return self
        places = {name: number for number, name in enumerate(classes)}
        new_ids = np.array([*(places.get(name, BLANK) for name in self.classes), BLANK])  # BLANK stays BLANK
        values = None if self.values is None else spread(self.values, new_ids[:-1], len(classes))
        return replace(self, classes=classes, labels=new_ids[self.labels], values=values)

    def label(self, row: int) -> str:
        """As text."""
        if self.values is not None:
            return describe_values(self.classes, self.values[row])
        return "" if self.labels[row] == BLANK else self.classes[self.labels[row]]

    def all_labels(self) -> list[str]:
        """Each sample's `label`."""
        if self.values is None or self.values.dtype != bool:
            return list(map(self.label, range(len(self))))
        join, names = tag_separator(self.classes).join, [self.classes[k] for k in self.tags.indices.tolist()]
        return [join(names[start:stop]) for start, stop in pairwise(self.tags.indptr.tolist())]


def _as_array(column: NDArray[Any] | Sequence[object]) -> NDArray[Any]:
    return (
        np.fromiter(column, object, len(column)) if isinstance(column, list | tuple) else np.asarray(column)
    )


def spread(values: NDArray[Any], places: Rows, width: int) -> NDArray[Any]:
    """Move each of the (N, K) columns to its place, or leave it out if that is BLANK. The others hold 0."""
    moved = np.zeros((len(values), width), values.dtype)
    moved[:, places[places != BLANK]] = values[:, places != BLANK]
    return moved


_ARRAYS = ("origins", "names", "labels", "splits", "groups")

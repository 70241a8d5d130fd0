"""Columns that were not used, and perhaps should be."""

import logging
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Sequence

from project.core.errors import require, some
from project.data.index import Index
from project.data.table import Table

log = logging.getLogger(__name__)
_OWNERS = "patient|subject|participant|person|speaker|animal|lesion|specimen|study|session|recording|user"
ID_HEADING = re.compile(
    rf"(?i:(^|[\W_])u{{0,2}}id$|^({_OWNERS})[\W_]*(id|no|number|code|name)?$)|[a-z]U?I[Dd]$"
)
ID_CELL = re.compile(r"[^\W\d]+-?\d{3,}")  # HAM_0000118
FEWEST_IDS = 3
CAPTION_WORDS, CAPTION_USES = 3, 5  # a caption has at least so many words, and labels fewer samples


class UnusedIds:
    """Gathers a data module's columns of ids as its tables are read, to judge them once there are splits."""

    def __init__(self) -> None:
        self.headings: list[str] = []  # of the first table
        self.ids: dict[str, dict[str, str | None]] = defaultdict(dict)  # by heading and file

    def columns(self, table: Table, free: Sequence[int]) -> list[int]:
        """Those of the free columns that look like ids, by their heading or their cells."""
        self.headings = self.headings or table.header
        return [
            place
            for place in free
            if ID_HEADING.search(table.header[place]) or all(map(ID_CELL.fullmatch, table.examples(place)))
        ]

    def add(self, heading: str, file: str, cell: str) -> None:
        known, file = self.ids[heading], os.path.normpath(file)
        known[file] = cell if known.get(file, cell) == cell else None  # it tells a file's rows apart

    def review(self, index: Index, group_column: str | None) -> None:
        """Refuse a `group_column` that gave no groups, and name the columns that could be one."""
        ids, self.ids = self.ids, defaultdict(dict)
        has = f"It has the columns {some(self.headings, 20)}." if self.headings else "Name a table instead."
        require(
            not group_column or (index.groups != b"").any(),
            f"data.group_column: {index.roots[0]} has nothing under {group_column!r}. {has}",
        )
        rows = range(len(index) if ids else 0)
        files = [os.path.normpath(os.path.join(index.folder(row), index.name(row))) for row in rows]
        for heading, known in ids.items():
            if None not in known.values():
                _warn_if_divided(index, heading, [known.get(file) or "" for file in files])


def _warn_if_divided(index: Index, heading: str, cells: list[str]) -> None:
    labels = index.labels.tolist()
    is_of_classes = index.values is None and len(set(zip(labels, cells, strict=True))) == len(set(labels))
    splits = defaultdict(set)
    for cell, split in zip(cells, index.splits.tolist(), strict=True):
        if cell:
            splits[cell].add(split)
    divided = [cell for cell, own in splits.items() if len(own) > 1]
    if divided and len(splits) >= FEWEST_IDS and not is_of_classes:
        log.warning(
            f"{index.roots[0]}: {len(divided):,} of the {len(splits):,} values of {heading} are in more than "
            f"one split: {some(divided, 3)}. If samples with one value are alike, that flatters the scores. "
            f"To keep them together, set --data.group_column {shlex.quote(heading)}. Declared splits stay."
        )


def warn_of_captions(table: Table, column: int, free: Sequence[int], index: Index) -> None:
    """Say so where the labels are sentences, and another column sorts them into fewer classes."""
    count, words = len(index.classes), sum(len(name.split()) for name in index.classes)
    if words < CAPTION_WORDS * count or len(index) >= CAPTION_USES * count:
        return
    rows = [cells for _, cells in table.rows()]
    captions = {cells[column] for cells in rows}
    better = [
        table.header[place]
        for place in free
        if 1 < len({cells[place] for cells in rows}) < count
        and len({(cells[column], cells[place]) for cells in rows}) == len(captions)
    ]
    if better:
        log.warning(
            f"{table.path}: the labels under {table.header[column]} look like captions, and make {count:,} "
            f"classes of {len(index):,} samples. There are fewer under {some(better)}: to learn those, set "
            f"--data.label_columns {shlex.quote(better[0])}."
        )

"""From the labels that a source has read, as text or as columns, to classes, tags or numbers."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain, compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from project.core.errors import UserError, require, some
from project.core.text import natural_order, plain_label
from project.data.index import Index, Rows, spread
from project.data.marks import MOST_NAMED
from project.data.table import parse_number, question_numbers
from project.data.tag_text import split_tags
from project.spec import BLANK, DataSpec, LabelKind

log = logging.getLogger(__name__)
MAX_OFFSET = 1e5  # of a number's mean, in deviations
_PIECE = re.compile(r"""^[^[({]*[])}]|[({[][^])}]*$|^['"].*['"]$""")  # of a list that was cut up
_MEASURED = re.compile(r"(^|\s)(-[0-9]+|-?[0-9]+[.:][0-9]+)$")


def as_kind(index: Index, kind: LabelKind) -> Index:
    """For tags and numbers the result has `values`, and for classes it has none."""
    if kind == "none":  # classes that are no sample's label name something else, such as its boxes
        return index if index.values is None and (index.labels == BLANK).all() else index.unlabelled()
    if index.values is None:
        if kind == "class":
            return index
        return _tags_from_text(index) if kind == "tags" else _numbers_from_text(index)
    if kind == "numbers":
        return index
    root, marks = index.roots[0], index.values.astype(bool, copy=False)
    if marks is not index.values and len(cells := np.argwhere(marks & (index.values != 1))):
        row, column = cells[0]
        raise UserError(
            f"{root}: the {index.classes[column]} of {index.name(row)} is {index.values[row, column]:g}, not "
            "0 or 1. For measurements set --data.label_kind numbers, or else name other --data.label_columns."
        )
    if kind == "tags":
        return _with_tags(index, index.classes, marks, *marks.nonzero())
    if len(odd := np.flatnonzero(marks.sum(1) != 1)):
        raise UserError(
            f"{root}: {index.name(odd[0])} has a 1 under {marks[odd[0]].sum()} of the columns "
            f"{some(index.classes)}, and a class needs exactly one. Set --data.label_kind tags."
        )
    return replace(index, labels=marks.argmax(1), values=None)


def _tags_from_text(index: Index) -> Index:
    """The work is in proportion to the tags that samples have, however many there are in all."""
    root, tags = index.roots[0], split_tags(index.classes)
    names = sorted(set(chain.from_iterable(tags.each)), key=natural_order)
    if tags.are_places:
        log.info(f"{root}: each label has a mark for every tag. The tags are named by their places, from 0.")
    elif tags.separated_by:
        log.info(f"{root}: the tags are separated by {tags.separated_by}.")
    _question_tags(root, names, index.classes, tags.each)
    places = {name: place for place, name in enumerate(names)}
    listed = np.fromiter(map(places.__getitem__, chain.from_iterable(tags.each)), np.int64)
    counts = np.array([*map(len, tags.each), 0])  # BLANK takes the last, which has none
    starts, counts = (counts.cumsum() - counts)[index.labels], counts[index.labels]
    rows = np.arange(len(index)).repeat(counts)
    columns = listed[np.arange(len(rows)) + (starts - (counts.cumsum() - counts)).repeat(counts)]
    cells = np.sort(rows * len(names) + columns)
    rows, columns = np.divmod(cells[np.diff(cells, prepend=-1) > 0], max(len(names), 1))  # without repeats
    marks = np.zeros((len(index), len(names)), bool)
    marks[rows, columns] = True
    return _with_tags(index, names, marks, rows, columns)


def _question_tags(root: Path, names: list[str], texts: list[str], each: list[list[str]]) -> None:
    """Tags that can hardly be meant."""
    if len(names) <= MOST_NAMED and not np.isnan(list(map(_number, names))).any():
        lines = [own for own, text in zip(each, texts, strict=True) if own and "\n" not in text]
        repeating = Counter(len(own) for own in lines if len(set(own)) < len(own))
        if 3 * max(repeating.values(), default=0) > 2 * len(each):
            raise UserError(
                f"{root}: labels such as {' '.join(lines[0][:20])!r} are neither lists of tags, nor a 0 or 1 "
                "for every tag. Give each tag a column of its own, or list the names of a sample's tags."
            )
    if odd := [name for name in names if _MEASURED.search(name)]:
        log.warning(f"{root}: these look like times or measurements, yet each is a tag: {some(odd)}.")
    if pieces := [name for name in names if _PIECE.search(name)]:
        log.warning(f"{root}: these tags hold brackets or quotes: {some(pieces)}. Write tags as a|b.")
    if mixed := [name for name in names if any(mark in name for mark in ";,")]:
        log.warning(f"Each of these counts as one tag: {some(mixed)}. Use one separator throughout.")


def _with_tags(index: Index, names: list[str], marks: NDArray[np.bool_], rows: Rows, columns: Rows) -> Index:
    """`rows` and `columns` are where `marks` is true. A label is the rarest tag, for `data.balanced`."""
    by_rarity = np.argsort(np.bincount(columns, minlength=len(names)), kind="stable")
    ranks = np.full(len(index), len(names))
    np.minimum.at(ranks, rows, by_rarity.argsort()[columns])
    return replace(index, classes=names, labels=np.append(by_rarity, BLANK)[ranks], values=marks)


def _numbers_from_text(index: Index) -> Index:
    question_numbers(index.roots[0], {"label": index.classes}, "")
    numbers = np.array([*map(_number, index.classes), np.nan])[index.labels]
    if len(odd := np.flatnonzero(np.isnan(numbers))):
        raise UserError(
            f"{index.roots[0]}: the label of {index.name(odd[0])} is {index.label(odd[0])!r}, which is no "
            "number. Mend it, or set --data.label_kind class."
        )
    return replace(index, classes=["label"], labels=np.full(len(index), BLANK), values=numbers[:, None])


def _number(text: str) -> float:
    with suppress(ValueError):
        return parse_number(text)
    return np.nan


def warn_of_other_kind(index: Index) -> None:
    """Say so where classes look like measurements, or like combinations of tags."""
    classes, root = index.classes, index.roots[0]
    numbers = np.array(list(map(_number, classes)))
    if len(classes) > 2 and not np.isnan(numbers).any():
        if (numbers % 1).any() or len(classes) > max(len(index) / 3, 10):
            log.warning(
                f"{root}: the {len(classes):,} classes look like measurements: {some(classes)}. "
                "To learn them as such, set --data.label_kind numbers."
            )
        return
    sets = list(map(set, split_tags(classes).each))
    combined = [name for name, tags in zip(classes, sets, strict=True) if len(tags) > 1]
    alone = set().union(*(tags for tags in sets if len(tags) == 1))
    if combined and (
        len(set().union(*sets)) < len(sets) or any(len(tags) > 1 and tags <= alone for tags in sets)
    ):
        log.warning(
            f"{root}: these labels look like several tags, yet each is a class of its own: {some(combined)}. "
            "To learn the tags, set --data.label_kind tags."
        )


def require_same_numbers(found: list[str], wanted: list[str], where: object) -> None:
    require(
        set(found) == set(wanted),
        f"{where} has the numbers {some(found)}, not {some(wanted)}. Give the columns the same names.",
    )


def require_tag_columns(columns: Mapping[Path, list[str]], model: DataSpec) -> None:
    """`columns` are those of each root that has its labels in columns. A tag without one is not absent."""
    for root, headings in columns.items() if model.label_kind == "tags" else ():
        missing = sorted(set(map(plain_label, model.classes)) - set(headings), key=natural_order)
        require(
            not missing,
            f"{root} has no column for the tags {some(missing)}; it has {some(headings)}. "
            "Add the missing columns, with a 0 for each sample that lacks the tag.",
        )


def require_same_kind(index: Index, kind: LabelKind, model: DataSpec) -> None:
    learned = model.label_kind
    require(
        kind == learned, f"The model has learned labels of another kind. Set --data.label_kind {learned}."
    )
    if kind == "numbers":
        require_same_numbers(index.classes, model.classes, index.roots[0])


def class_ids(index: Index, model: DataSpec, count_all: Callable[[], Rows]) -> Rows:
    """The model's number for each of the index's classes, and last BLANK, so that it maps to itself."""
    exact = {name: number for number, name in enumerate(model.classes)}
    # A checkpoint may spell a class with a no-break space, which the readers make an ordinary one.
    known = model.aliases | {plain_label(name): number for name, number in exact.items()} | exact
    if not known.keys() >= set(index.classes):
        unknown = [name for name in compress(index.classes, count_all()) if name not in known]
        require(
            not unknown,
            f"The model does not know the classes {some(unknown)} of {index.roots[0]}. "
            f"It knows {some(model.classes)}.",
        )
    return np.array([*(known.get(name, BLANK) for name in index.classes), BLANK])


def targets(index: Index, rows: Rows, ids: Rows, width: int) -> NDArray[np.int64 | np.float32]:
    """(N) classes, or (N, width) tags or numbers, in the model's order, which `class_ids` gave."""
    if index.values is None:
        return ids[index.labels[rows]]
    return spread(index.values[rows], ids[:-1], width).astype(np.float32)


def settle_kind(spec: DataSpec, kind: LabelKind) -> DataSpec:
    """A spec that expects classes and has none is of samples without labels."""
    is_bare = kind == "none" or (spec.label_kind == "class" and not spec.classes)
    return replace(spec, label_kind="none") if is_bare else spec


def count(index: Index, rows: Rows, kind: LabelKind) -> Rows:
    if index.values is not None:
        return index.tags[rows].sum(0) if kind == "tags" else np.full(len(index.classes), len(rows))
    numbers = index.labels[rows]
    return np.bincount(numbers[numbers != BLANK], minlength=len(index.classes))


def with_statistics(spec: DataSpec, kind: LabelKind, index: Index) -> DataSpec:
    """Add what the model needs to know of the training split's tags or numbers."""
    rows = index.rows("train")
    if kind != "numbers" or index.values is None or not len(rows):
        return replace(spec, label_kind=kind, samples=len(rows) if kind == "tags" else None)
    mean, std = index.values[rows].mean(0), index.values[rows].std(0)
    std[np.ptp(index.values[rows], axis=0) == 0] = 1
    if coarse := list(compress(index.classes, abs(mean) / std > MAX_OFFSET)):
        log.warning(
            f"Float32 keeps too few digits of how these vary: {some(coarse)}. Subtract a constant from them."
        )
    return replace(spec, label_kind=kind, label_mean=mean.tolist(), label_std=std.tolist())

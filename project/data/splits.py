"""Which samples train, and which judge."""

import csv
import io
import logging
import warnings
from fractions import Fraction
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from project.core.errors import require
from project.core.text import escape_cell
from project.data.index import SPLITS, UNASSIGNED, Index, Rows

log = logging.getLogger(__name__)
TRAIN, VAL = SPLITS.index("train"), SPLITS.index("val")
MAX_STRATA = 200  # scikit-learn's folds take time for each


def assign_splits(index: Index, val_fraction: float, fold: int, num_folds: int | None, seed: int) -> None:
    """Complete the declared splits: hold out a fold, or a share of train if no val is given."""
    index.splits[index.splits == UNASSIGNED] = TRAIN
    if num_folds:
        index.splits[index.splits == VAL] = TRAIN
    pool = index.rows("train")
    if len(index.rows("val")) or not len(pool) or not (num_folds or val_fraction):
        return
    labels, groups = index.labels[pool], _group_numbers(index.groups[pool])
    units = len(np.unique(groups))
    if index.values is not None:
        block = (
            num_folds or Fraction(val_fraction).limit_denominator(max(20, ceil(1 / val_fraction))).denominator
        )
        larger = ceil(len(pool) / (block * MAX_STRATA)) if num_folds or units < len(pool) else 1
        labels = _strata(index.values[pool], block * larger, seed)
    what = "samples" if units == len(pool) else "groups"
    require(
        units >= (num_folds or 2),
        f"{index.roots[0]} has {units} {what} to split, and {num_folds or 2} are needed. "
        "Add data, or name a validation set with --data.val_root.",
    )
    if num_folds:
        held_out = _fold(labels, groups, fold, num_folds, seed)
    elif what == "groups":
        held_out = _fold(labels, groups, 0, min(round(1 / val_fraction), units), seed)
    else:
        held_out = _share_of_each_class(labels, val_fraction, seed)
    require(
        len(held_out), f"{index.roots[0]} has too few {what} of each class to hold any out for validation."
    )
    index.splits[pool[held_out]] = VAL


def _group_numbers(groups: NDArray[np.bytes_]) -> Rows:
    numbers = np.unique(groups, return_inverse=True)[1]
    return np.where(groups == b"", -1 - np.arange(len(groups)), numbers)  # no group: a group of its own


def _strata(values: NDArray[Any], size: int, seed: int) -> Rows:
    """Classes to balance tags or numbers by: the samples in order, cut into blocks of `size`."""
    strata, ties = np.empty(len(values), np.int64), np.random.default_rng(seed).random(len(values))
    if is_tags := values.dtype == bool:
        keys = list(values.T[np.argsort(-values.sum(0), kind="stable")])  # the last, the rarest, leads
    else:  # a grid of quantiles, and within a cell the first number
        cuts = np.linspace(0, 1, max(int((len(values) / size) ** (1 / values.shape[1])), 2) + 1)[1:-1]
        keys = [values[:, 0], *(np.digitize(column, np.quantile(column, cuts)) for column in values.T)]
    strata[np.lexsort([ties, *keys])] = np.arange(len(values)) // size
    if is_tags:  # the only sample of a tag is a class of its own, and so stays in training
        alone = np.flatnonzero(values[:, values.sum(0) == 1].any(1))
        strata[alone] = -1 - alone
    return strata


def _share_of_each_class(labels: Rows, share: float, seed: int) -> Rows:
    """Unlike scikit-learn's split, this copes with a class of one sample, which stays in training."""
    order = np.random.default_rng(seed).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    members = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    return np.concatenate([rows[: min(max(round(len(rows) * share), 1), len(rows) - 1)] for rows in members])


def _fold(labels: Rows, groups: Rows, fold: int, num_folds: int, seed: int) -> Rows:
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, StratifiedKFold

    ungrouped = len(np.unique(groups)) == len(groups)
    stratified = [StratifiedKFold if ungrouped else StratifiedGroupKFold]
    possible = np.unique(labels, return_counts=True)[1].max() >= num_folds
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about small classes, which we report ourselves
        for kind in [*(stratified if possible else []), GroupKFold]:
            splitter = kind(num_folds, shuffle=True, random_state=seed)
            folds = [held_out for _, held_out in splitter.split(labels, labels, groups)]
            if all(map(len, folds)):  # stratifying a few groups can leave a fold empty
                break
    return folds[fold]


def with_validation_set(index: Index, held_out: Index) -> Index:
    """`data.root` with the samples of `data.val_root`, or with its val split if it has one."""
    if len(held_out.rows("val")):
        held_out = held_out.take(held_out.rows("val"))
    require(held_out.columns.keys() == index.columns.keys(), "data.val_root needs data.root's layout.")
    if replaced := len(index.rows("val")):
        log.info(f"data.val_root replaces the {replaced} validation samples of data.root.")
    held_out.splits[:] = VAL
    return index.take(index.splits != VAL).join(held_out)


def as_table(index: Index) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["path", "label", "split"])
    for row, split in enumerate(index.splits.tolist()):
        if split != UNASSIGNED:
            writer.writerow([escape_cell(index.name(row)), escape_cell(index.label(row)), SPLITS[split]])
    return text.getvalue()

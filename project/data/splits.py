"""Which samples train, and which judge."""

import csv
import io
import logging
import warnings
from fractions import Fraction
from itertools import pairwise
from math import ceil

import numpy as np
from numpy.typing import NDArray

from project.core.errors import require
from project.core.text import escape_cell
from project.data.index import SPLITS, UNASSIGNED, Index, Rows

log = logging.getLogger(__name__)
TRAIN, VAL = SPLITS.index("train"), SPLITS.index("val")
MAX_STRATA = 200  # scikit-learn's folds take time for each
# scikit-learn's folds cost classes × groups, or classes × samples. Beyond these, the folds are dealt instead.
MAX_GROUPED, MAX_UNGROUPED = 5e6, 1e9


def assign_splits(
    index: Index,
    val_fraction: float,
    fold: int,
    num_folds: int | None,
    seed: int,
    earlier: NDArray[np.int8] | None = None,
) -> None:
    """Complete the declared splits: hold out a fold, or a share of train if no val is given.

    Where a share is held out, the samples that have an `earlier` split keep it.
    """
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
        labels = _strata(index, pool, block * larger, seed)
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
    if earlier is not None and not num_folds:
        _keep(index, pool, earlier[pool], groups)


def _keep(index: Index, pool: Rows, earlier: NDArray[np.int8], groups: Rows) -> None:
    """A new sample of a known group joins that group."""
    known, groups = np.isin(earlier, (TRAIN, VAL)), np.unique(groups, return_inverse=True)[1]
    kept = index.splits[pool]
    for split in (VAL, TRAIN):
        kept[np.isin(groups, groups[earlier == split])] = split
    kept[known] = earlier[known]
    if known.any() and (kept == VAL).any() and (kept == TRAIN).any():
        asked, left = ((sides == VAL).sum() for sides in (index.splits[pool], kept))
        if abs(left - asked) > asked / 3 + 2:
            log.warning(
                f"The earlier splits leave {left:,} samples for validation, and data.val_fraction asks for "
                f"{asked:,}. To divide all samples anew, set --data.split_from false."
            )
        index.splits[pool] = kept
        log.info(f"{known.sum():,} samples keep their earlier splits, and {(~known).sum():,} are new.")


def warn_of_leak(index: Index, earlier: NDArray[np.int8], run: str) -> None:
    if leaked := int(((earlier == TRAIN) & (index.splits != TRAIN)).sum()):
        log.warning(
            f"{leaked:,} of the samples to score have the paths of samples that {run} was trained on. "
            "If they are the same, the scores are too good."
        )


def _group_numbers(groups: NDArray[np.bytes_]) -> Rows:
    numbers = np.unique(groups, return_inverse=True)[1]
    return np.where(groups == b"", -1 - np.arange(len(groups)), numbers)  # no group: a group of its own


def _strata(index: Index, pool: Rows, size: int, seed: int) -> Rows:
    """Classes to balance tags or numbers by: the samples in order, cut into blocks of `size`."""
    assert index.values is not None
    strata, ties = np.empty(len(pool), np.int64), np.random.default_rng(seed).random(len(pool))
    if index.values.dtype != bool:  # a grid of quantiles, and within a cell the first number
        values = index.values[pool]
        cuts = np.linspace(0, 1, max(int((len(values) / size) ** (1 / values.shape[1])), 2) + 1)[1:-1]
        keys = [values[:, 0], *(np.digitize(column, np.quantile(column, cuts)) for column in values.T)]
        strata[np.lexsort([ties, *keys])] = np.arange(len(pool)) // size
        return strata
    tags = index.tags[pool]
    counts = tags.sum(0)
    by_rarity = tags[:, np.argsort(-counts, kind="stable")].sorted_indices()
    ranks = by_rarity.indices.tolist()
    rarest_first = [ranks[start:stop][::-1] for start, stop in pairwise(by_rarity.indptr.tolist())]
    strata[sorted(np.argsort(ties).tolist(), key=rarest_first.__getitem__)] = np.arange(len(pool)) // size
    alone = tags[:, counts == 1].nonzero()[0]  # the only sample of a tag is a class of its own: it trains
    strata[alone] = -1 - alone
    return strata


def _share_of_each_class(labels: Rows, share: float, seed: int) -> Rows:
    """Unlike scikit-learn's split, this copes with a class of one sample, which stays in training."""
    order = np.random.default_rng(seed).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    members = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    return np.concatenate([rows[: min(max(round(len(rows) * share), 1), len(rows) - 1)] for rows in members])


def _fold(labels: Rows, groups: Rows, fold: int, num_folds: int, seed: int) -> Rows:
    units = len(np.unique(groups))
    ungrouped = units == len(groups)
    if len(np.unique(labels)) * units > (MAX_UNGROUPED if ungrouped else MAX_GROUPED):
        return np.flatnonzero(_deal(labels, groups, num_folds, seed) == fold)

    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, StratifiedKFold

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


def _deal(labels: Rows, groups: Rows, num_folds: int, seed: int) -> Rows:
    """Each sample's fold. The groups are put in order of their rarest class, and dealt out like cards."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    by_rarity = np.argsort(counts[classes], kind="stable")
    names, first = np.unique(groups[by_rarity], return_index=True)
    order = np.lexsort([np.random.default_rng(seed).random(len(names)), classes[by_rarity[first]]])
    return (order.argsort() % num_folds)[names.searchsorted(groups)]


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
    for row, (split, label) in enumerate(zip(index.splits.tolist(), index.all_labels(), strict=True)):
        if split != UNASSIGNED:
            writer.writerow([escape_cell(index.name(row)), escape_cell(label), SPLITS[split]])
    return text.getvalue()

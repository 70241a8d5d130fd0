"""From frozen features to the samples whose labels would teach the most."""

import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from project.data.index import Rows

Features = NDArray[np.float32]
# Cosines of standardised features. Near-twins are taken only when nothing else is left, and copies never.
TWIN_LIMITS = (0.9, 0.97, 0.9999)
PROBE_C = 100  # little regularisation, since the vectors are of length 1
SHORTLIST = 10  # doubtful samples that are looked at for each one that is picked
MAX_CLUSTERED = 20_000  # of more samples, a random share is clustered
MAX_SEARCH = 100_000  # samples × clusters; beyond it, k-means runs once


class Pick(NamedTuple):
    row: int
    guess: str = ""
    confidence: float | None = None


def pick(features: Features, free: Rows, labels: Mapping[int, str], count: int, seed: int) -> list[Pick]:
    """Up to `count` of the `free` rows of (N, D) features. They are unlike the rest and each other.

    `labels` has the rows that were asked for already, with "" where there is no answer yet. Until it has two
    classes the picks are typical and varied. From then on they are doubtful.
    """
    taken, known = (
        np.setdiff1d(np.arange(len(features)), free),
        {r: text for r, text in labels.items() if text},
    )
    centred = features - features.mean(0)
    deviation = centred.std(0)
    unit = normalize(centred / (deviation + 0.1 * deviation.mean() + 1e-12))  # constant features stay small
    if len(set(known.values())) < 2:
        order = _typical(unit, free, np.array(list(labels), np.int64), count, seed)
        return [Pick(row) for row in _without_twins(unit, order, taken, count, TWIN_LIMITS).tolist()]
    with warnings.catch_warnings(action="ignore"):  # such as of many classes among few labels
        probe = LogisticRegression(C=PROBE_C).fit(unit[list(known)], list(known.values()))
    chances = probe.predict_proba(unit)
    second, first = np.partition(chances[free], -2)[:, -2:].T
    order = free[np.argsort(first - second, kind="stable")]
    # The most doubtful often lie at one border between two classes. Clustering a shortlist spreads them out.
    shortlist = _without_twins(unit, order[: len(order) // 2], taken, SHORTLIST * count, TWIN_LIMITS[:1])
    if len(shortlist) > count:
        chosen = _typical(unit, shortlist, taken[:0], count, seed)[:count]
    else:
        chosen = _without_twins(unit, order, taken, count, TWIN_LIMITS)
    return [
        Pick(row, str(probe.classes_[chances[row].argmax()]), float(chances[row].max()))
        for row in chosen.tolist()
    ]


def _typical(unit: Features, free: Rows, taken: Rows, count: int, seed: int) -> Rows:
    """The free rows in order: the middle of each cluster that has no taken row, from the largest down."""
    generator = np.random.default_rng(seed)
    rows = np.r_[taken, free]
    sample = unit[generator.permutation(rows)[:MAX_CLUSTERED]]
    clusters = min(count + len(taken), len(sample))
    tries = 10 if clusters * len(sample) <= MAX_SEARCH else 1
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # copies make fewer clusters
        means = KMeans(clusters, n_init=tries, random_state=generator.integers(2**32)).fit(sample)
    homes = means.predict(unit[rows])
    sizes, asked = (np.bincount(own, minlength=clusters) for own in (homes, homes[: len(taken)]))
    homes = homes[len(taken) :]
    order = np.lexsort([np.linalg.norm(unit[free] - means.cluster_centers_[homes], axis=1), homes])
    homes = homes[order]
    turns = np.arange(len(free)) - homes.searchsorted(homes) + asked[homes]  # within its cluster
    return free[order[np.lexsort([-sizes[homes], turns])]]


def _without_twins(unit: Features, order: Rows, taken: Rows, count: int, limits: Sequence[float]) -> Rows:
    """The first `count` rows that are unlike the taken ones and each other, by one limit after another."""
    chosen: list[int] = []
    seen = unit[np.r_[taken, order[:count]]]  # with room for the chosen
    for limit in limits:
        for row in order.tolist():
            end = len(taken) + len(chosen)
            if end < len(seen) and row not in chosen and (seen[:end] @ unit[row]).max(initial=0) < limit:
                seen[end] = unit[row]
                chosen.append(row)
    return np.array(chosen, np.int64)

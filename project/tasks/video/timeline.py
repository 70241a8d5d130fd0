"""Timelines as segments, and the scores of Lea et al. (2017) that compare them."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from project.models.metrics import Ratios
from project.spec import BLANK, DataSpec

OVERLAPS = {"f1_10": 0.1, "f1_25": 0.25, "f1_50": 0.5}


class Segment(NamedTuple):
    label: int
    start: int
    end: int  # the step after its last


def segments(labels: NDArray[np.int64]) -> list[Segment]:
    """Neighbouring equal steps, merged."""
    bounds = [0, *(np.flatnonzero(np.diff(labels)) + 1).tolist(), len(labels)]
    return [Segment(int(labels[start]), start, end) for start, end in pairwise(bounds)]


def likeliest(scores: NDArray[np.float64], least: int) -> NDArray[np.int64]:
    """The labels with the highest sum of (T, K) scores, among those whose segments have `least` steps."""
    least, sums = min(least, len(scores)), np.cumsum([np.zeros_like(scores[0]), *scores], axis=0)
    best = np.full(sums.shape, -np.inf)  # of the first t steps, if they end in a whole segment of class k
    best[0], is_new = 0, np.zeros(sums.shape, bool)
    for end in range(least, len(sums)):
        new = best[end - least].max() + sums[end] - sums[end - least]
        longer = best[end - 1] + scores[end - 1]
        best[end], is_new[end] = np.maximum(new, longer), new >= longer
    labels, end, label = np.empty(len(scores), np.int64), len(scores), best[-1].argmax()
    while end:
        start = end - least if is_new[end, label] else end - 1
        labels[start:end] = label
        end, label = start, best[start].argmax() if is_new[end, label] else label
    return labels


def segment_rows(
    logits: Tensor, data: DataSpec, step_seconds: float, duration: float, min_seconds: float = 0.0
) -> list[dict[str, Any]]:
    """One video's (K, T) logits as segments, each with its `start`, `end`, `label` and `confidence`."""
    to_rows = tag_rows if data.label_kind == "tags" else timeline_rows
    return to_rows(logits, data.classes, step_seconds, duration, min_seconds)


def timeline_rows(
    logits: Tensor, classes: list[str], step_seconds: float, duration: float, min_seconds: float = 0.0
) -> list[dict[str, Any]]:
    """One video's (K, T) logits as lines of a predictions file."""
    chances = logits.float().softmax(0).cpu().numpy()
    labels = chances.argmax(0)
    if min_seconds and (whole := min(int(duration / step_seconds + 1e-6), len(labels))):
        scores = logits[:, :whole].cpu().double().log_softmax(0).nan_to_num().T.numpy()
        labels[:whole] = likeliest(scores, max(math.ceil(min_seconds / step_seconds - 1e-6), 1))
        labels[whole:] = labels[whole - 1]  # a last step that the video does not fill
    return [
        {
            "start": start * step_seconds,
            "end": min(end * step_seconds, duration),
            "label": classes[label],
            "confidence": float(chances[label, start:end].mean()),
        }
        for label, start, end in segments(labels)
    ]


def tag_rows(
    logits: Tensor, tags: list[str], step_seconds: float, duration: float, min_seconds: float = 0.0
) -> list[dict[str, Any]]:
    """Each tag's segments, by their starts. A video without any has one line with an empty label."""
    pairs = torch.stack([torch.zeros_like(logits), logits], 1).cpu()
    rows = [
        row
        for tag, pair in zip(tags, pairs, strict=True)
        for row in timeline_rows(pair, ["", tag], step_seconds, duration, min_seconds)
    ]
    found = sorted((row for row in rows if row["label"]), key=lambda row: row["start"])
    return found or [min(rows, key=lambda row: row["confidence"])]


class SegmentScores(Ratios):
    """Segment F1 over all videos, at three least overlaps; and the mean of the videos' edit scores.

    Unlabelled steps separate segments, whatever was predicted there. The background makes no segments.
    """

    higher_is_better = True

    def __init__(self, background: int | None = None) -> None:
        super().__init__([*OVERLAPS, "segments", "edit"])
        self.unscored = (BLANK, background)

    def update(self, logits: Tensor, target: Tensor) -> None:  # type: ignore[override]
        predicted = logits.max(1).indices.where(target != BLANK, BLANK)
        for pair in zip(predicted.cpu().numpy(), target.cpu().numpy(), strict=True):
            said, true = ([s for s in segments(labels) if s.label not in self.unscored] for labels in pair)
            if said or true:
                hits = [_hits(said, true, overlap) for overlap in OVERLAPS.values()]
                counts = [*hits, len(said) + len(true), _edit_score(said, true), 1]
                self.sums += torch.tensor(counts, dtype=self.sums.dtype, device=self.sums.device)

    def compute(self) -> dict[str, float]:
        *hits, count, edit, videos = self.sums.tolist()
        f1 = {name: 2 * found / max(count, 1) for name, found in zip(OVERLAPS, hits, strict=True)}
        return f1 | {"edit": edit / max(videos, 1)}


def _hits(said: list[Segment], true: list[Segment], least_overlap: float) -> int:
    """True segments that are the best match of some prediction. Each counts once."""
    if not true:
        return 0
    labels, starts, ends = np.array(true).T
    found = set()
    for label, start, end in said:
        shared = np.minimum(ends, end) - np.maximum(starts, start)
        overlap = (labels == label) * shared / (np.maximum(ends, end) - np.minimum(starts, start))
        if overlap.max() >= least_overlap:
            found.add(overlap.argmax())
    return len(found)


def _edit_score(said: list[Segment], true: list[Segment]) -> float:
    """One minus the Levenshtein distance of the two orders of labels, as a share of the longer."""
    labels, places = np.array([segment.label for segment in said]), np.arange(len(said) + 1)
    distances = places
    for done, segment in enumerate(true, start=1):
        best = np.r_[done, np.minimum(distances[1:] + 1, distances[:-1] + (labels != segment.label))]
        distances = np.minimum.accumulate(best - places) + places  # or come from the left, by insertions
    return 1 - int(distances[-1]) / max(len(said), len(true))

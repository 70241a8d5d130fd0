"""Which labels a video's steps have. They come from segments, which an index holds in its column `spans`."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from project.core.errors import complain
from project.core.text import natural_order
from project.data.index import Index, Rows
from project.data.tag_text import split_tags
from project.spec import BLANK, DataSpec
from project.tasks.video.videos import Videos

log = logging.getLogger(__name__)
ROUNDING = 0.02  # seconds; people write times with two decimals
StepLabels = NDArray[np.signedinteger]  # (T) classes or (T, K) tags


class Span(NamedTuple):
    start: float
    end: float
    label: str

    def steps(self, times: NDArray[np.float64]) -> slice:
        """Among the ascending times. A segment includes its start, and not its end."""
        return slice(*times.searchsorted([self.start - 1e-9, self.end - 1e-9]))


def index_of_spans(
    root: Path,
    spans: dict[str, list[Span]],
    splits: Sequence[str | None],
    groups: Sequence[str] | None,
    more_classes: Sequence[str],
) -> Index:
    """A row for each video. The column `spans` holds its segments, those that win an overlap last."""
    column = np.empty(len(spans), object)
    for row, found in enumerate(spans.values()):
        column[row] = sorted(found, key=lambda span: (span.start, -span.end))
    classes = sorted({*more_classes, *(span.label for found in column for span in found)}, key=natural_order)
    commonest = [seconds_by_label(found).most_common(1)[0][0] for found in column]
    return Index.of(root, list(spans), commonest, splits, groups, classes, spans=column)


def as_tags(index: Index) -> Index:
    """A segment for each tag of a label. A space separates none, since actions have such names."""
    sets = dict(zip(index.classes, map(set, split_tags(index.classes, "|;,").each), strict=True))
    names = sorted(set().union(*sets.values()), key=natural_order)
    column = np.empty(len(index), object)
    for row, spans in enumerate(index.columns["spans"]):
        column[row] = [span._replace(label=tag) for span in spans for tag in sorted(sets[span.label])]
    firsts = [names.index(min(sets[label])) if sets[label] else BLANK for label in index.classes]
    labels = np.array([*firsts, BLANK])[index.labels]  # what the split is balanced by
    return replace(index, classes=names, labels=labels, columns=index.columns | {"spans": column})


def seconds_by_label(spans: list[Span]) -> Counter[str]:
    seconds: Counter[str] = Counter()
    for start, end, label in spans:
        seconds[label] += end - start  # type: ignore[assignment]
    return seconds


def count_tenths(videos: Videos, rows: Rows, background: str | None) -> Rows:
    """How many tenths of a second each class lasts."""
    seconds: Counter[str] = Counter()
    for row in rows.tolist():
        own = seconds_by_label(videos.index.columns["spans"][row])
        seconds.update(own)
        if background and (timing := videos.cached_timing(row)) is not None:
            seconds[background] += max(timing[-1, 0] - own.total(), 0)
    return np.array([math.ceil(10 * seconds[name]) for name in videos.index.classes])


def as_timelines(spec: DataSpec, videos: Videos, background: str | None) -> DataSpec:
    def seconds(row: int) -> float:
        timing = videos.cached_timing(row)
        ends = [span.end for span in videos.index.columns["spans"][row]] if timing is None else timing[-1:, 0]
        return float(max(ends, default=0))

    if spec.samples:  # in the unit of `count_tenths`
        spec = replace(spec, samples=round(10 * sum(map(seconds, videos.index.rows("train")))))
    return replace(spec, dense=True, background=spec.classes.index(background) if background else None)


def label_steps(
    spans: list[Span], times: NDArray[np.float64], ids: dict[str, int], spec: DataSpec
) -> StepLabels:
    """The class at each of the ascending times, or a 1 for each tag that holds."""
    if spec.label_kind == "tags":
        marks = np.zeros((len(times), len(spec.classes)), np.int8)
        for span in spans:
            if ids[span.label] != BLANK:
                marks[span.steps(times), ids[span.label]] = 1
        return marks
    labels = np.full(len(times), BLANK if spec.background is None else spec.background)
    for span in spans:
        labels[span.steps(times)] = ids[span.label]
    return labels


def labelled(labels: StepLabels) -> Rows:
    return np.flatnonzero(labels.reshape(len(labels), -1)[:, 0] != BLANK)


def oddities(spans: list[Span], times: NDArray[np.float64], duration: float) -> Counter[str]:
    """Count what `label_steps` has to settle in one video."""
    found: Counter[str] = Counter()
    covered = 0.0
    for span in spans:
        start, end, _ = span
        found["gap"] += start > covered + ROUNDING and covered < duration - ROUNDING
        found["overlap"] += start < covered - 1e-9
        found["outside"] += start >= duration
        found["cut"] += start < duration < end - ROUNDING
        found["unseen"] += not len(times[span.steps(times)]) and start < duration
        found["mostly outside" if start + end > 2 * duration else "mostly inside"] += 1
        covered = max(covered, end)
    found["gap"] += covered < duration - ROUNDING
    return found


def report_oddities(table: Path, found: Counter[str], background: str | None) -> None:
    # Late ends alone are harmless: 9999 may stand for "until the end".
    if found["outside"] and (beyond := found["mostly outside"]) > found["mostly inside"]:
        complain(
            f"{table}: {beyond:,} of {beyond + found['mostly inside']:,} segments lie mostly beyond their "
            "video's end. Name the columns start and end for seconds, or start_frame and end_frame for frame "
            "numbers. If the videos are already cut to their segments, remove both columns."
        )
    phrases = {
        "gap": f"gaps ({f'labelled {background}' if background else 'left unlabelled'})",
        "overlap": "overlaps (the later start wins, then the shorter, unless data.label_kind is tags)",
        "cut": "ends past the video's (cut)",
        "outside": "segments after the video's end (are the times in seconds?)",
        "unseen": "segments that hold no step (raise data.fps)",
    }
    if counts := [f"{phrase}: {found[kind]}" for kind, phrase in phrases.items() if found[kind]]:
        log.warning(f"{table} has {'; '.join(counts)}.")

"""Timed segments: from a CSV file to a label for every step."""

import logging
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from project.core.errors import complain, require
from project.core.text import natural_order
from project.data.index import Index
from project.data.sources.manifest import Line, read_lines
from project.data.sources.source import Source, TableSettings
from project.data.table import TABLE_SUFFIXES, has_times, parse_time
from project.spec import BLANK

log = logging.getLogger(__name__)
ROUNDING = 0.02  # seconds; people write times with two decimals


class Span(NamedTuple):
    start: float
    end: float
    label: str


class SegmentTable(Source):
    """A table with `path`, `start`, `end` and `label`."""

    def __init__(self, background: str | None = None, settings: TableSettings | None = None) -> None:
        self.background, self.settings = background, settings or TableSettings()

    def recognises(self, root: Path) -> bool:
        return root.is_file() and root.suffix.lower() in TABLE_SUFFIXES and has_times(root)

    def read(self, root: Path) -> Index:
        return read_segments(root, self.background)


def read_segments(table: Path, background: str | None) -> Index:
    """A row for each video. The column `spans` holds its segments, those that win an overlap last."""
    first: dict[str, Line] = {}
    spans: dict[str, list[Span]] = {}
    for line in read_lines(table, ["start", "end"]):
        where, earlier = f"{table}, row {line.number}", first.setdefault(line.name, line)
        try:
            start, end = parse_time(line.cells["start"]), parse_time(line.cells["end"])
        except ValueError as error:
            complain(f"{where}: {error}.")
            continue
        if end < start:
            complain(f"{where}: the segment ends at {end:g} s, before its start at {start:g} s.")
        elif (line.split, line.group) != (earlier.split, earlier.group):
            complain(
                f"{where}: {line.name} has another split or group in row {earlier.number}. A video has one."
            )
        else:
            spans.setdefault(line.name, []).append(Span(start, end, line.label))
    require(spans, f"{table} lists no segments.")
    column = np.empty(len(spans), object)
    for row, found in enumerate(spans.values()):
        column[row] = sorted(found, key=lambda span: (span.start, -span.end))
    labels = {span.label for found in column for span in found} | ({background} if background else set())
    return Index.of(
        table,
        list(spans),
        [seconds_by_label(found).most_common(1)[0][0] for found in column],
        [first[name].split for name in spans],
        [first[name].group for name in spans],
        sorted(labels, key=natural_order),
        spans=column,
    )


def seconds_by_label(spans: list[Span]) -> Counter[str]:
    seconds: Counter[str] = Counter()
    for start, end, label in spans:
        seconds[label] += end - start  # type: ignore[assignment]
    return seconds


def label_steps(
    spans: list[Span], times: NDArray[np.float64], ids: dict[str, int], gap: int = BLANK
) -> NDArray[np.int64]:
    """The class at each of the ascending times. A segment includes its start, and not its end."""
    labels = np.full(len(times), gap)
    for start, end, label in spans:
        first, stop = times.searchsorted([start - 1e-9, end - 1e-9])
        labels[first:stop] = ids[label]
    return labels


def oddities(spans: list[Span], times: NDArray[np.float64], duration: float) -> Counter[str]:
    """Count what `label_steps` has to settle in one video."""
    found: Counter[str] = Counter()
    covered = 0.0
    for start, end, _ in spans:
        first, stop = times.searchsorted([start - 1e-9, end - 1e-9])
        found["gap"] += start > covered + ROUNDING and covered < duration - ROUNDING
        found["overlap"] += start < covered - 1e-9
        found["outside"] += start >= duration
        found["cut"] += start < duration < end - ROUNDING
        found["unseen"] += bool(first == stop) and start < duration
        covered = max(covered, end)
    found["gap"] += covered < duration - ROUNDING
    return found


def warn_of_oddities(table: Path, found: Counter[str], background: str | None) -> None:
    phrases = {
        "gap": f"gaps ({f'labelled {background}' if background else 'left unlabelled'})",
        "overlap": "overlaps (the later start wins, then the shorter segment)",
        "cut": "ends past the video's (cut)",
        "outside": "segments after the video's end (are the times in seconds?)",
        "unseen": "segments that hold no step (raise data.fps)",
    }
    if counts := [f"{phrase}: {found[kind]}" for kind, phrase in phrases.items() if found[kind]]:
        log.warning(f"{table} has {'; '.join(counts)}.")

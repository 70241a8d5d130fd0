"""Reading a table of timed segments."""

import logging
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from project.core.errors import UnreadableError, UserError, complain, require
from project.data import formats
from project.data.index import Index
from project.data.sources.columns import path_column
from project.data.sources.finder import FileFinder
from project.data.sources.listing import Line, Listing
from project.data.sources.source import Source, TableSettings
from project.data.table import (
    TABLE_SUFFIXES,
    THOUSANDS,
    Table,
    is_heading,
    open_table,
    parse_time,
    question_numbers,
)
from project.tasks.video.decoding import read_timing
from project.tasks.video.labels import Span, index_of_spans
from project.tasks.video.steps import VIDEOS, is_video_file

log = logging.getLogger(__name__)
STARTS, STOPS = {"start", "begin", "onset"}, {"stop", "end", "offset"}  # cells in a list of events
OTHER_UNIT = re.compile(r"[(\[]\s*(ms|msec|milli|min|hour|h\b)[a-z]*\s*[)\]]", re.IGNORECASE)


class SegmentTable(Source):
    """A table with `path`, `start`, `end` and `label`. `frame_rate` is that of frame folders."""

    def __init__(
        self,
        background: str | None = None,
        settings: TableSettings | None = None,
        frame_rate: float | None = None,
    ) -> None:
        self.background, self.settings, self.frame_rate = background, settings, frame_rate

    def recognises(self, root: Path) -> bool:
        if not (root.is_file() and root.suffix.lower() in TABLE_SUFFIXES):
            return False
        table = open_table(root)
        if table.has("start") and any(map(table.has, ("end", "duration", "length"))):
            return not _are_cut(table, self.settings or TableSettings())
        if _lists_events(table):
            raise UserError(formats.EVENTS.refusal(root))
        times = [cell for cell in table.header if is_heading(cell, "start") or is_heading(cell, "end")]
        if alike := times or [cell for cell in table.header if re.search("start|begin", cell, re.IGNORECASE)]:
            log.warning(
                f"{root}: {alike[0]!r} is ignored. For timelines, name the columns start and end, in seconds."
            )
        return False

    def read(self, root: Path) -> Index:
        return read_segments(root, self.background, self.settings, self.frame_rate)


def _are_cut(table: Table, settings: TableSettings) -> bool:
    """Whether the files' names hold their rows' times. They are then clips, cut from longer videos."""
    if not table.has("end"):
        return False
    places, files = (
        [table.place("start"), table.place("end")],
        FileFinder(table.path, VIDEOS, settings.file_root),
    )
    found = files.learn(table.examples(path_column(table, files, settings.path_column, places)))
    starts = []
    for names, *cells in zip(found, *map(table.examples, places), strict=True):
        start, end = (re.escape(re.sub(r"[.,]0*$", "", cell.strip())) for cell in cells)
        if len(names) == 1:
            if not re.search(rf"(?<!\d)0*{start}\D{{1,4}}0*{end}(?!\d)", names[0].rpartition("/")[2]):
                return False
            starts.append(start)
    if are_cut := bool(set(starts) - {"0"}):
        log.info(f"{table.path}: the files' names hold these times, so each is taken for a whole clip.")
    return are_cut


def _lists_events(table: Table) -> bool:
    """Whether there is one column of times, and another says which of them are starts and stops."""
    if not any(re.match(r"time|frame\b", heading, re.IGNORECASE) for heading in table.header):
        return False
    places = [place for place, heading in enumerate(table.header) if not is_heading(heading, "label")]
    columns = ({cell.strip().lower() for cell in table.examples(place)} for place in places)
    return any(
        cells & STARTS and cells & STOPS and cells <= {*STARTS, *STOPS, "point", ""} for cells in columns
    )


def read_segments(
    table: Path,
    background: str | None,
    settings: TableSettings | None = None,
    frame_rate: float | None = None,
) -> Index:
    listing = Listing(open_table(table), VIDEOS, settings or TableSettings(), more=["start", "end"])
    require(
        not listing.has_values, f"{table}: a segment's label is one column of text. Give it a label column."
    )
    in_frames = _counts_frames(listing.table)
    times = [cell for _, cells in listing.table.select(listing.more) for cell in cells]
    # Frames are whole, so their marks set off thousands, unless small numbers show otherwise, as 0.000 does.
    is_grouped = in_frames and all(THOUSANDS.fullmatch(cell) for cell in times if "." in cell)
    grouped = {
        cell for cell in times if in_frames and THOUSANDS.fullmatch(cell) and (is_grouped or "," in cell)
    }
    if not in_frames and any("," in cell for cell in times):  # seconds often have three decimals
        question_numbers(table, {"start and end": times}, ";")
    first: dict[str, Line] = {}
    spans: dict[str, list[Span]] = {}
    for line in listing.lines():
        where, earlier = f"{table}, row {line.number}", first.setdefault(line.name, line)
        cells = (re.sub("[.,]", "", cell) if cell in grouped else cell for cell in line.more)
        try:
            start, end = map(parse_time, cells)
        except ValueError as error:
            complain(f"{where}: {error}.")
            continue
        if end < start:
            at = "frame {:g}" if in_frames else "{:g} s"
            complain(
                f"{where}: the segment ends at {at.format(end)}, before its start at {at.format(start)}."
            )
        elif (line.split, line.group) != (earlier.split, earlier.group):
            complain(
                f"{where}: {line.name} has another split or group in row {earlier.number}. A video has one."
            )
        else:
            spans.setdefault(line.name, []).append(Span(start, end, line.label))
    require(spans, f"{table} lists no segments.")
    if in_frames:
        spans = _in_seconds(table, spans, frame_rate)
    splits, groups = [first[name].split for name in spans], [first[name].group for name in spans]
    return index_of_spans(table, spans, splits, groups, [background] if background else [])


def _counts_frames(table: Table) -> bool:
    start, end = (table.header[table.place(name)] for name in ("start", "end"))
    for heading in (start, end):
        require(not OTHER_UNIT.search(heading), f"{table.path}: the column {heading!r} must hold seconds.")
    in_frames = "frame" in start.lower()
    require(in_frames == ("frame" in end.lower()), f"{table.path}: {start!r} and {end!r} need the same unit.")
    return in_frames


def _in_seconds(
    table: Path, videos: dict[str, list[Span]], frame_rate: float | None
) -> dict[str, list[Span]]:
    """From frame numbers. Neighbours such as 0-9 and 10-19 show that an end is a segment's last frame."""
    gaps = Counter(after.start - span.end for own in videos.values() for span, after in pairwise(sorted(own)))
    inclusive = gaps[1] > gaps[0]
    first = int(inclusive and min(span.start for own in videos.values() for span in own) == 1)
    log.info(
        f"{table}: times are frame numbers from {first}, {'with' if inclusive else 'without'} the end frame."
    )
    converted = {}
    for name, own in videos.items():
        frames = np.array([(start - first, end - first + inclusive) for start, end, _ in own])
        times = _frame_times(table.parent / name, frames, frame_rate).tolist()
        converted[name] = [
            Span(start, end, span.label) for (start, end), span in zip(times, own, strict=True)
        ]
    return converted


def _frame_times(video: Path, frames: NDArray[np.float64], frame_rate: float | None) -> NDArray[np.float64]:
    if not is_video_file(video):
        require(frame_rate, f"The frame numbers of {video} need data.frame_rate.")
        return frames / (frame_rate or 1)
    try:
        times = read_timing(video)[:, 0]
    except UnreadableError:  # the data module will report it, or skip it
        return np.zeros_like(frames)
    count = len(times) - 1
    return np.where(frames > count, frames * times[-1] / count, np.interp(frames, range(count + 1), times))

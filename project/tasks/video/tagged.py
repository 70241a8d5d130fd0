"""Timelines whose segments are tags: they may overlap, and a gap has none."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from project.core.text import natural_order
from project.data.index import Index
from project.data.tag_text import split_tags
from project.spec import BLANK
from project.tasks.video.segments import Span, label_steps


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


def tag_steps(
    spans: list[Span], times: NDArray[np.float64], ids: dict[str, int], width: int
) -> NDArray[np.int8]:
    """(T, K): 1 where a tag holds."""
    marks = np.zeros((len(times), width), np.int8)
    for span in spans:
        marks[label_steps([span], times, ids) != BLANK, ids[span.label]] = 1
    return marks

"""Which images of a folder are the frames of its video."""

import logging
import math
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import pairwise
from pathlib import Path

from project.core.errors import UnreadableError, some
from project.data.folders import entries, suffix_of
from project.data.images import IMAGES, ImageFile, open_image
from project.data.survey import SURVEYED_FILES

log = logging.getLogger(__name__)
MOST_CAMERAS = 4
COPY = re.compile(r" ?\(\d+\)$|[ _-]+copy\b.*")  # what a file manager adds
# What changes from frame to frame: hashes, and numbers other than a camera's.
COUNTER = re.compile(r"((?:cam|camera|view|ch|channel)[ _-]?\d\d?(?!\d))|[\da-f]{8}[\da-f-]*|\d+")


def frame_files(folder: Path) -> list[Path]:
    """Without the optical flow that may have been extracted beside them."""
    images = [entry for entry in entries(folder) if suffix_of(entry.name) in IMAGES.suffixes]
    frames = [entry for entry in images if not entry.name.startswith(("flow_x", "flow_y"))]
    return [Path(entry.path) for entry in frames or images]


def count_frames(folder: Path) -> int:
    _require_one_series(files := frame_files(folder))
    return len(files)


def open_middle_frame(folder: Path, white_level: int | None) -> AbstractContextManager[ImageFile]:
    if not (files := frame_files(folder)):
        raise UnreadableError(f"{folder} holds no frames.")
    return open_image(files[len(files) // 2], white_level=white_level)


def warn_of_numbered_series(folders: Sequence[Path]) -> None:
    """`0_17` and `1_17` may be two cameras, or two minutes of one, so they cannot be refused."""
    for folder in folders[:: len(folders) // SURVEYED_FILES + 1]:
        files = frame_files(folder)
        numbers = {tuple(re.findall(r"\d+", COPY.sub("", file.stem))) for file in files}
        counts = sorted(count for place in zip(*numbers, strict=False) if (count := len(set(place))) > 1)
        if len(counts) == 2 and counts[0] <= MOST_CAMERAS < counts[1] and math.prod(counts) == len(numbers):
            log.warning(
                f"{folder} is read as one video, in the order {some([file.name for file in files], 3)}. Its "
                f"numbers also fit {counts[0]} series of {counts[1]} frames. If they are several, give each "
                "a folder of its own."
            )
            return


def _require_one_series(files: list[Path]) -> None:
    """Refuse names of several patterns that count through the same numbers, as `left_1` and `right_1` do."""
    names = [os.path.splitext(file.name.lower()) for file in files]
    suffixes_tell = len(dict(names)) < len(names)  # 1.jpg beside 1.png
    patterns = defaultdict(list)
    for stem, suffix in names:
        original = COPY.sub("", stem)
        pattern = COUNTER.sub(lambda found: found[1] or "*", original) + (suffix if suffixes_tell else "")
        numbers = [int(found[0]) for found in COUNTER.finditer(original) if found[0].isdecimal()]
        patterns[pattern].append(numbers)
    series = {pattern: numbers for pattern, numbers in patterns.items() if len(numbers) > 1}
    spans = sorted((min(numbers), max(numbers)) for numbers in series.values())
    if any(start <= end for (_, end), (start, _) in pairwise(spans)):
        found = some([f"{pattern} ({len(numbers)})" for pattern, numbers in series.items()])
        raise UnreadableError(
            f"{files[0].parent} holds {len(series)} series of frames: {found}. "
            "Keep one of them, or give each a folder of its own."
        )

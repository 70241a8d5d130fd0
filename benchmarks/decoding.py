"""Every 8th frame of phone videos, as 224 px RGB. Each reader uses all cores as it likes."""

from collections.abc import Iterator
from pathlib import Path

import av
import cv2
import decord

from benchmarks.measure import Row, listing, medians, real_data, timed
from project.tasks.video.decoding import read_frames, read_timing

STRIDE, SIZE = 8, (224, 224)


def ours(path: Path) -> int:
    timing = read_timing(path)
    return len(list(read_frames(path, timing, timing[:-1:STRIDE, 0], lambda *_: SIZE)))


def decords(path: Path) -> int:
    reader = decord.VideoReader(str(path), width=SIZE[1], height=SIZE[0])
    return len(reader.get_batch(range(0, len(reader), STRIDE)).asnumpy())


def opencvs(path: Path) -> int:
    capture, frames, number = cv2.VideoCapture(str(path)), [], 0
    while capture.grab():
        if number % STRIDE == 0:
            small = cv2.resize(
                capture.retrieve()[1], SIZE, interpolation=cv2.INTER_AREA
            )  # antialiased, like the others
            frames.append(cv2.cvtColor(small, cv2.COLOR_BGR2RGB))
        number += 1
    return len(frames)


def bare(path: Path) -> int:
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        return sum(number % STRIDE == 0 for number, _ in enumerate(container.decode(video=0)))


def run(scratch: Path) -> Iterator[Row]:
    paths = sorted(real_data().glob("falls/**/*.mp4"))
    readers = {"ours": ours, "decord": decords, "OpenCV": opencvs, "bare decoding": bare}
    assert len({reader(paths[0]) for reader in readers.values()}) == 1
    seconds = medians(
        {name: timed(lambda read=read: list(map(read, paths))) for name, read in readers.items()}, 3
    )  # type: ignore[misc]
    lead = min(seconds["decord"], seconds["OpenCV"]) / seconds["ours"]
    yield Row("Every 8th frame, beside the faster peer", listing(seconds, "s", 2), lead, 1)
    yield Row(
        "The same, over bare decoding",
        "as above",
        seconds["ours"] / seconds["bare decoding"],
        1.15,
        at_most=True,
    )

"""Predicted timelines to look at: a picture of each, and subtitles for a player."""

import html
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
from numpy.typing import NDArray

from project.callbacks.figures import caption, new_figure, to_png
from project.core.errors import require
from project.core.files import write_atomically
from project.core.palette import class_colours
from project.core.text import printable
from project.models.steps import Row
from project.spec import Batch
from project.tasks.video.data import VideoData


class TimelineFiles(pl.Callback):
    """Writes NAME.timeline.png and NAME.timeline.vtt for each video that is predicted."""

    def __init__(self, folder: Path, data: VideoData) -> None:
        require(folder.is_dir() or not folder.exists(), f"--watch: {folder} is a file. Name a folder.")
        self.data, self.paths = data, [folder / name for name in data.index.output_names(".timeline.png")]

    def on_predict_batch_end(
        self, trainer: pl.Trainer, model: object, outputs: list[list[Row]], batch: Batch, *args: int
    ) -> None:
        for row, segments in zip(batch["index"].tolist(), outputs, strict=True):
            if not any("error" in segment for segment in segments):
                found, path = [segment for segment in segments if segment["label"]], self.paths[row]
                title, seconds = self.data.index.path(row).name, self.data.steps(row).duration
                write_atomically(
                    path, draw(found, self.data.model_spec.classes, title, seconds, self.data.strip(row))
                )
                write_atomically(path.with_suffix(".vtt"), subtitles(found))


def subtitles(segments: list[Row]) -> str:
    """As WebVTT. A label is escaped, since a player would read `<i>` and `-->` in it."""
    cues = [
        f"{_clock(own['start'])} --> {_clock(own['end'])}\n"
        f"{html.escape(' '.join(printable(own['label']).split()), quote=False)} ({own['confidence']:.0%})\n"
        for own in segments
    ]
    return "\n".join(["WEBVTT\n", *cues])


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def draw(
    segments: list[Row], classes: list[str], title: str, seconds: float, strip: NDArray[np.uint8] | None
) -> bytes:
    """A line for each label that occurs, under a strip of frames."""
    labels = list(dict.fromkeys(segment["label"] for segment in segments))
    heights = [0.01 if strip is None else 1.1, 0.3 * len(labels) + 0.1]
    with new_figure(9, sum(heights) + 0.8) as figure:
        above, below = figure.subplots(2, height_ratios=heights)
        above.set_title(caption(title, 60), loc="left")
        above.set_axis_off()
        if strip is not None:
            above.imshow(strip, aspect="auto")
        for line, label in enumerate(labels):
            spans = [(own["start"], own["end"] - own["start"]) for own in segments if own["label"] == label]
            colour = class_colours(len(classes))[classes.index(label)] / 255
            below.broken_barh(spans, (line - 0.4, 0.8), facecolor=colour)
        below.set_yticks(range(len(labels)), [caption(label) for label in labels])
        below.set(xlim=(0, seconds), ylim=(max(len(labels), 1) - 0.5, -0.5))
        below.xaxis.set_major_formatter("{x:g} s")
        return to_png(figure)

"""What `live` costs beside its encoder, and what `Predictor` costs on an array beside its net."""

import csv
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image

from benchmarks.measure import HEADER, Row, command, one_thread, real_data, timed
from project import Predictor
from project.data.images import evaluation_view, stack_pixels

LEAN = "--trainer.logger false --pictures false --curves false --trainer.check_val_every_n_epoch 10"
FPS = 25


def compared(work: str, pairs: Sequence[tuple[Callable[[], object], ...]], target: float) -> Row:
    """The median over pairs of our work and the bare work. Each pair runs back to back, in CPU time."""
    times = [[1000 * timed(part, time.process_time)() for part in pair] for pair in pairs]
    ours, bare = map(statistics.median, zip(*times, strict=True))
    ratio = statistics.median(ours / bare for ours, bare in times)
    return Row(work, f"ours {ours:.1f}, bare {bare:.1f} ms", ratio, target, at_most=True)


def live(config: str, root: str, folder: Path) -> Row:
    actions = real_data() / "actions"
    command(
        f"fit --config {config} --data.root {actions / root} --data.image_size 96 {LEAN} --run_dir {folder}"
    )
    predictor, right = Predictor(folder, "cpu"), []
    with open(actions / "segments.csv") as file:
        segments = [row for row in csv.DictReader(file) if row["split"] == "val"]
    for path in sorted({row["path"] for row in segments}):
        with av.open(str(actions / path)) as video:
            frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
        stream = predictor.live(FPS)
        for said in filter(None, map(stream.push, frames)):
            begun = [row for row in segments if row["path"] == path and float(row["start"]) <= said["time"]]
            right.append(said["label"] == begun[-1]["label"])
    backbone = predictor.model.get_submodule("backbone")
    step = stack_pixels([torch.zeros(3, 96, 96, dtype=torch.uint8)])
    # A second of video each: all of its frames pushed, or its eight steps encoded one by one.
    pair = (lambda: [*map(stream.push, frames[:FPS])], lambda: [backbone(step) for _ in range(8)])
    work = f"`live` with `{config}`, a second of video; {statistics.mean(right):.3f} of its answers are right"
    with torch.inference_mode():
        return compared(work, [pair] * 15, 1.2)


def one_array(folder: Path) -> Row:
    command(
        f"fit --config finetune --data.root {real_data()}/flowers.csv --trainer.max_steps 1 "
        f"--data.cache_features false --trainer.limit_val_batches 0 {LEAN} --run_dir {folder}"
    )
    predictor = Predictor(folder, "cpu")
    array = np.random.default_rng(0).integers(0, 256, (1080, 1920, 3), np.uint8)

    @torch.inference_mode()
    def bare() -> None:
        predictor.model(stack_pixels([evaluation_view(Image.fromarray(array), predictor.model.input_spec)]))

    return compared("`Predictor` on a 1080p array", [(partial(predictor, array), bare)] * 25, 1.1)


def main() -> None:
    with tempfile.TemporaryDirectory() as name, one_thread():
        rows = [
            live("video", "segments.csv", Path(name, "video")),
            live("clips", "clips", Path(name, "clips")),
        ]
        print(HEADER, *rows, one_array(Path(name, "image")), sep="\n")


if __name__ == "__main__":
    main()

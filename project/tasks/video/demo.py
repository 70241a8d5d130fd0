"""The video classifier's demo data: a disc that grows, shrinks or holds its size.

Every size is as likely under each label, so no single frame can tell the label.
"""

from pathlib import Path

import av
import numpy as np

VIDEOS, SIDE, FPS = 20, 96, 16
PERIOD = 1.0  # seconds from the smallest size to the largest
SPEEDS = {"growing": 1, "shrinking": -1, "still": 0}


def write_discs(folder: Path) -> None:
    generator = np.random.default_rng(0)
    lines = ["path,start,end,label"]
    for number in range(VIDEOS):
        name, phases = f"disc{number:02}.mp4", np.zeros(0)
        for label in generator.permutation(list(SPEEDS)):
            times = np.arange(generator.integers(3, 7) * FPS // 2) / FPS
            lines.append(f"{name},{len(phases) / FPS},{(len(phases) + len(times)) / FPS},{label}")
            phases = np.r_[phases, (generator.random() + SPEEDS[label] * times / PERIOD) % 1]
        _write_video(folder / name, 6 + 34 * phases, generator)
    (folder / "segments.csv").write_text("\n".join(lines) + "\n")


def write_clips(folder: Path) -> None:
    generator = np.random.default_rng(0)
    for label, speed in SPEEDS.items():
        (folder / label).mkdir()
        for number in range(VIDEOS):
            phases = generator.uniform(0.25, 0.75) + speed * np.linspace(-0.25, 0.25, FPS)
            _write_video(folder / label / f"disc{number:02}.mp4", 6 + 34 * phases, generator)


def _write_video(path: Path, radii: np.ndarray, generator: np.random.Generator) -> None:
    rows, columns = np.mgrid[:SIDE, :SIDE] - generator.uniform(44, 52, (2, 1, 1))
    ink, paper = generator.uniform(200, 255, 3), generator.uniform(0, 40, 3)
    with av.open(str(path), "w") as container:
        # Each frame is coded alone. Otherwise the codec's artefacts would betray the motion.
        stream = container.add_stream("libx264", rate=FPS, options={"g": "1", "qp": "16"})
        stream.codec_context.width = stream.codec_context.height = SIDE
        for radius in radii:
            covered = (radius - np.hypot(rows, columns)).clip(0, 1)[..., None]
            pixels = (covered * ink + (1 - covered) * paper).astype(np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())

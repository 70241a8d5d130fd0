"""The two segmentation configs on `camvid`, each as a whole command, and the strong one again when warm."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Row, real_data, timed
from project.core import PACKAGE


def run(scratch: Path, peer_epochs: int | None = None) -> Iterator[Row]:
    def fit(name: str, config: str, *options: str) -> tuple[float, str]:
        line = [sys.executable, "-m", PACKAGE, "fit", "--config", config, "--run_dir", str(scratch / name)]
        line += ["--data.root", str(real_data() / "camvid"), "--data.ignore_index", "11"]
        line += ["--data.cache_dir", str(scratch / "cache"), *options]
        seconds = timed(lambda: subprocess.run(line, check=True, stdout=subprocess.DEVNULL))()
        score = json.loads((scratch / name / "summary.json").read_text())["val/miou"]
        return seconds, f"{name} {seconds:.0f} s to {score:.3f}"

    cold, warm = fit("cold", "segmentation_strong"), fit("warm", "segmentation_strong")
    yield Row("`segmentation_strong` again", f"{warm[1]}, {cold[1]}", cold[0] / warm[0], 3)
    deeplab = fit(
        "DeepLab", "segmentation", *(["--trainer.max_epochs", str(peer_epochs)] if peer_epochs else [])
    )
    yield Row(
        "`segmentation_strong` beside `segmentation`", f"{cold[1]}, {deeplab[1]}", deeplab[0] / cold[0], 3
    )

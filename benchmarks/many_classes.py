"""What 20,000 classes cost in memory and in validation time: python -m benchmarks.many_classes"""

import io
import resource
import statistics
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytorch_lightning as pl
from PIL import Image

from benchmarks.measure import HEADER, Row, listing, medians, one_thread
from project.callbacks import ImagePictures
from project.data import ImageData
from project.models import ImageClassifier
from project.nets import ConvNet

FEW, MANY, BATCH, SIDE = 500, 20_000, 32, 32
LIMIT_GB = 1.5


def write_classes(root: Path, count: int) -> Path:
    """Two copies of one small picture for each class."""
    picture = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)).save(
        picture, "JPEG"
    )
    for number in range(count):
        for split in ("train", "val"):
            (root / split / str(number)).mkdir(parents=True)
            (root / split / str(number) / "0.jpg").write_bytes(picture.getvalue())
    return root


def memory(root: Path, folder: Path) -> Row:
    """The largest process of a run with pictures and checkpoints, and of `validate` with its table."""
    fit = f"fit --config image --data.root {root} --run_dir {folder}/run --data.image_size {SIDE}"
    fit += " --trainer.max_epochs 1 --trainer.limit_train_batches 20 --trainer.limit_val_batches 20"
    validate = f"validate --ckpt_path {folder}/run --output {folder}/scores.json"
    for line in (fit, validate):
        command = [sys.executable, "-m", "project", *line.split(), "--trainer.accelerator", "cpu"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e9 / 1024
    )
    return Row(
        f"Memory of `fit` and `validate`, {MANY:,} classes",
        f"{peak:.2f} GB of {LIMIT_GB}",
        peak / LIMIT_GB,
        1,
        True,
    )


class BeyondTheNet:
    """Milliseconds from one `forward`'s end to the next one's start: loss, metrics, pictures and loading."""

    def __init__(self, root: Path) -> None:
        self.model = ImageClassifier(backbone=ConvNet(), pretrained=False)
        self.data = ImageData(root=str(root), image_size=SIDE, batch_size=BATCH, num_workers=0)
        self.moments: list[float] = []
        self.model.register_forward_pre_hook(lambda *_: self.moments.append(time.process_time()))
        self.model.register_forward_hook(lambda *_: self.moments.append(time.process_time()))

    def __call__(self) -> float:
        self.moments.clear()
        trainer = pl.Trainer(
            accelerator="cpu",
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            limit_val_batches=FEW // BATCH,
            callbacks=[ImagePictures()],
        )
        trainer.validate(self.model, self.data, verbose=False)
        gaps = [end - start for start, end in pairwise(self.moments)][1::2]
        return 1000 * statistics.median(gaps)


def main() -> None:
    with TemporaryDirectory() as name, one_thread():
        roots = {count: write_classes(Path(name, str(count)), count) for count in (FEW, MANY)}
        times = medians({f"{count:,} classes": BeyondTheNet(root) for count, root in roots.items()})
        few, many = times.values()
        speed = Row(
            f"A validation batch of {BATCH}, beyond the net", listing(times, "ms", 1), many / few, 2, True
        )
        print(HEADER, speed, memory(roots[MANY], Path(name)), sep="\n")


if __name__ == "__main__":
    main()

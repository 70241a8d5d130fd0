"""Writes Fashion-MNIST as class folders of PNG files.

    python -m benchmarks.fashion_folders OUTPUT [FOLDER_OF_GZ_FILES]

By default the files are those of Debian's package dataset-fashion-mnist.
"""

import gzip
import sys
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = ["top", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"]


def write_folders(output: Path, source: Path = Path("/usr/share/datasets/fashion-mnist")) -> None:
    for split, prefix in (("train", "train"), ("test", "t10k")):
        pictures, labels = (
            np.frombuffer(
                gzip.decompress((source / f"{prefix}-{part}-ubyte.gz").read_bytes()), np.uint8, offset=header
            )
            for part, header in (("images-idx3", 16), ("labels-idx1", 8))
        )
        for name in CLASSES:
            (output / split / name).mkdir(parents=True, exist_ok=True)
        for number, (picture, label) in enumerate(zip(pictures.reshape(-1, 28, 28), labels, strict=True)):
            Image.fromarray(picture).save(output / split / CLASSES[label] / f"{number}.png")


if __name__ == "__main__":
    write_folders(*map(Path, sys.argv[1:]))

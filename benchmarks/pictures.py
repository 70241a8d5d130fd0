"""Class folders of generated pictures: a few files, linked under many names."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

DISTINCT = 256
SHAPES = [(500, 375), (500, 375), (500, 333), (375, 500)]


def write_photo(seed: int, stem: Path) -> Path:
    """Noise at every scale, and at a photo's 100 KB: decoding takes time by the byte and by the pixel."""
    generator, (width, height) = np.random.default_rng(seed), SHAPES[seed % len(SHAPES)]
    pixels = np.zeros((height, width, 3), np.float32)
    for cell, share in ((64, 0.4), (16, 0.3), (4, 0.18), (1, 0.12)):
        noise = generator.integers(256, size=(height // cell, width // cell, 3), dtype=np.uint8)
        pixels += share * np.asarray(Image.fromarray(noise).resize((width, height)))
    Image.fromarray(pixels.astype(np.uint8)).save(path := stem.with_suffix(".jpg"), quality=94)
    return path


def write_thumbnail(seed: int, stem: Path) -> Path:
    """A grey PNG of 28 px, like Fashion-MNIST's."""
    pixels = np.random.default_rng(seed).integers(256, size=(28, 28), dtype=np.uint8)
    Image.fromarray(pixels).save(path := stem.with_suffix(".png"))
    return path


def write_folders(root: Path, write: Callable[[int, Path], Path], count: int, classes: int) -> None:
    for label in range(classes):
        (root / str(label)).mkdir(parents=True)
    stems = [root / str(number % classes) / str(number) for number in range(count)]
    with ThreadPoolExecutor() as threads:
        files = list(threads.map(write, range(DISTINCT), stems))
    for number in range(DISTINCT, count):
        file = files[number % DISTINCT]
        stems[number].with_suffix(file.suffix).hardlink_to(file)

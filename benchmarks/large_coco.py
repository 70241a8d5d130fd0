"""Listing a COCO file of 10,000 and of 100,000 images: the time, the peak of memory, and a worker's share."""

import json
import multiprocessing
import pickle
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from project.core.machine import peak_memory
from project.data import SegmentationData

FILES, SHAPES, CORNERS = 1000, 3, 8  # a folder of these files is linked under many names


def write_coco(folder: Path, count: int) -> None:
    (pictures := folder / ".pictures").mkdir(parents=True)
    for number in range(FILES):
        Image.new("RGB", (32, 32)).save(pictures / f"{number}.png")
    for link in range(count // FILES):
        (folder / f"batch{link}").symlink_to(pictures)
    points = np.random.default_rng(0).uniform(0, 32, (count * SHAPES, 2 * CORNERS)).round(2).tolist()
    images = [
        {"id": n, "file_name": f"batch{n // FILES}/{n % FILES}.png", "width": 32, "height": 32}
        for n in range(count)
    ]
    notes = [
        {"image_id": n // SHAPES, "category_id": n % 5, "segmentation": [own]} for n, own in enumerate(points)
    ]
    names = [{"id": number, "name": f"class{number}"} for number in range(5)]
    (folder / "coco.json").write_text(
        json.dumps({"images": images, "annotations": notes, "categories": names})
    )


def listed(folder: Path) -> str:
    data, cpu = SegmentationData(root=str(folder), cache_dir=str(folder / ".cache")), torch.device("cpu")
    before, started = peak_memory(cpu), time.process_time()
    data.index = data.read(folder)
    seconds, peak = time.process_time() - started, peak_memory(cpu) - before
    sent = len(pickle.dumps(data.index))
    memory = f"{peak / 1e6:.0f} MB at most, {sent / 1e6:.1f} MB for a spawned worker"
    return f"{len(data.index):,} images: {seconds:.1f} s, {memory}"


def main() -> None:
    for count in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as scratch:
            for work, *rest in ((write_coco, count), (listed,)):  # apart, so that each has its own peak
                with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                    result = pool.submit(work, Path(scratch), *rest).result()
            print(result, flush=True)


if __name__ == "__main__":
    main()

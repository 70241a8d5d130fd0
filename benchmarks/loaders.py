"""Training crops at 224 px on one core: random resized crop and flip, up to a uint8 batch."""

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import timm.data
import torch
from PIL import Image
from torchvision import datasets
from torchvision.transforms import v2

from benchmarks.measure import Row, listing, medians, one_thread, real_data, timed
from project.data import Augment, ImageData
from project.spec import InputSpec

BATCH, SCALE = 16, (0.08, 1.0)


def ours(root: Path, cached: bool = False) -> Iterable[Any]:
    options = {"batch_size": BATCH, "val_fraction": 0, "cache_dir": str(root.with_name("cache"))}
    data = ImageData(root=str(root), augment=Augment(SCALE), cache_pixels=cached, **options)
    data.setup("fit")
    data.serve(data.spec, InputSpec((224, 224)))
    for job in data.cache_jobs(data.stage_rows("fit"), None):
        with job.store.writer() as add:
            for place, pixels in filter(None, job.produce(np.arange(len(job.keys)))):
                add(job.keys[place], pixels)
        job.use(job.store.find(job.keys))
    return data.train_dataloader()


def timms(root: Path) -> Iterable[Any]:
    options = {
        "num_workers": 0,
        "persistent_workers": False,
        "device": torch.device("cpu"),
        "color_jitter": None,
    }
    dataset = timm.data.create_dataset("", str(root))
    # The inner loader: the outer one normalises on the device, as our model does.
    return timm.data.create_loader(dataset, 224, BATCH, is_training=True, scale=SCALE, **options).loader


def torchvisions(root: Path) -> Iterable[Any]:
    transform = v2.Compose([v2.ToImage(), v2.RandomResizedCrop(224, SCALE), v2.RandomHorizontalFlip()])
    return torch.utils.data.DataLoader(datasets.ImageFolder(root, transform), BATCH, shuffle=True)


def dalis(root: Path) -> Iterator[Any]:
    from nvidia.dali import Pipeline, fn

    with Pipeline(BATCH, 1, None, prefetch_queue_depth=1, exec_async=False, exec_pipelined=False) as pipeline:
        jpegs, labels = fn.readers.file(file_root=str(root), random_shuffle=True, initial_fill=BATCH)
        images = fn.resize(fn.decoders.image_random_crop(jpegs, random_area=list(SCALE)), size=[224.0, 224.0])
        pipeline.set_outputs(fn.flip(images, horizontal=fn.random.coin_flip()), labels)
    while True:
        yield pipeline.run()


def _rates(root: Path, batches: int, cached: bool) -> dict[str, float]:
    def trial(loader: Iterable[Any]) -> Callable[[], float]:
        stream = (batch for _ in iter(int, 1) for batch in loader)
        next(stream)
        return timed(lambda: sum(1 for _ in islice(stream, batches)), time.process_time)

    loaders = {
        "ours": ours(root),
        "timm": timms(root),
        "torchvision": torchvisions(root),
        "DALI": dalis(root),
    }
    loaders |= {"cache": ours(root, cached=True)} if cached else {}
    with one_thread():
        seconds = medians({name: trial(loader) for name, loader in loaders.items()})
    return {name: BATCH * batches / value for name, value in seconds.items()}


def run(scratch: Path) -> Iterator[Row]:
    photos = [
        path for path in sorted(real_data().glob("flowers/*/*.jpg")) if max(Image.open(path).size) >= 450
    ]
    generator = np.random.default_rng(0)
    for number, path in enumerate(photos[: 16 * BATCH]):
        for size in ("usual", "large"):
            (scratch / size / str(number % 2)).mkdir(parents=True, exist_ok=True)
        (scratch / "usual" / str(number % 2) / path.name).symlink_to(path.absolute())
        if number < BATCH:  # enlarged, with a sensor's noise, so that the files are as heavy as a camera's
            pixels = np.array(Image.open(path).resize((4000, 3000))) + generator.integers(
                -6, 7, (3000, 4000, 1), np.int16
            )
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
                scratch / "large" / str(number % 2) / path.name, quality=90
            )

    rates = _rates(scratch / "usual", 16, cached=True)
    cache = rates.pop("cache")
    yield Row(
        "Crops from 500 px photos, beside timm",
        listing(rates, "a second"),
        rates["ours"] / rates["timm"],
        1.2,
    )
    yield Row("The same, beside DALI", "as above", rates["ours"] / rates["DALI"], 1)
    yield Row("The same from the image cache", f"{cache:,.0f} a second", cache / _fastest_peer(rates), 6)
    rates = _rates(scratch / "large", 1, cached=False)
    yield Row(
        "Crops from 12-megapixel JPEGs",
        listing(rates, "a second", 1),
        rates["ours"] / _fastest_peer(rates),
        2,
    )


def _fastest_peer(rates: dict[str, float]) -> float:
    return max(rate for name, rate in rates.items() if name != "ours")

"""Filling the caches, and loading from them by the batch."""

import io
import itertools
import logging
import statistics
import tempfile
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from PIL import Image
from torch import nn

import project
from benchmarks.measure import Row, listing, medians, one_thread, real_data, timed
from benchmarks.training import Stamps, TakeTurns, bare_steps
from project.callbacks import FillCaches
from project.data import Augment, ImageData
from project.data.loader import Sample
from project.models import ImageClassifier
from project.nets import ConvNet

COPIES, SMALL_IMAGES = 3, 10_240


class Trivial(nn.Module):
    """An encoder that costs next to nothing: its features are some of the pixels."""

    def __init__(self) -> None:
        super().__init__()
        self.normalise = nn.BatchNorm1d(3 * 13 * 13)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.normalise(nn.functional.interpolate(pixels, 13).flatten(1))


class OneByOne(ImageData):
    """Replacing `load` turns loading by the batch off."""

    def load(self, row: int, training: bool) -> Sample:
        return super().load(row, training)


def filled(data: ImageData) -> float:
    """The seconds that it takes to fill the module's caches."""
    model = ImageClassifier(backbone=Trivial(), pretrained=False, freeze=True)
    with redirect_stdout(io.StringIO()):
        trainer = pl.Trainer(accelerator="cpu", logger=False)
        trainer.datamodule, data.trainer = data, trainer  # type: ignore[attr-defined]
        data.setup("fit")
        model.connect(data)
        return timed(lambda: FillCaches().on_fit_start(trainer, model))()


def fill_rows(scratch: Path) -> Iterator[Row]:
    photos = sorted(real_data().glob("flowers/*/*.jpg"))
    for copy, path in itertools.product(range(COPIES), photos):
        (folder := scratch / "photos" / path.parent.name).mkdir(parents=True, exist_ok=True)
        (folder / f"{copy}{path.name}").symlink_to(path.absolute())

    def module(**options: Any) -> ImageData:
        common = {"num_workers": 2, "val_fraction": 0, "cache_dir": tempfile.mkdtemp(dir=scratch)}
        return ImageData(root=str(scratch / "photos"), **common, **options)

    def decoding(**options: Any) -> float:
        filled(data := module(**options))
        return timed(lambda: sum(1 for _ in data.train_dataloader()))()

    trials: dict[str, Callable[[], float]] = {
        "decoding": decoding,
        "features": lambda: filled(module(cache_features=True)),
        "pixels": lambda: filled(module(cache_pixels=True)),
        "decoding for crops": lambda: decoding(augment=Augment()),
        "pixels for crops": lambda: filled(module(cache_pixels=True, augment=Augment())),
        "for the device": lambda: filled(module(cache_pixels=True, augment=Augment(), augment_on="device")),
    }
    with one_thread():  # as beside a GPU; idle threads would spin on the workers' cores
        rates = {name: COPIES * len(photos) / seconds for name, seconds in medians(trials).items()}
    for work, ours, theirs in (
        ("the feature cache", "features", "decoding"),
        ("the pixel cache", "pixels", "decoding"),
        ("it with room for crops", "pixels for crops", "decoding for crops"),
        ("it for crops on the device", "for the device", "decoding for crops"),
    ):
        measured = listing({"filling": rates[ours], "the loader alone": rates[theirs]}, "a second")
        yield Row(f"Filling {work}", measured, rates[ours] / rates[theirs], 0.9)


def small_images(scratch: Path, side: int) -> str:
    noise = np.random.default_rng(0).integers(256, size=(SMALL_IMAGES, side, side, 3), dtype=np.uint8)
    for number, pixels in enumerate(noise):
        (folder := scratch / f"{side}px" / str(number % 10)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.bmp")
    return str(scratch / f"{side}px")


def loader_row(root: str, scratch: Path) -> Row:
    def epoch(augment_on: Any) -> Callable[[], float]:
        options = {"image_size": 32, "batch_size": 512, "val_fraction": 0, "cache_dir": str(scratch)}
        flips = Augment(crop_scale=None)
        filled(
            data := ImageData(root=root, cache_pixels=True, augment=flips, augment_on=augment_on, **options)
        )
        return timed(lambda: sum(1 for _ in data.train_dataloader()))

    seconds = medians({"by the batch": epoch("device"), "one by one": epoch("workers")}, 9)
    rates = {name: SMALL_IMAGES / value for name, value in seconds.items()}
    ratio = rates["by the batch"] / rates["one by one"]
    return Row("Cached 32 px images with flips, batch 512", listing(rates, "a second"), ratio, 10)


def _fit(config: str, scratch: Path, overrides: dict[str, object], callbacks: list[pl.Callback]) -> None:
    Stamps.times.clear()
    common = {"trainer.accelerator": "cpu", "data.val_fraction": 0, "data.cache_dir": str(scratch)}
    with redirect_stdout(io.StringIO()):
        project.fit(config, overrides | common, run_dir=tempfile.mkdtemp(dir=scratch), callbacks=callbacks)


def head_row(root: str, scratch: Path) -> Row:
    def epoch(data: str) -> Callable[[], float]:
        def seconds() -> float:
            options = {"data": data, "data.root": root, "data.image_size": 32, "data.batch_size": 256}
            options |= {"model.backbone": "benchmarks.caches.Trivial", "model.pretrained": False}
            _fit(
                "finetune",
                scratch,
                options | {"data.cache_features": True, "trainer.max_epochs": 4},
                [Stamps()],
            )
            steps = SMALL_IMAGES // 256
            return (Stamps.times[3 * steps] - Stamps.times[steps]) / 2

        return seconds

    seconds = medians({"by the batch": epoch("ImageData"), "one by one": epoch("benchmarks.caches.OneByOne")})
    ratio = seconds["one by one"] / seconds["by the batch"]
    return Row("An epoch on cached features, batch 256", listing(seconds, "s", 2), ratio, 2)


def fashion_row(root: str, scratch: Path) -> Row:
    pixels = torch.randint(256, (SMALL_IMAGES, 3, 28, 28), dtype=torch.uint8)
    targets = torch.randint(10, (SMALL_IMAGES,))
    batches = ((pixels[rows], targets[rows]) for rows in torch.randperm(SMALL_IMAGES).split(64))
    net = nn.Sequential(ConvNet([16, 32], grid=7), nn.Linear(32 * 7 * 7, 10))
    TakeTurns.bare = bare_steps(net, batches)
    options = {"data.root": root, "data.cache_pixels": True}
    _fit("recipes/fashion_mnist", scratch, options, [TakeTurns(), Stamps()])
    turns = [end - start for start, end in itertools.pairwise(Stamps.times[10:])]
    rates = {"fit": 64 / statistics.fmean(turns[1::2]), "bare loop": 64 / statistics.fmean(turns[:-1:2])}
    ratio = rates["fit"] / rates["bare loop"]
    return Row("Fashion-MNIST's recipe from a warm cache", listing(rates, "a second"), ratio, 0.9)


def run(scratch: Path) -> Iterator[Row]:
    logging.getLogger("pytorch_lightning").setLevel(logging.WARNING)
    yield from fill_rows(scratch)
    root = small_images(scratch, 32)
    yield loader_row(root, scratch)
    yield head_row(root, scratch)
    yield fashion_row(root, scratch)

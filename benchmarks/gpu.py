"""Prints the speed of `fit` on a GPU, beside a bare loop and plain Lightning. It needs no data."""

import argparse
import math
import multiprocessing
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from platform import python_version

import torch

from benchmarks.contenders import Bench, Contender, Work
from benchmarks.pictures import write_folders, write_photo, write_thumbnail
from benchmarks.stopwatch import Speed
from benchmarks.training import CLASSES
from project.core.machine import available_cores
from project.engine.benchmark import hardware

LEGEND = """Figures are images a second, or else ms a step. In brackets is our speed over theirs.
Beside `trainer/fast` the bare loop is compiled too. Plain Lightning never is. Features are float32.

| Work | Ours | Waiting for data | Bare loop | Plain Lightning | Loader alone |
|---|---|---|---|---|---|"""
Trial = tuple[Contender, Work]


@dataclass(frozen=True)
class Line:
    title: str
    ours: Trial
    bare: Trial | None = None
    lightning: Trial | None = None
    loader: Trial | None = None
    in_ms: bool = False

    def cells(self, measure: Callable[[Contender, Work], Speed | None]) -> list[str]:
        ours, peers = measure(*self.ours), []
        for trial in (self.bare, self.lightning, self.loader):
            theirs = trial and measure(*trial)
            ratio = f" ({ours.rate / theirs.rate:.2f}×)" if ours and theirs else ""
            peers.append(self._figure(theirs) + ratio if trial else "")
        waiting = "" if ours is None or ours.waiting is None else f"{ours.waiting:.0%}"
        return [self.title, self._figure(ours), waiting, *peers]

    def _figure(self, speed: Speed | None) -> str:
        if speed is None:
            return "failed"
        if self.in_ms:
            return f"{1000 * self.ours[1].batch / speed.rate:.2f} ms"
        return f"{speed.rate:,.{0 if speed.rate >= 100 else 1}f}"


def training(title: str, work: Work, in_ms: bool = False) -> Line:
    bare, plain = replace(work, colour=False), replace(work, fast=False)
    return Line(title, (Bench.training, work), (Bench.bare_loop, bare), (Bench.lightning, plain), in_ms=in_ms)


def filling(title: str, work: Work) -> Line:
    bare = (Bench.bare_encoder, work) if work.cache == "features" else None
    return Line(title, (Bench.filling, work), bare, loader=(Bench.decoding, replace(work, backbone=None)))


def lines(photos: Path, thumbnails: Path, side: int, batch: int) -> Iterator[Line]:
    resnet50 = Work("recipes/resnet50_imagenet", photos, side, batch)
    resnet18 = replace(resnet50, backbone="resnet18.tv_in1k")
    features = Work("finetune", photos, side, batch, cache="features")
    yield training(f"ResNet-50 from JPEGs, {side} px, batch {batch}", resnet50)
    yield training("ResNet-50 with `trainer/fast`", replace(resnet50, fast=True))
    yield training("ResNet-18", resnet18)
    yield training("ResNet-18 with `trainer/fast`", fast := replace(resnet18, fast=True))
    yield training("The same with colour jitter and TrivialAugment", replace(fast, colour=True))
    yield filling("Filling the feature cache, ResNet-18", features)
    yield filling("Filling the feature cache, ViT-B/16", replace(features, backbone="vit_base_patch16_224"))
    yield filling("Filling the pixel cache", replace(resnet18, cache="pixels"))
    fashion = Work("recipes/fashion_mnist", thumbnails, 28, 64)
    yield training("Fashion-MNIST's net, batch 64", fashion, in_ms=True)
    head = replace(features, root=thumbnails, side=28, batch=32)
    yield training("A linear head on cached features, batch 32", head, in_ms=True)


def print_lines(bench: Bench, table: Iterator[Line]) -> list[str]:
    """Returns the tracebacks of what has failed."""
    failures: list[str] = []
    # cuDNN keeps its first choice of kernel for each shape, so autotuned work needs a process of its own.
    # There, loaders are to start their workers in the usual way.
    spawning, usual = multiprocessing.get_context("spawn"), multiprocessing.get_start_method()
    with ProcessPoolExecutor(1, spawning, _start_workers_by, (usual,)) as apart:

        @cache
        def measure(contender: Contender, work: Work) -> Speed | None:
            try:
                if work.fast:
                    return apart.submit(bench.measure, contender, work).result()
                return bench.measure(contender, work)
            except Exception:
                failures.append(f"{contender.__name__} failed on {work}\n{traceback.format_exc()}")
                return None

        for line in table:
            print(f"| {' | '.join(line.cells(measure))} |", flush=True)
    return failures


def _start_workers_by(method: str) -> None:
    multiprocessing.set_start_method(method, force=True)


def suitable_batch() -> int:
    """256, or what leaves ResNet-50 room on a smaller card."""
    gigabytes = torch.cuda.get_device_properties(0).total_memory / 1e9
    return min(256, 2 ** int(math.log2(12 * gigabytes)))


def describe(bench: Bench) -> str:
    machine = hardware(bench.device)
    versions = ", ".join(f"{name} {version(name)}" for name in ("pytorch-lightning", "timm"))
    return (
        f"{machine['device']}, {machine['cores']} cores of {machine['processor']}. "
        f"Python {python_version()}, torch {machine['torch']}, {versions}, "
        f"{str(bench.dtype).removeprefix('torch.')}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toy", action="store_true", help="on the CPU, only to see that every row runs")
    toy, started = parser.parse_args().toy, time.monotonic()
    if not (toy or torch.cuda.is_available()):
        raise SystemExit("torch finds no CUDA GPU here. --toy runs every row at toy size on the CPU.")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if toy:
            print("Toy size: nothing is compiled, and the figures mean nothing.")
            bench = Bench(scratch, torch.device("cpu"), torch.float32, cores=2, seconds=0, compiles=False)
            side, batch, count = 32, 4, 64
        else:
            dtype = torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
            bench = Bench(scratch, torch.device("cuda"), dtype, available_cores(), seconds=4)
            side, batch = 224, suitable_batch()
            count = 64 * batch
        print(describe(bench), LEGEND, sep="\n", flush=True)
        write_folders(photos := scratch / "photos", write_photo, count, CLASSES)
        write_folders(thumbnails := scratch / "thumbnails", write_thumbnail, min(count, 2048), CLASSES)
        failures = print_lines(bench, lines(photos, thumbnails, side, batch))
    print(f"\nThis took {time.monotonic() - started:.0f} s.", flush=True)
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    main()

"""From PNG folders to a test accuracy on Fashion-MNIST. This compares two recipes, not two libraries."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from benchmarks.fashion_folders import write_folders
from benchmarks.measure import Row, command

GOAL = 0.9
LONGER = "--trainer.max_epochs 4 --data.cache_pixels true"  # the recipe, stretched to reach 0.92


def ours(root: Path, run_dir: Path, options: str = "") -> tuple[float, float]:
    """The seconds of the whole `fit` command, imports included, and the test accuracy."""
    line = f"fit --config recipes/fashion_mnist --data.root {root} --run_dir {run_dir}"
    options += f" --data.cache_dir {run_dir}_cache"
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "project", *f"{line} {options}".split()], check=True, capture_output=True
    )
    seconds = time.perf_counter() - started
    command(f"test --ckpt_path {run_dir} --output {run_dir}/test.json")
    return seconds, json.loads((run_dir / "test.json").read_text())["test/acc"]


def resnet(root: Path, epochs: int) -> tuple[float, float]:
    """timm's ResNet-18 with one-cycle SGD. Imports and the test are not counted."""
    torch.manual_seed(0)
    started = time.perf_counter()
    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.286, 0.353)])
    train, test = (
        DataLoader(datasets.ImageFolder(root / s, transform), 128, s == "train") for s in ("train", "test")
    )
    net = timm.create_model("resnet18", num_classes=10)
    optimizer = torch.optim.SGD(net.parameters(), 0.1, 0.9, weight_decay=5e-4, nesterov=True)
    cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, epochs * len(train))
    for _ in range(epochs):
        for pixels, target in train:
            optimizer.zero_grad()
            F.cross_entropy(net(pixels), target).backward()
            optimizer.step(), cycle.step()
    seconds = time.perf_counter() - started
    with torch.no_grad():
        hits = torch.cat([net.eval()(pixels).argmax(1) == target for pixels, target in test])
    return seconds, hits.float().mean().item()


def run(scratch: Path, peer_epochs: int = 10) -> Iterator[Row]:
    write_folders(root := scratch / "fashion")
    own = [ours(root, scratch / "0")]
    for epochs in range(1, peer_epochs + 1):  # only the peer's shortest run that gets there is counted
        theirs, their_accuracy = resnet(root, epochs)
        own.append(ours(root, scratch / str(epochs)))
        if their_accuracy >= GOAL:
            break
    results = {
        "ours": statistics.median_high(own),
        "ours, longer,": ours(root, scratch / "long", LONGER),
        f"ResNet-18, {epochs} epochs,": (theirs, their_accuracy),
    }
    measured = "; ".join(
        f"{name} {seconds:,.0f} s to {accuracy:.3f}" for name, (seconds, accuracy) in results.items()
    )
    seconds, accuracy = results["ours"]
    note = " (the peer has not got there, so the ratio is a lower bound)" if their_accuracy < GOAL else ""
    yield Row(
        f"Fashion-MNIST to {GOAL:.2f}", measured + note, theirs / seconds if accuracy >= GOAL else 0, 10
    )

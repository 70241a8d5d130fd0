"""Twenty epochs at 224 px from a cold cache, beside a plain loop that runs the extractor in every epoch."""

import csv
import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import av
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from benchmarks.measure import Row, command, real_data, timed
from project.nets import DilatedConvolutions

EPOCHS, FPS = 20, 8
Loader = Callable[[], tuple[Tensor, Tensor]]  # reads a batch: normalised pictures and their labels


def photo_batches(table: Path, transform: Callable[..., Tensor]) -> dict[str, list[Loader]]:
    rows = list(csv.DictReader(table.read_text().splitlines()))
    classes = sorted({row["label"] for row in rows})

    def load(part: list[dict[str, str]]) -> tuple[Tensor, Tensor]:
        pictures = [transform(Image.open(table.parent / row["path"]).convert("RGB")) for row in part]
        return torch.stack(pictures), torch.tensor([classes.index(row["label"]) for row in part])

    batches = {}
    for split in ("train", "val"):
        own = [row for row in rows if row["split"] == split]
        count = -(-len(own) // 32)
        batches[split] = [lambda part=own[first::count]: load(part) for first in range(count)]
    return batches  # type: ignore[return-value]


def video_batches(table: Path, transform: Callable[..., Tensor]) -> dict[str, list[Loader]]:
    videos = defaultdict(list)
    for row in csv.DictReader(table.read_text().splitlines()):
        videos[row["split"], row["path"]].append(row)
    classes = sorted({row["label"] for rows in videos.values() for row in rows})

    def load(rows: list[dict[str, str]]) -> tuple[Tensor, Tensor]:
        frames: list[Tensor] = []
        labels = []
        with av.open(str(table.parent / rows[0]["path"])) as container:
            for frame in container.decode(video=0):
                if frame.time >= len(frames) / FPS:
                    frames.append(transform(frame.to_image()))
                    labels.append(
                        classes.index([r for r in rows if float(r["start"]) <= frame.time][-1]["label"])
                    )
        return torch.stack(frames), torch.tensor(labels)

    return {
        split: [lambda rows=rows: load(rows) for (own, _), rows in videos.items() if own == split]  # type: ignore[misc]
        for split in ("train", "val")
    }


def plain_loop(task: str, table: Path, timed_epochs: int) -> tuple[float, float]:
    """Seconds and accuracy. After `timed_epochs` the features are reused, and the time is scaled up."""
    torch.manual_seed(0)
    extractor = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(extractor))
    batches = (video_batches if task == "video" else photo_batches)(table, transform)
    head = (
        nn.Sequential(DilatedConvolutions(512), nn.Linear(128, 4)) if task == "video" else nn.Linear(512, 5)
    )
    optimizer = torch.optim.AdamW(head.parameters(), 2e-3 if task == "video" else 1e-2, weight_decay=0.05)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS * len(batches["train"]))
    kept, seconds = {}, 0.0
    for epoch in range(EPOCHS):
        started, hits = time.perf_counter(), []
        for split, loaders in batches.items():
            for number in torch.randperm(len(loaders)).tolist():
                if epoch < timed_epochs:
                    pixels, target = loaders[number]()
                    with torch.no_grad():
                        kept[split, number] = (
                            torch.cat([extractor(part) for part in pixels.split(32)]),
                            target,
                        )
                features, target = kept[split, number]
                logits = head.train(split == "train")(F.dropout(features, 0.2, split == "train")[None])[0]
                if split == "val":
                    hits.append(logits.argmax(1) == target)
                    continue
                optimizer.zero_grad()
                F.cross_entropy(logits, target, label_smoothing=0.1).backward()
                optimizer.step(), cosine.step()
        seconds += (time.perf_counter() - started) * (epoch < timed_epochs)
    return seconds * EPOCHS / timed_epochs, torch.cat(hits).float().mean().item()


def run(scratch: Path, timed_epochs: int = EPOCHS) -> Iterator[Row]:
    for config, name in (("video", "actions/segments.csv"), ("finetune", "flowers.csv")):
        folder, table = scratch / config, real_data() / name
        line = (
            f"fit --config {config} --data.root {table} --data.image_size 224 --trainer.max_epochs {EPOCHS}"
        )
        ours = timed(lambda: command(f"{line} --data.cache_dir {folder}_cache --run_dir {folder}"))()  # noqa: B023
        accuracy = json.loads((folder / "summary.json").read_text())["val/acc"]
        theirs, their_accuracy = plain_loop(config, table, timed_epochs)
        scaled = f", scaled up from {timed_epochs} epochs" if timed_epochs < EPOCHS else ""
        measured = (
            f"ours {ours:.0f} s to {accuracy:.3f}, plain loop {theirs:,.0f} s to {their_accuracy:.3f}{scaled}"
        )
        yield Row(f"20 epochs from a cold cache, `{name}`", measured, theirs / ours, 12)

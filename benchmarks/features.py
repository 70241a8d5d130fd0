"""A frozen ResNet-18's features at 224 px, from a uint8 batch."""

from collections.abc import Iterator
from pathlib import Path

import timm
import torch

from benchmarks.measure import Row, listing, medians, timed
from project.nets.backbone import Backbone
from project.spec import DataSpec

NAME, BATCH = "resnet18.a1_in1k", 16


@torch.no_grad()
def run(scratch: Path) -> Iterator[Row]:
    ours, theirs = (
        Backbone.create(NAME, True, DataSpec([])).eval(),
        timm.create_model(NAME, True, num_classes=0).eval(),
    )
    ours.use_fast_copy("cpu")
    pixels = ours.example(BATCH)
    mean, std = (255 * torch.tensor(values).view(3, 1, 1) for values in (ours.spec.mean, ours.spec.std))
    work = {"ours": lambda: ours(pixels), "timm": lambda: theirs((pixels - mean) / std)}
    torch.testing.assert_close(work["ours"](), work["timm"](), atol=1e-3, rtol=1e-3)
    rates = {
        name: BATCH / seconds for name, seconds in medians({n: timed(w) for n, w in work.items()}, 9).items()
    }
    yield Row("Frozen ResNet-18 features", listing(rates, "a second", 1), rates["ours"] / rates["timm"], 1.25)

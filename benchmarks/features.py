"""A frozen ResNet-18's and DINOv2's features at 224 px, from a uint8 batch."""

from collections.abc import Iterator
from pathlib import Path

import timm
import torch
from transformers import AutoModel

from benchmarks.measure import Row, listing, medians, real_data, timed
from project.data import Encoder, read_image, resize
from project.nets.backbone import Backbone
from project.spec import DataSpec

NAME, DINOV2, BATCH = "resnet18.a1_in1k", "facebook/dinov2-small", 16


def run(scratch: Path) -> Iterator[Row]:
    yield resnet_row()
    yield dinov2_row()


@torch.no_grad()
def dinov2_row() -> Row:
    """As a cache is filled, beside the model as transformers loads it."""
    ours = Encoder(Backbone.create(DINOV2, True, DataSpec([])).eval(), torch.device("cpu"))
    theirs, ours.precision = AutoModel.from_pretrained(DINOV2).eval(), ours.quickest_precision()
    photos = sorted(real_data().glob("flowers/*/*.jpg"))[::43][:BATCH]
    pixels = torch.stack([resize(read_image(path), (224, 224)) for path in photos])
    mean, std = (255 * torch.tensor(values).view(3, 1, 1) for values in (ours.spec.mean, ours.spec.std))
    work = {"ours": lambda: ours(pixels), "transformers": lambda: theirs((pixels - mean) / std).pooler_output}
    cosine = torch.cosine_similarity(work["ours"](), work["transformers"]()).mean()
    rates = {
        name: BATCH / seconds for name, seconds in medians({n: timed(w) for n, w in work.items()}).items()
    }
    measured = f"{listing(rates, 'a second', 1)}; cosine {cosine:.4f}"
    ratio, target = rates["ours"] / rates["transformers"], 1.8 if ours.precision == "bfloat16" else 0.95
    return Row(f"Frozen DINOv2 features in {ours.precision}", measured, ratio, target)


@torch.no_grad()
def resnet_row() -> Row:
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
    return Row(
        "Frozen ResNet-18 features", listing(rates, "a second", 1), rates["ours"] / rates["timm"], 1.25
    )

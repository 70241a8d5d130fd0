"""Tasks without classes, written as a user would write them: from public names only."""

import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torchmetrics import MeanAbsoluteError, Metric

from project.callbacks import Pictures, image_grid
from project.data import ImageData, read_image, resize
from project.models import Task
from project.spec import InputSpec

MOST = 3  # boxes in an image


class Simplest(Task):
    def build(self, data):
        self.net = nn.Sequential(nn.Conv2d(3, 2, 1), nn.Tanh(), nn.Conv2d(2, 3, 1))
        return InputSpec((8, 8))

    def forward(self, pixels):
        return self.net(pixels / 255)

    def step(self, batch):
        return {"loss": F.mse_loss(self(batch["input"]), batch["input"] / 255)}


class Reconstructions(Pictures):
    def on_validation_batch_end(self, trainer, model, outputs, *_):
        if outputs:
            self.images = list(outputs["output"].clamp(0, 1).cpu())

    def draw(self, trainer, model):
        self.publish(trainer, "val/reconstructions", image_grid(self.images, [""] * len(self.images)))


class Autoencoder(Simplest):
    drawn_by = Reconstructions
    predicts_pictures = True

    def step(self, batch):
        output, target = self(batch["input"]), batch["input"] / 255
        return {"loss": F.mse_loss(output, target), "output": output, "target": target}

    def metrics(self, training):
        return {"mae": MeanAbsoluteError()}

    def rows(self, output, batch):
        misses = (output - batch["input"] / 255).abs()
        return [
            [{"miss": miss.mean(), "copy": as_image(own), "where": as_image(miss)}]
            for own, miss in zip(output, misses, strict=True)
        ]

    def example_input(self):
        return torch.arange(2 * 3 * 8 * 8).view(2, 3, 8, 8).to(torch.uint8)


def as_image(values):
    return Image.fromarray((255 * values.clamp(0, 1)).byte().permute(1, 2, 0).cpu().numpy())


def true_boxes(path):
    """The photo `N.png` has N % 4 of them."""
    return torch.arange(int(path.stem) % 4 * 4.0).view(-1, 4) / 12


class BoxData(ImageData):
    label_kind = "none"

    def load(self, row, training):
        path = self.index.path(row)
        sample = {"input": resize(read_image(path), (8, 8)), "count": len(true_boxes(path))}
        return sample | {"target": {"boxes": true_boxes(path)}}


class BoxErrors(Metric):
    """Like MeanAveragePrecision, it keeps an item for each image, and computes more than numbers."""

    full_state_update, higher_is_better = True, False

    def __init__(self):
        super().__init__()
        self.add_state("errors", [], dist_reduce_fx=None)

    def update(self, output, target):
        self.errors += [said["boxes"] - true["boxes"] for said, true in zip(output, target, strict=True)]

    def compute(self):
        errors = torch.cat(self.errors).double().abs()
        counts = {"images": torch.tensor(len(self.errors)), "boxes": torch.tensor(len(errors))}
        return {"error": errors.sum() / max(errors.numel(), 1), "by_side": errors.sum(0), **counts}


class Finder(Task):
    """It is told how many boxes each image has, so that a test knows which lines to expect."""

    monitor = "val/error"

    def build(self, data):
        self.net = nn.Sequential(nn.Flatten(), nn.Dropout(0.1), nn.Linear(3 * 8 * 8, MOST * 4))
        return InputSpec((8, 8))

    def forward(self, pixels):
        boxes = self.net(pixels / 255).unflatten(1, (MOST, 4))
        return {"boxes": boxes, "widths": boxes[..., 2] - boxes[..., 0]}

    def infer(self, batch):
        found = zip(self(batch["input"])["boxes"], batch["count"], strict=True)
        return [{"boxes": boxes[:count]} for boxes, count in found]

    def step(self, batch):
        output = self.infer(batch)
        said, true = (torch.cat([own["boxes"] for own in part]) for part in (output, batch["target"]))
        return {
            "loss": (said - true).square().sum() / max(len(true), 1),
            "weight": len(true),
            "output": output,
        }

    def metrics(self, training):
        return {"errors": BoxErrors()}

    def rows(self, output, batch):
        return [[dict(zip("ltrb", box, strict=True)) for box in own["boxes"].tolist()] for own in output]

    example_input = Autoencoder.example_input

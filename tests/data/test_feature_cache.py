"""A task of one's own, on the cached maps of a frozen encoder."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from project import UserError
from project.data import Augment, DataModule, Encoder, FeatureCache, ImageData, Index, read_image, read_rows
from project.models import Objective, Task
from project.spec import InputSpec
from tests import make
from tests.run import TROUBLE, assert_same_run, cli, column

SIZES = [(8, 8), (8, 8), (12, 8), (8, 8), (8, 16), (12, 8), (8, 8), (16, 16), (8, 8), (8, 8)]


class Maps(nn.Module):
    def __init__(self, gain=1.0):
        super().__init__()
        self.gain, self.net = gain, nn.Sequential(nn.Conv2d(3, 5, 4, 4), nn.BatchNorm2d(5))

    def forward(self, pixels):
        return self.gain * self.net(pixels / 255)


class PointData(DataModule):
    """Images of any size with any number of points. View 1 is mirrored, and its points with it."""

    label_kind, cache = "none", None

    def __init__(self, cached: bool = True, half: bool = False, **kwargs):
        super().__init__(**kwargs)
        self.cached, self.half = cached, half

    def read(self, root):
        rows = [cells for _, cells in read_rows(root)]
        points = [np.array(cells[1:], np.float32).reshape(-1, 2) for cells in rows]
        return Index.of(root, [cells[0] for cells in rows], points=points)

    def pixels(self, row, view):
        pixels = read_image(self.index.path(row))
        return pixels.flip(2) if view else pixels

    def cache_jobs(self, rows, encoder):
        if encoder and self.cached:
            self.cache = FeatureCache(self, rows, encoder, self.pixels, views=1, half=self.half)
            yield self.cache.job()

    def load(self, row, training):
        view = int(torch.randint(2, ())) if training else 0
        maps = self.cache.get(row, view) if self.cache else None
        points = (self.index.columns["points"][row] - [view, 0]).astype(np.float32)
        return {"input": self.pixels(row, view) if maps is None else maps, "target": {"points": abs(points)}}


class Points(Objective):
    monitor = "val/loss"

    def metrics(self, training):
        return {}


class PointFinder(Task):
    def build(self, data):
        self.backbone, self.head, self.objective = Maps(), nn.Conv2d(5, 2, 1), Points()
        return InputSpec(size=None)

    def frozen_encoder(self):
        return self.backbone

    def forward(self, inputs):
        return self.head(inputs if inputs.is_floating_point() else self.backbone(inputs)).mean((2, 3))

    def step(self, batch):
        found = torch.cat([self(own[None]) for own in batch["input"]])
        misses = [
            (own - target["points"]).abs().mean() for own, target in zip(found, batch["target"], strict=True)
        ]
        return {"loss": torch.stack(misses).mean(), "logits": found}


@pytest.fixture(autouse=True)
def table():
    lines = []
    for number, size in enumerate(SIZES):
        noise = np.random.default_rng(number).integers(256, size=(*size, 3), dtype=np.uint8)
        Image.fromarray(noise).save(f"{number}.png")
        lines.append(f"{number}.png" + f",0.{number},0.5" * (1 + number % 3))
    Path("points.csv").write_text("\n".join(lines))


def fit(run_dir, options="", status=0):
    classes = f"--model {__name__}.PointFinder --model.freeze true --data {__name__}.PointData"
    data = "--data.root points.csv --data.batch_size 2 --data.cache_dir cache"
    trainer = f"--trainer.max_epochs 2 --trainer.accelerator cpu --run_dir {run_dir} {TROUBLE}"
    return cli(f"fit {classes} {data} {trainer} {options}", status).out


def filled(net=None, size=None, **options):
    data = make.served(PointData(root="points.csv", cache_dir="cache", **options), InputSpec(size))
    make.fill_caches(data, Encoder(net or Maps(), torch.device("cpu"), data.input_spec))
    return data


def test_it_trains_as_without_a_cache_and_resumes_bit_for_bit(monkeypatch):
    fit("uncached", "--data.cached false")
    assert "18 of 18 to make" in fit("whole", "--data.num_workers 2")
    assert column("whole", "train/loss") == pytest.approx(column("uncached", "train/loss"), abs=1e-5)
    with monkeypatch.context() as patch:
        patch.setenv("TROUBLE", "SIGTERM train 5")
        assert "18 of 18 to make" in fit("run", "--data.cache_dir other", status=143)
    monkeypatch.setattr(f"{__name__}.read_image", None)
    assert "all there" in fit("run", "--data.cache_dir other")
    assert_same_run("run", "whole")


@pytest.mark.parametrize("size", [None, (8, 8)])
@pytest.mark.parametrize(("half", "tolerance"), [(False, 1e-6), (True, 1e-3)])
def test_each_view_has_the_map_of_its_own_pixels(size, half, tolerance):
    net = Maps()
    data = pickle.loads(pickle.dumps(filled(net, size, half=half)))  # as a spawned worker has it
    views = [(row, 0) for row in range(10)] + [(row, 1) for row in data.index.rows("train")]
    assert net.training
    expected = [net.eval()(data.pixels(*view)[None])[0] for view in views]
    torch.testing.assert_close([data.cache.get(*view) for view in views], expected, atol=tolerance, rtol=0)
    stored = sum(path.stat().st_size for path in Path("cache").rglob("*.bin"))
    assert stored == sum(own.numel() for own in expected) * (2 if half else 4)
    assert data.cache.gather(np.array([0, 2])) is None
    with pytest.raises(IndexError, match="no view 1"):
        data.cache.get(data.index.rows("val")[0], 1)


def test_maps_of_one_shape_are_gathered():
    Path("points.csv").write_text("0.png,0,0\n1.png,0,0\n3.png,0,0")
    cache = filled(half=True, val_fraction=0).cache
    expected = torch.stack([cache.get(2, 1), cache.get(0, 0)])
    torch.testing.assert_close(cache.gather(np.array([2, 0]), np.array([1, 0])), expected, rtol=0, atol=0)


def test_only_what_could_change_the_features_makes_them_anew():
    def folder(**options):
        return filled(net, **options).cache.store.folder

    net = Maps()
    folders = [folder()]
    assert folder(batch_size=3, val_fraction=0.5) == folders[0]
    folders += [folder(cached=True), folder(size=(8, 8))]
    net.gain = 2.0
    folders.append(folder())
    net.net[1].running_mean += 1
    assert len({*folders, folder()}) == 5


def test_other_rows_and_other_models_get_none_of_it():
    data, other = filled(), filled()
    assert data.cache.get(0) is not None
    data.use_inputs("points.csv"), other.serve(other.spec, InputSpec())
    assert [data.cache.get(0), other.cache.get(0)] == [None, None]


@pytest.mark.parametrize(
    ("net", "message"),
    [
        (Maps(gain=1e7), "beyond 65,504. Cache them without half"),
        (nn.Unflatten(1, (3, 1)), r"up to three dimensions, not \(3, 1, 8, 8\)"),
        (nn.Sequential(Maps(), nn.MaxPool2d(1, return_indices=True)), "must return one tensor"),
    ],
)
def test_what_cannot_be_stored_is_refused(net, message):
    with pytest.raises(UserError, match=message):
        filled(net, half=True)


def test_samples_that_are_no_files_need_an_identity():
    Path("points.csv").write_text("first,0,0\nsecond,0,0")
    with pytest.raises(UserError, match="Give FeatureCache an identity"):
        filled()


def test_the_image_module_serves_maps_too():
    options = {"augment": Augment(), "augment_on": "device", "cache_features": True, "cache_dir": "cache"}
    data, net = make.served(ImageData(root=make.photos("root"), **options), InputSpec((8, 8))), Maps().eval()
    make.fill_caches(data, Encoder(net, torch.device("cpu"), data.input_spec))
    (batch,) = data.train_dataloader()
    pixels = torch.stack([data.pixels(row) for row in batch["index"].tolist()])
    torch.testing.assert_close(batch["input"], net(pixels))
    assert data.embed(data.index.rows("val")) is None

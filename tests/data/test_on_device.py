"""`data.augment_on: device`. The meta device takes a GPU's path, and raises where a value is read back."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import ks_2samp
from torchvision.transforms import v2

from project import UserError
from project.data import Augment, ImageData, SegmentationData
from project.data.augment import pixel_box
from project.data.crops import Crops
from project.data.sampler import Draw
from project.spec import BLANK, InputSpec
from tests import make
from tests.devices import META, Operations
from tests.parts import seen
from tests.run import TROUBLE, WITNESS, assert_same_run, cli, column, fit, tiny

DEVICE = "--data.augment_on device"


def ramps(root, sizes):
    """Red grows to the right and green downwards, so that a crop shows where it was cut."""
    for number, (height, width) in enumerate(sizes):
        down, across = np.meshgrid(*(255 * (np.arange(n) + 0.5) / n for n in (height, width)), indexing="ij")
        (folder := Path(root, "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.dstack([across, down, 0 * down]).round().astype(np.uint8)).save(
            folder / f"{number}.png"
        )
    return root


def images(root, augment, augment_on="device", size=16, **options):
    data = ImageData(root=str(root), augment=augment, augment_on=augment_on, val_fraction=0, **options)
    return make.served(data, InputSpec((size, size)))


@pytest.mark.parametrize("task", ["image", "segmentation"])
def test_a_stopped_run_ends_like_an_unbroken_one_with_other_workers(roots, troubled, task):
    options = f"{DEVICE} {TROUBLE} --data.{'augment.' * (task == 'image')}color_jitter 0.3"
    whole = fit(task, roots[task], options, "whole").folder
    troubled("SIGTERM train 2", task, roots[task], options, status=143)
    assert_same_run(whole, fit(task, roots[task], f"{options} --data.num_workers 2").folder)


@pytest.mark.parametrize("crops", ["[0.3,1]", "null"])
def test_the_cache_changes_nothing_wherever_it_is_held(photos, crops):
    options = f"{DEVICE} --data.augment.crop_scale {crops} --data.cache_dir cache"
    plain, options = fit("image", photos, options, "plain").folder, f"{options} --data.cache_pixels true"
    resident = fit("image", photos, options, "resident")
    from_disk = fit("image", photos, f"{options} --data.resident_gb 1e-6 --data.num_workers 1", "from_disk")
    assert "stay on cpu\n" in resident.out
    assert "from disk" not in resident.out
    assert "are read from disk: data.resident_gb lets 1.0 kB stay on cpu" in from_disk.out
    assert_same_run(plain, resident.folder), assert_same_run(plain, from_disk.folder)


def test_each_step_and_seed_has_its_own_crops(photos):
    for seed in "01":
        fit("image", photos, f"{DEVICE} {WITNESS} --seed_everything {seed}", seed)
    inputs = torch.cat(seen("0")["inputs"] + seen("1")["inputs"])
    assert len(inputs.unique(dim=0)) > 0.9 * len(inputs) == 0.9 * 96


@pytest.mark.parametrize("shape", [(20, 22), (40, 90), (100, 18)])
def test_crops_show_the_parts_of_an_image_that_workers_would(shape):
    """Whether the image is padded to its canvas, squeezed into it, or both."""
    root, edges = ramps("root", [shape] * 2), []
    for place in ("workers", "device"):
        (batch,) = images(root, Augment(), place, batch_size=500, epoch_batches=1).train_dataloader()
        pixels = batch["input"].float()
        red, green = pixels[:, 0, 0], pixels[:, 1, :, 0]
        edges.append([red.mean(1), green.mean(1), red[:, -1] - red[:, 0], green[:, -1] - green[:, 0]])
    for theirs, ours in zip(*edges, strict=True):
        np.testing.assert_allclose(*(np.percentile(x, [10, 30, 70, 90]) for x in (ours, theirs)), atol=15)


def test_boxes_are_drawn_as_for_one_image():
    augment, shapes = Augment((0.1, 0.9)), np.tile([300, 500], (2000, 1))
    torch.manual_seed(0), random.seed(0)
    starts, lengths = augment.choose_boxes(shapes, shapes, (100, 120))
    boxes = np.array([pixel_box(augment.choose_box(300, 500, (100, 120)), 300, 500) for _ in shapes])
    ours = np.c_[starts[:, ::-1], (starts + lengths)[:, ::-1]]
    assert min(ks_2samp(ours, boxes).pvalue) > 0.01


def test_half_are_mirrored_without_crops():
    data = images(ramps("root", [(16, 16)] * 2), Augment(None), batch_size=200, epoch_batches=1)
    (batch,), plain = data.train_dataloader(), data.pixels(0)
    kept, mirrored = (sum(image.equal(view) for image in batch["input"]) for view in (plain, plain.flip(-1)))
    assert kept + mirrored == 200
    assert 80 < mirrored < 120


def test_the_users_transform_gets_small_images_as_they_are_and_others_at_one_size():
    shapes = []
    for name, sizes in (("same", [(12, 14)] * 16), ("mixed", [(12, 14), (50, 18)] * 8)):
        data = images(ramps(name, sizes), lambda x: shapes.append(x.shape) or 255 - x, batch_size=16)
        (batch,) = data.train_dataloader()
        ramp = 255 - 255 * (torch.arange(16) + 0.5) / 16
        torch.testing.assert_close(batch["input"][:, 0].float(), ramp.expand(16, 16, 16), atol=4, rtol=0)
    assert shapes == [(2, 3, 12, 14)] * 8 + [(2, 3, 22, 18)] * 8


def test_a_subclass_of_augment_may_add_changes(photos):
    class Dark(Augment):
        def __init__(self):
            super().__init__()
            self.changes.append(torch.zeros_like)

    assert not next(iter(images(photos, Dark(), size=8).train_dataloader()))["input"].any()


def test_a_subclass_of_augment_is_not_passed_over():
    class Own(Augment):
        def __call__(self, pixels):
            return 255 - pixels

    with pytest.raises(UserError, match=r"Set --data\.augment_on workers"):
        ImageData(augment=Own(), augment_on="device")


def on_meta(data, count, rows):
    """The operations that one training batch takes, from the draw on."""
    loader = data.train_dataloader()
    draw = Draw(np.resize(rows, count).tolist(), list(range(count)), 0)
    with Operations() as operations:
        batch = loader.dataset.receive(loader.dataset[draw])
    return batch, operations.names


@pytest.mark.parametrize(
    "augment", [Augment(), Augment(None), Augment(color_jitter=0.3, trivial_augment=True), v2.RandomCrop(8)]
)
def test_the_hosts_work_does_not_grow_with_the_batch(photos, monkeypatch, augment):
    data = images(photos, augment, size=8, batch_size=4, cache_pixels=True, cache_dir="cache")
    data.delivery._device = lambda: META
    monkeypatch.setattr("project.data.delivery.reseed", lambda seed, _: torch.manual_seed(seed))
    make.fill_caches(data)
    (_, few), (batch, many) = (on_meta(data, count, range(30)) for count in (64, 512))
    assert (batch["input"].device, batch["input"].dtype, batch["input"].shape) == (
        META,
        torch.uint8,
        (512, 3, 8, 8),
    )
    colours = isinstance(augment, Augment) and augment.changes  # each chunk draws other operations
    assert len(many) < 2 * len(few) if colours else many == few


def test_the_same_holds_for_masks(scenes):
    data, counts = SegmentationData(root=str(scenes), crop_size=20, flip=True, augment_on="device"), []
    make.served(data, InputSpec())
    for count in (64, 512):
        batch = data.collate([data.load(row % 2, True) for row in range(count)])
        with Operations() as operations:
            batch = data.augment_batch(batch, META)
        counts.append(operations.names)
    assert counts[0] == counts[1]
    assert (batch["target"].device, batch["target"].shape) == (META, (512, 20, 20))


@pytest.mark.parametrize("way", [Crops.one_by_one, Crops.by_products])
def test_masks_stay_on_their_images(scenes, monkeypatch, way):
    monkeypatch.setattr(Crops, "of_images", way)
    options = {"crop_size": 20, "scale_range": (1, 2), "flip": True, "batch_size": 64, "epoch_batches": 1}
    data = SegmentationData(root=str(scenes), augment_on="device", **options)
    (batch,) = make.served(data, InputSpec()).train_dataloader()
    by_colour, labelled = 2 - batch["input"].argmax(1), batch["target"] != BLANK
    assert (by_colour == batch["target"])[labelled].float().mean() > 0.95
    is_short = torch.tensor([Image.open(data.index.path(row)).height == 18 for row in batch["index"]])
    assert (~labelled[:, 18:]).flatten(1).all(1).equal(is_short)
    assert len(batch["target"].unique(dim=0)) > 50


@pytest.mark.parametrize("task", ["image", "video", "segmentation"])
def test_the_fast_overlay_suits_every_task(roots, task):
    options = "--config trainer/fast --data.cache_dir cache"
    settings = cli(f"fit {tiny(task, roots[task])} {options} --print_config").out
    assert "benchmark: true" in settings
    assert "compile: true" in settings
    assert ("augment_on: device" in settings, "cache_pixels: true" in settings) == (
        task != "video",
        task == "image",
    )
    try:
        first, last = column(
            fit(task, roots[task], f"{options} --runtime.compile false").folder, "train/loss_epoch"
        )
    finally:
        torch.backends.cudnn.benchmark = False
    assert last < first
    cli(f"check {tiny(task, roots[task])} {options}")

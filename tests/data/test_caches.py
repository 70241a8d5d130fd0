import os
import pickle
import shutil
from itertools import count
from operator import attrgetter
from pathlib import Path

import av
import h5py
import numpy as np
import pytest
import pytorch_lightning as pl
import torch

from project import UserError
from project.callbacks import FillCaches
from project.data import ImageData, VideoData
from project.data.sources import tfrecord
from project.data.store import Store, _Shard
from project.models import ImageClassifier, VideoClassifier
from project.nets import ConvNet
from project.tasks.segmentation.hdf5 import HDF5Fields
from tests import make
from tests.parts import seen
from tests.run import assert_same_run, checkpoint, column, fit

FROZEN = "--model.freeze true --data.cache_dir cache --trainer.max_epochs 1"
KEYS = np.array([b"a", b"b", b"c", b"d"], "S16")


@pytest.mark.parametrize("task", ["image", "video"])
def test_cached_features_train_like_uncached_ones(roots, task):
    cached, uncached = (
        fit(task, roots[task], f"{FROZEN} --data.augment null --data.cache_features {flag}", flag).folder
        for flag in ("true", "false")
    )
    assert column(cached, "train/loss") == pytest.approx(column(uncached, "train/loss"), abs=1e-4)
    assert column(cached, "val/loss") == pytest.approx(column(uncached, "val/loss"), abs=1e-4)


def test_a_second_run_opens_no_video(timelines, monkeypatch):
    fit("video", timelines, f"{FROZEN} --pictures true", "first")
    monkeypatch.delattr(av, "open")
    options = f"{FROZEN} --pictures true --model.head Recurrent --model.optimizer.lr 0.1"
    assert "all there" in fit("video", timelines, options).out


def test_only_a_replaced_or_added_video_is_encoded_again():
    table = make.timelines(".")
    fit("video", table, FROZEN, "first")
    before = os.stat("v1.mp4")
    shutil.copy("v2.mp4", "v1.mp4")
    os.utime("v1.mp4", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "1 of 8 to make" in fit("video", table, FROZEN, "replaced").out
    shutil.copy("v2.mp4", "new.mp4")
    table.write_text(table.read_text() + "\nnew.mp4,0,1,red")
    assert "1 of 9 to make" in fit("video", table, f"{FROZEN} --data.num_workers 2", "added").out


@pytest.mark.parametrize(
    "change", ["--data.fps 4", "--data.image_size 10", "--seed_everything 1", "--data.whole_picture true"]
)
def test_other_weights_or_sampling_are_never_served_stale_features(timelines, change):
    shared = "--trainer.max_steps 1 --checkpoint false"
    fit("video", timelines, f"{FROZEN} {shared}", "first")
    assert "8 of 8 to make" in fit("video", timelines, f"{FROZEN} {shared} {change}").out


def test_a_deleted_or_damaged_cache_is_made_again(timelines):
    first = fit("video", timelines, FROZEN, "first").folder
    for path in Path("cache").rglob("*.bin"):
        path.write_bytes(path.read_bytes()[:900])
    assert_same_run(first, fit("video", timelines, FROZEN, "damaged").folder)
    shutil.rmtree("cache")
    assert_same_run(first, fit("video", timelines, FROZEN, "deleted").folder)


def test_augmented_views_are_cached_for_training_only(photos):
    options = (
        f"{FROZEN} --data.cache_features true --data.cache_views 2 --trainer.max_epochs 12 --checkpoint false"
    )
    result = fit("image", photos, f"{options} --trainer.callbacks+ tests.parts.Witness")
    assert f"{24 * 3 + 6} to make" in result.out
    assert 24 * 2 < len(torch.cat(seen("run")["inputs"]).unique(dim=0)) <= 24 * 3


def test_cached_pixels_are_exact_and_decoded_once(photos, monkeypatch):
    options = "--data.augment.crop_scale null --data.cache_dir cache"
    plain = fit("image", photos, options, "plain").folder
    assert_same_run(
        plain,
        fit("image", photos, f"{options} --data.cache_pixels true --data.num_workers 2", "first").folder,
    )
    monkeypatch.delattr(ImageData, "pixels")
    assert checkpoint(fit("image", photos, f"{options} --data.cache_pixels true").folder)["global_step"] == 12


CACHES = {
    "pixels": (ImageData, ImageClassifier, "cache_pixels"),
    "features": (ImageData, ImageClassifier, "cache_features"),
    "video": (VideoData, VideoClassifier, "cache_features"),
}


def coloured(kind, cached=True):
    """A data module with three flat colours in each split."""
    for split in () if Path("root").exists() else ("train", "val", "test"):
        for name, colour in make.COLOURS.items():
            if kind == "video":
                make.video(f"root/{split}/{name}/1.mp4", [make.flat(colour)] * 2)
            else:
                make.picture(f"root/{split}/{name}/1.png", colour)
    data_class, _, flag = CACHES[kind]
    options = {"image_size": 8, "batch_size": 3, "num_workers": 0, "cache_dir": "cache", flag: cached}
    return data_class(root="root", **options)


def fit_from_python(kind, data):
    model = CACHES[kind][1](backbone=ConvNet(widths=[4], depth=1), pretrained=False, freeze=True)
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    trainer = pl.Trainer(accelerator="cpu", max_epochs=1, callbacks=[FillCaches()], **quiet)
    trainer.fit(model, datamodule=data)
    return model


@pytest.mark.parametrize("kind", CACHES)
def test_a_sample_that_fit_did_not_cache_is_decoded(kind):
    data = coloured(kind)
    fit_from_python(kind, data)
    (batch, *_), plain = data.test_dataloader(), make.served(coloured(kind, cached=False), data.input_spec)
    assert batch["input"].equal(next(iter(plain.test_dataloader()))["input"])


@pytest.mark.parametrize("kind", CACHES)
def test_new_inputs_are_not_taken_for_the_rows_that_fit_cached(kind):
    data, plain = coloured(kind), coloured(kind, cached=False)
    model = fit_from_python(kind, data)
    data.use_inputs("root"), plain.use_inputs("root")
    model.connect(data), model.connect(plain)
    for row in range(9):
        assert data.load(row, training=False)["input"].equal(plain.load(row, training=False)["input"])


def delete_cache_at(monkeypatch, owner, name, calls):
    """Delete the cache folder before each of these calls of a function, counted from 1."""
    original, numbers = getattr(owner, name), count(1)

    def deleting(*args, **kwargs):
        if next(numbers) in calls:
            shutil.rmtree("cache")
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, deleting)


@pytest.mark.parametrize("kind", CACHES)
def test_a_cache_that_is_deleted_while_it_is_built_is_built_again(kind, monkeypatch):
    data = coloured(kind)
    data.setup("fit")
    delete_cache_at(monkeypatch, _Shard, "add", [3])
    fit_from_python(kind, data)
    holder = {"pixels": "cache", "features": "cache.features", "video": "_loader.cache"}[kind]
    assert attrgetter(holder)(data).entries.missing.tolist() == []


def test_a_deletion_loses_only_what_was_made_before_it(monkeypatch):
    monkeypatch.setattr("project.data.store.COMMIT_SECONDS", -1)
    delete_cache_at(monkeypatch, _Shard, "add", [2])
    made = []
    entries = Store(Path("cache"), np.int64).fill(KEYS, lambda places: made.extend(places) or np.c_[places])
    assert [entries.get(place).item() for place in range(4)] == [0, 1, 2, 3]
    assert made == [0, 1, 2, 3, 0, 1]


def test_a_cache_that_keeps_vanishing_is_named(monkeypatch):
    delete_cache_at(monkeypatch, _Shard, "close", range(100))
    with pytest.raises(UserError, match=r"keeps vanishing.*data\.cache_dir"):
        Store(Path("cache"), np.int64).fill(KEYS, lambda places: np.c_[places])


def test_the_index_of_shards_survives_a_deletion(monkeypatch):
    make.shard("root/train-0", [0, 1]), make.shard("root/train-1", [2])
    delete_cache_at(monkeypatch, tfrecord, "_scan", [2])
    assert ImageData(root="root", cache_dir="cache").read(Path("root")).labels.tolist() == [0, 1, 2]


def test_the_ranges_of_fields_survive_a_deletion(monkeypatch):
    source = HDF5Fields()
    index = source.read(make.fields("root", count=3, stats=None))
    lowest = np.min([h5py.File(path)["climate/data"][...] for path in Path("root").iterdir()], (0, 1, 2))
    delete_cache_at(monkeypatch, HDF5Fields, "load_input", [2])
    assert source.describe_input(index, np.arange(3), Path("cache"))["mean"] == lowest.tolist()


@pytest.mark.parametrize("kind", CACHES)
def test_a_worker_that_is_spawned_after_a_deletion_blames_no_sample(kind):
    data = coloured(kind)
    fit_from_python(kind, data)
    row = data.index.rows("val")[0]
    expected = data.load(row, training=False)["input"]
    shutil.rmtree("cache")
    in_worker = pickle.loads(pickle.dumps(data))
    if kind == "pixels":
        assert in_worker.load(row, training=False)["input"].equal(expected)
    else:
        with pytest.raises(UserError, match="The cache was deleted"):
            in_worker.load(row, training=False)


def test_a_cache_file_may_be_larger_than_memory():
    store = Store(Path("cache"), np.int64)
    store.fill(KEYS, lambda places: np.c_[places, places])
    (path,) = store.folder.glob("*.bin")
    os.truncate(path, 2**40)  # a hole, which takes no space
    try:
        entry = store.find(KEYS).get(3)
        assert (entry.tolist(), entry.flags.writeable) == ([3, 3], False)
    finally:
        path.unlink()


def test_two_writers_fill_one_store_at_once():
    store, keys = Store(Path("cache"), np.float32), KEYS
    with store.writer() as one, store.writer() as other:
        one(keys[0], np.full((2, 3), 1)), other(keys[1], np.full(5, 2)), other(keys[0], np.full((2, 3), 1))
        one(keys[2], np.full(1, 3))
    entries = store.find(keys)
    assert [entries.get(place).sum() for place in range(3)] == [6, 10, 3]
    assert entries.missing.tolist() == [3]

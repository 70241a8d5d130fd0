import os
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import torch

from project.data import ImageData
from project.data.store import Store
from tests import make
from tests.parts import seen
from tests.run import assert_same_run, checkpoint, column, fit

FROZEN = "--model.freeze true --data.cache_dir cache --trainer.max_epochs 1"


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


def test_two_writers_fill_one_store_at_once():
    store, keys = Store(Path("cache"), np.float32), np.array([b"a", b"b", b"c", b"d"], "S16")
    with store.writer() as one, store.writer() as other:
        one(keys[0], np.full((2, 3), 1)), other(keys[1], np.full(5, 2)), other(keys[0], np.full((2, 3), 1))
        one(keys[2], np.full(1, 3))
    entries = store.find(keys)
    assert [entries.get(place).sum() for place in range(3)] == [6, 10, 3]
    assert entries.missing.tolist() == [3]

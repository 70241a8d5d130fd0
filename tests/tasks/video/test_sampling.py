"""Augmentation on cached features: crops in time, speeds and views."""

import random

import numpy as np
import pytest

from project.data import VideoData
from project.data.feature_cache import FeatureCache
from project.spec import InputSpec
from project.tasks.video.sampling import StepSampler
from tests import make
from tests.run import TROUBLE, assert_same_run, fit

AUGMENTED = "--data.time_crop 0.5 --data.speeds [0.7,1.4]"
VIEWS = "--data.augment Augment --data.augment.color_jitter 0.4 --data.cache_views 2"


def drawn(sampler, length):
    random.seed(0)
    return [sampler.choose(length) for _ in range(300)]


def test_crops_cover_from_the_least_share_to_all_and_lie_anywhere():
    crops = drawn(StepSampler(100, time_crop=0.5), 20)
    assert {len(crop) for crop in crops} == set(range(11, 21))
    assert all((np.diff(crop) == 1).all() for crop in crops)
    assert {crop[0] for crop in crops} >= {0, 5}
    assert max(crop[-1] for crop in crops) == 19


@pytest.mark.parametrize(("speed", "steps"), [(2, [0, 2, 4]), (0.5, [0, 0, 1, 1, 2, 2, 3, 3, 4, 4])])
def test_a_speed_skips_or_repeats_steps(speed, steps):
    assert drawn(StepSampler(100, speeds=(speed, speed)), 5)[0].tolist() == steps


@pytest.mark.parametrize("length", [1, 2, 7, 50])
def test_steps_stay_inside_the_video_and_the_window(length):
    for steps in drawn(StepSampler(8, 0, (0.2, 5)), length):
        assert 1 <= len(steps) <= 8
        assert steps.min() >= 0
        assert steps.max() < length


def test_labels_follow_their_steps():
    np.save("a.npy", np.arange(30.0)[:, None])
    with open("list.csv", "w") as file:
        file.write("path,start,end,label\na.npy,0,1,a\na.npy,1,2,b\na.npy,2,3,c")
    data = VideoData(root="list.csv", fps=10, val_fraction=0, time_crop=0.3, speeds=(0.5, 2))
    samples = [make.served(data, InputSpec(fps=10)).load(0, training=True) for _ in range(10)]
    assert len({sample["length"] for sample in samples}) > 1
    assert all(sample["target"].tolist() == (sample["input"][:, 0] // 10).tolist() for sample in samples)


def test_training_draws_from_all_views_and_validation_from_the_plain_one(timelines, monkeypatch):
    served, gather = {}, FeatureCache.gather

    def note(cache, rows, views, steps):
        for row, view in zip(rows, views, strict=True):
            first_step = tuple(cache.get(row, view)[0].tolist())
            served.setdefault(row in cache.data.index.rows("val"), {}).setdefault(row, set()).add(first_step)
        return gather(cache, rows, views, steps)

    monkeypatch.setattr(FeatureCache, "gather", note)
    fit("video", timelines, f"{VIEWS} --trainer.max_epochs 12")
    assert max(map(len, served[False].values())) == 3
    assert {len(views) for views in served[True].values()} == {1}


def test_a_stopped_run_ends_as_an_unbroken_one(timelines, troubled):
    options = f"{AUGMENTED} {VIEWS} {TROUBLE}"
    fit("video", timelines, options, "whole")
    troubled("SIGTERM train 4", "video", timelines, options, status=143), fit("video", timelines, options)
    assert_same_run("run", "whole")


def test_views_need_an_augmentation(timelines):
    assert "--data.augment Augment" in fit("video", timelines, "--data.cache_views 2", status=1).err

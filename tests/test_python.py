"""Our parts from Python, under our Trainer and under Lightning's own."""

from pathlib import Path

import pytest

from project.callbacks import Cosine, FillCaches
from project.data import ImageData, SegmentationData, VideoData
from project.models import ImageClassifier, Segmenter, VideoClassifier
from tests import make
from tests.parts import Plain
from tests.python_runs import TRAINERS, Names, make_model, make_trainer, train_and_report
from tests.run import read_json

pytestmark = pytest.mark.parametrize("kind", TRAINERS)


def test_every_sample_is_seen_once(kind, photos):
    train_and_report(kind, photos)
    seen = read_json("0of1.json")
    assert (len(seen["train"]), len(seen["val"]), len({*seen["train"], *seen["val"]})) == (24, 6, 30)


def test_video_and_masks_learn(kind, timelines, scenes):
    make_model()
    for model, data in [
        (VideoClassifier(backbone=Plain()), VideoData(8, root=timelines, batch_size=2)),
        (Segmenter(Plain()[0]), SegmentationData(root=scenes, batch_size=2)),
    ]:
        trainer = make_trainer(kind, FillCaches(), Cosine(), max_epochs=3)
        (before,) = trainer.validate(model, data, verbose=False)
        trainer.fit(model, data)
        assert trainer.validate(model, data, verbose=False)[0]["val/loss"] < before["val/loss"]


@pytest.mark.parametrize("cache", ["cache_pixels", "cache_features"])
def test_the_test_split_is_scored_after_a_cached_fit(kind, cache):
    make.photos("photos/train"), make.photos("photos/test", count=3)
    model, data = make_model(freeze=True), ImageData(8, root="photos", batch_size=4, **{cache: True})
    trainer = make_trainer(kind, FillCaches(), max_epochs=10)
    trainer.fit(model, data)
    assert trainer.test(model, data, verbose=False)[0]["test/acc"] == 1


def test_a_resume_keeps_the_split_of_data_that_has_grown(kind):
    first, second = Names(), Names()
    trainer = make_trainer(kind, first)
    trainer.fit(make_model(), ImageData(8, root=make.photos("photos"), batch_size=4))
    trainer.save_checkpoint("one.ckpt")
    make.photos("photos", count=20)
    trainer = make_trainer(kind, second, max_epochs=2)
    trainer.fit(make_model(), ImageData(8, root="photos", batch_size=4), ckpt_path="one.ckpt")
    assert second.seen["val"] == first.seen["val"]
    assert sorted(second.seen["train"]) == sorted(first.seen["train"])


def test_a_checkpoint_is_scored_on_its_own_split_or_on_other_data(kind):
    trainer = make_trainer(kind, trained := Names())
    trainer.fit(make_model(), ImageData(8, root=make.photos("photos"), batch_size=4))
    trainer.save_checkpoint("one.ckpt")
    make.photos("photos", count=20), make.photos("other/val", count=1)
    for root, expected in [
        ("photos", trained.seen["val"]),
        ("other", [f"val/{c}/0.png" for c in make.COLOURS]),
    ]:
        make_trainer(kind, names := Names()).validate(
            make_model(), ImageData(8, root=root), "one.ckpt", False
        )
        assert names.seen["val"] == expected


def test_whole_numbers_serve_as_floats(kind, photos):
    trainer = make_trainer(kind)
    model = ImageClassifier(mixup=1, cutmix=1, backbone=Plain())
    trainer.fit(model, ImageData(8, root=Path(photos), batch_size=4))
    assert trainer.global_step == 6

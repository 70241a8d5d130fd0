import numpy as np
import pytest

from project import Predictor
from project.data import Augment
from tests.run import cli, fit, read_csv

PIXELS = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)


class OnlyFlips(Augment):
    def __init__(self, flip: bool = True):
        super().__init__(None, flip)


def chances(predictor, pixels):
    cells = list(predictor(pixels)[0].values())[1:]
    return np.array([chance for _, chance in sorted(zip(cells[::2], cells[1::2], strict=True))])


def test_a_model_that_saw_flips_averages_an_image_and_its_mirror(photos):
    run = fit("image", photos, "--data.augment.crop_scale null").folder
    plain, averaged = Predictor(run, "cpu", 3), Predictor(run, "cpu", 3, tta=True)
    one, other = chances(plain, PIXELS), chances(plain, PIXELS[:, ::-1])
    assert abs(one - other).max() > 1e-4
    assert chances(averaged, PIXELS) == pytest.approx((one + other) / 2, abs=1e-6)
    cli(f"predict --ckpt_path {run} --input {photos}/red/0.png --tta true")
    expected = averaged(photos / "red/0.png")[0]["confidence"]
    assert float(read_csv("predictions.csv")[0]["confidence"]) == pytest.approx(expected, abs=1e-6)


def test_a_subclass_of_augment_gives_its_views(photos):
    run = fit("image", photos, f"--data.augment {__name__}.OnlyFlips --trainer.max_steps 1").folder
    plain, averaged = Predictor(run, "cpu", 3), Predictor(run, "cpu", 3, [__name__], tta=True)
    one, other = chances(plain, PIXELS), chances(plain, PIXELS[:, ::-1])
    assert abs(one - other).max() > 1e-4
    assert chances(averaged, PIXELS) == pytest.approx((one + other) / 2, abs=1e-6)


def test_a_model_that_saw_no_other_views_is_left_alone(photos):
    run = fit("image", photos, "--data.augment null --trainer.max_steps 1").folder
    assert "tta changes nothing" in cli(f"predict --ckpt_path {run} --input {photos} --tta true").err


def test_a_mask_is_mirrored_back(trained):
    model = Predictor(trained("segmentation"), "cpu", tta=True).model
    pixels = model.example_input().random_(256)
    assert (model(pixels.flip(-1)).flip(-1) - model(pixels)).abs().max() < 1e-4


def test_videos_are_refused(trained, timelines):
    assert (
        "not videos" in cli(f"predict --ckpt_path {trained('video')} --input {timelines} --tta true", 1).err
    )

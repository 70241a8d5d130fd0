"""Frames and features that a `Predictor` is given as arrays."""

import copy
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch

from project.data import VideoData
from project.data.held import Held
from project.spec import DataSpec, InputSpec
from tests import make


def loaded(data, sample, fps=None, written=False):
    """As a `Predictor` serves one call to a model of 8 steps a second."""
    data = copy.copy(data)
    data.input_fps = fps
    if isinstance(sample, Path):
        data.use_inputs(sample)
    elif written:
        data.use_inputs(data.write_input(sample, Path("input")))
    else:
        data.catalogue.use_inputs(data.hold_input(Held("input", sample)))
    encoded = getattr(sample, "ndim", 0) == 2
    data.serve(
        DataSpec(["a", "b"], channels=1 if encoded else 3, encoded=encoded), InputSpec((16, 16), fps=8)
    )
    return data.load(0, training=False)


@pytest.mark.parametrize(("rate", "given"), [(24, 24), (Fraction(30000, 1001), 29.97), (5, 5)])
def test_frames_at_a_rate_are_the_steps_of_a_file_of_that_rate(rate, given, caplog):
    frames = make.numbered_frames(31)
    file = loaded(VideoData(), make.video("a.mp4", frames, rate))
    array = loaded(VideoData(frame_rate=100), np.stack(frames), given)
    assert array["duration"] == pytest.approx(file["duration"], abs=1e-4) == 31 / rate
    torch.testing.assert_close(array["input"], file["input"], atol=3, rtol=0)  # neighbours differ by 8
    assert not caplog.text


@pytest.mark.parametrize(("frame_rate", "assumed"), [(None, 8), (2, 2)])
def test_without_a_rate_the_assumed_one_is_named(frame_rate, assumed, caplog):
    frames = torch.full((4, 3, 16, 16), 0.5, dtype=torch.bfloat16)
    assert loaded(VideoData(frame_rate=frame_rate), frames)["duration"] == 4 / assumed
    assert f"{assumed} frames a second are assumed. Name its true rate with fps=" in caplog.text


@pytest.mark.parametrize("transposed", [False, True])
def test_features_are_taken_at_the_models_rate(transposed):
    features = torch.arange(12, dtype=torch.bfloat16)[:, None]
    sample = loaded(VideoData(fps=8, transposed=transposed), features, 24)
    assert (sample["input"].ravel().tolist(), sample["duration"]) == ([0, 3, 6, 9], 0.5)


def test_features_that_were_learned_without_a_rate_are_all_taken(caplog):
    assert len(loaded(VideoData(), np.ones((12, 1))[::-1], 24)["input"]) == 12
    assert "fps= is ignored" in caplog.text


def test_the_rate_is_not_that_of_files_or_of_later_calls(caplog):
    data = VideoData()
    loaded(data, np.stack(make.numbered_frames(8)), 24, written=True)
    assert loaded(data, Path("input"), 24)["duration"] == 1
    assert not caplog.text


@pytest.mark.parametrize("shape", [(9, 20, 30, 3), (9, 20, 30, 1), (9, 1)])
def test_what_is_held_gives_the_very_steps_of_its_files(shape):
    sample, data = np.random.default_rng(0).integers(0, 256, shape, np.uint8), VideoData(fps=8)
    held, written = (loaded(data, sample, 12, written) for written in (False, True))
    torch.testing.assert_close(held, written, atol=0, rtol=0)

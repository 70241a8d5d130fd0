"""Live answers, against what the model says of the same frames as a whole video."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from project import Predictor, UserError
from project.models import VideoClassifier
from project.models.ensemble import mean_of
from project.nets import DilatedConvolutions, Motion, Recurrent
from project.spec import DataSpec, InputSpec
from project.tasks.video.live import Live

FRAMES = np.random.default_rng(0).integers(0, 256, (40, 10, 14, 3), np.uint8)
ROWS = torch.randn(40, 4, generator=torch.Generator().manual_seed(0))
CONVOLUTIONS = partial(DilatedConvolutions, width=8, layers=2)


def untrained(head=CONVOLUTIONS, clip_frames=1, classes="abc", **spec):
    """A timeline model of 5 frames a second, unless `spec` says otherwise."""
    net = nn.Sequential(nn.Flatten(), nn.Linear(3 * clip_frames * 64, 4))
    net.input_spec = InputSpec((8, 8), 0.9)
    model = VideoClassifier(head, clip_frames, backbone=net, pretrained=False)
    model.data_spec = replace(DataSpec(list(classes), dense=True, window=12, fps=5, channels=4), **spec)
    model.connect()
    nn.init.normal_(model.classifier.weight, std=0.3)
    return model.eval()


@pytest.fixture
def predictor(trained):
    return Predictor(trained("video"), "cpu")


def answers(live, frames):
    return [row for frame in frames if (row := live.push(frame))]


def whole_logits(predictor, frames, fps):
    """What `predict` works out, before it makes rows of it."""
    seen, infer = [], predictor.model.infer
    predictor.model.infer = lambda batch: seen.append(infer(batch)) or seen[-1]
    predictor(frames, fps)
    del predictor.model.infer
    return seen[0][0]


@pytest.mark.parametrize("clip_frames", [1, 3])
@pytest.mark.parametrize(("fps", "count"), [(25, 30), (29.97, 35), (5, 9), (2, 6), (0.5, 3)])
def test_the_last_answer_is_the_end_of_the_whole_timeline(predictor, clip_frames, fps, count):
    predictor.model = untrained(clip_frames=clip_frames, window=64)
    logits, rows = whole_logits(predictor, FRAMES[:count], fps), answers(predictor.live(fps), FRAMES[:count])
    best = logits[:, -1].softmax(0).max(0)
    middle = (logits.shape[1] - 0.5) * clip_frames / 5 - 0.1
    expected = {"time": middle, "label": "abc"[best.indices], "confidence": best.values.item()}
    assert rows[-1] == pytest.approx(expected, abs=1e-5)
    assert len(rows) == min(logits.shape[1], count)


@pytest.mark.parametrize(("head", "kept"), [(CONVOLUTIONS, 4), (partial(Recurrent, hidden=4), 12)])
def test_each_step_is_encoded_once_and_only_the_window_is_kept(head, kept):
    model, encoded = untrained(head, encoded=True), []
    hook = model.scaler.register_forward_hook(lambda _, inputs, __: encoded.append(inputs[0]))
    rows = answers(live := Live([model], 10, None), ROWS)
    hook.remove()
    assert torch.equal(torch.cat(encoded), ROWS[::2])
    assert len(live.windows[0].features) == kept
    expected = [model(ROWS[None, ::2][:, :end][:, -12:])[0, :, -1].softmax(0).max() for end in range(1, 21)]
    assert [row["confidence"] for row in rows] == pytest.approx(torch.stack(expected).tolist(), abs=1e-5)


def test_models_of_clips_are_pooled_and_tell_of_their_windows_middle(predictor):
    members = [untrained(Motion, dense=False, clip_seconds=2.0) for _ in range(2)]
    predictor.model = mean_of(members)
    (whole,), rows = predictor(FRAMES[-10:], 5), answers(predictor.live(5), FRAMES)
    assert rows[-1] | {"path": "input 0"} == pytest.approx(whole | {"time": 34.5 / 5}, abs=1e-5)


def test_tags_keep_their_columns_whatever_they_are_called():
    model = untrained(classes=["time", "confidence"], label_kind="tags", encoded=True, fps=None)
    row = answers(Live([model], 30, None), ROWS)[-1]  # without a rate, each row is a step
    chances = model(ROWS[None])[0, :, -1].sigmoid()
    assert [row["time_"], row["confidence_"]] == pytest.approx(chances.tolist(), abs=1e-5)
    assert row["confidence"] == pytest.approx(chances.maximum(1 - chances).min().item(), abs=1e-5)
    assert row["time"] == pytest.approx(39 / 30)


def test_a_reused_buffer_and_a_refused_frame_change_nothing(predictor):
    predictor.model = untrained(clip_frames=2)
    live, buffer, rows, frames = predictor.live(5), np.empty((8, 8, 3), np.uint8), [], FRAMES[:6, :8, :8]
    for buffer[:] in frames:
        for wrong in (None, b"damaged", buffer * 1.0, frames):
            with pytest.raises(UserError):
                live.push(wrong)
        rows += answers(live, [buffer])
    assert rows == answers(predictor.live(5), frames)


def test_streams_share_a_predictor_between_threads(predictor):
    def watch(start):
        return answers(predictor.live(5), FRAMES[start : start + 10])

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(watch, range(8))) == list(map(watch, range(8)))


def test_a_wrong_rate_is_refused(predictor):
    for fps in (0, None, float("nan")):
        with pytest.raises(UserError, match="fps"):
            predictor.live(fps)

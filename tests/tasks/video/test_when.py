"""Timelines from a model of whole clips, their least duration, and the files to watch."""

from itertools import groupby, product
from pathlib import Path

import av
import numpy as np
import pytest
import torch

from project import Predictor
from project.tasks.video.timeline import likeliest, tag_rows, timeline_rows
from project.tasks.video.watch import subtitles
from tests import make, manual
from tests.run import cli, fit, read_csv

ORDER = ["green", "red", "blue"]


@pytest.fixture(scope="module")
def clip_run(tmp_path_factory):
    """A model of one-second clips, and beside it `long.mp4` with three seconds of each colour."""
    folder = tmp_path_factory.mktemp("when")
    for (name, colour), number in product(make.COLOURS.items(), range(5)):
        make.video(folder / f"clips/{name}/{number}.mp4", [make.flat(np.add(colour, number))] * 10)
    make.video(folder / "long.mp4", [make.flat(make.COLOURS[name]) for name in ORDER for _ in range(30)])
    options = "--model.head Motion --model.head.attention true --model.head.appearance 1"
    options += " --data.whole_picture true --trainer.max_epochs 10 --trainer.check_val_every_n_epoch 10"
    return fit("video", folder / "clips", options, folder / "run").folder


def test_a_model_of_clips_slides_over_a_long_video(clip_run):
    line = f"predict --ckpt_path {clip_run} --input {clip_run.parent}/long.mp4"
    cli(line)
    assert len(read_csv("predictions.csv")) == 1
    cli(f"{line} --timeline true --watch seen")
    rows = read_csv("predictions.csv")
    assert [row["label"] for row in rows] == ORDER
    assert [float(row["end"]) for row in rows] == pytest.approx([3, 6, 9], abs=0.41)
    said = Predictor(clip_run, timeline=True)(clip_run.parent / "long.mp4")
    assert [row["end"] for row in said] == pytest.approx([float(row["end"]) for row in rows])
    assert Path("seen/long.timeline.png").read_bytes().startswith(b"\x89PNG")
    with av.open("seen/long.timeline.vtt") as player:
        cues = [
            (cue.pts * cue.time_base, bytes(cue).split()[0].decode()) for cue in player.demux() if cue.size
        ]
    assert [(float(start), label) for start, label in cues] == [(float(r["start"]), r["label"]) for r in rows]


def test_a_least_duration_leaves_no_shorter_segment(clip_run):
    cli(f"predict --ckpt_path {clip_run} --input {clip_run.parent}/long.mp4 --min_seconds 4")
    lengths = [float(row["end"]) - float(row["start"]) for row in read_csv("predictions.csv")]
    assert len(lengths) == 2
    assert min(lengths) >= 4 - 1e-6
    assert sum(lengths) == pytest.approx(9)


@pytest.mark.parametrize("option", ["min_seconds inf", "min_seconds -1", "clip_seconds 0"])
def test_an_impossible_length_is_refused(clip_run, option):
    line = f"predict --ckpt_path {clip_run} --input {clip_run.parent}/long.mp4 --{option}"
    assert f"{option.split()[0]} must be between" in cli(line, 1).err


def test_only_a_video_model_gives_timelines(trained, photos):
    line = f"predict --ckpt_path {trained('image')} --input {photos}/red --timeline true"
    assert "Only a video model" in cli(line, 1).err


@pytest.mark.parametrize("least", [1, 2, 3, 9])
def test_the_smoothed_timeline_is_the_best_of_all_that_are_allowed(least):
    every = product(range(3), repeat=7)
    allowed = [own for own in every if min(len(list(run)) for _, run in groupby(own)) >= min(least, 7)]
    for scores in np.random.default_rng(0).normal(size=(10, 7, 3)):
        best = max(allowed, key=lambda own: scores[range(7), own].sum())
        assert tuple(likeliest(scores, least)) == best


def test_a_flicker_goes_from_classes_and_from_tags():
    logits = torch.tensor([[2.0, 2, 2, -1, 2, 2, -2, -2, -2, -2]])
    rows = timeline_rows(torch.cat([logits, -logits]), ["a", "b"], 0.5, 4.8, min_seconds=1.5)
    assert [(row["label"], row["start"], row["end"]) for row in rows] == [("a", 0, 3), ("b", 3, 4.8)]
    assert [(row["start"], row["end"]) for row in tag_rows(logits, ["a"], 0.5, 4.8, 1.5)] == [(0, 3)]
    assert len(tag_rows(logits, ["a"], 0.5, 4.8)) == 2


def test_a_label_stays_text_in_subtitles():
    segment = {"start": 3599.9996, "end": 3661.5, "label": "<i>a --> b\n\n&", "confidence": 0.5}
    assert subtitles([segment]).splitlines()[2] == "01:00:00.000 --> 01:01:01.500"
    (text,) = subtitles([segment]).splitlines()[3:]
    assert text.startswith("&lt;i&gt;a --&gt; b")
    assert text.endswith("&amp; (50%)")


def test_the_manuals_onnx_example_agrees_with_predict(clip_run):
    generator = np.random.default_rng(0)
    frames = [generator.integers(0, 256, (3, 4, 3), np.uint8).repeat(8, 0).repeat(8, 1) for _ in range(13)]
    make.video("clip.mp4", frames, stamps=500 + np.cumsum(generator.integers(40, 300, 13)))
    cli(f"export --ckpt_path {clip_run} --output model.onnx")
    cli(f"predict --ckpt_path {clip_run} --input clip.mp4")
    (example,), names = [own for own in manual.blocks("docs/tasks/video.md", "python") if "onnx" in own], {}
    exec(example, names)
    (row,), chances = read_csv("predictions.csv"), torch.tensor(names["logits"]).softmax(0)
    assert names["about"]["classes"][chances.argmax()] == row["label"]
    assert chances.max() == pytest.approx(float(row["confidence"]), abs=1e-4)
    assert chances.max() < 0.99

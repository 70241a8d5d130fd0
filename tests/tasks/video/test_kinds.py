"""Tags and numbers for videos, here as features in which column k shows the tag or number k."""

from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn import metrics

from project.tasks.video.timeline import tag_rows
from tests.run import cli, fit, read_csv, scores

LEARN = "--data.fps 2 --trainer.max_epochs 8 --trainer.check_val_every_n_epoch 8 --data.batch_size 4"
LEARN += " --pictures true --trainer.logger true"
TAGS = ["sit down", "talk"]


def videos(header, lines_of, count=20):
    generator, lines = np.random.default_rng(0), [header]
    for number in range(count):
        features = generator.normal(0, 0.1, (int(generator.integers(12, 20)), 4))
        lines += [f"{number}.npy,{line}" for line in lines_of(features, generator)]
        np.save(f"{number}.npy", features)
    Path("table.csv").write_text("\n".join(lines))
    return "table.csv"


def test_overlapping_segments_are_learned_as_tags():
    def lines_of(features, generator):
        for place, tag in enumerate(TAGS):
            start = int(generator.integers(6))
            features[start : start + 6, place] += 2
            yield f"{start / 2},{start / 2 + 3},{tag}"

    table = videos("path,start,end,label", lines_of)
    result = fit(
        "video", table, f"{LEARN} --data.label_kind tags --data.window 8 --model.class_weights balanced"
    )
    assert result.err == ""
    assert b"val/timelines" in next(result.folder.rglob("events*")).read_bytes()
    found = scores("run")
    assert (found["val/f1"], found["val/count/talk"]) == (1, 4 * 6)
    cli("predict --ckpt_path run --input 0.npy")
    said, true = (
        {(float(r["start"]), float(r["end"]), r["label"]) for r in rows}
        for rows in (read_csv("predictions.csv"), read_csv(table)[:2])
    )
    assert said == true


@pytest.mark.parametrize("window", [8, 128])
def test_a_whole_video_has_numbers(window):
    def lines_of(features, generator):
        features[:, 0] += (speed := generator.normal())
        yield str(100 + 30 * speed)

    table = videos("path,label", lines_of, 40)
    assert (
        fit(
            "video", table, f"{LEARN} --data.label_kind numbers --data.window {window} --model.head PerStep"
        ).err
        == ""
    )
    found = scores("run", "--predictions beside.csv")
    true, said = np.array(
        [[row["label"], row["label_prediction"]] for row in read_csv("beside.csv")], float
    ).T
    assert found["val/mae"] == pytest.approx(metrics.mean_absolute_error(true, said), rel=1e-4)
    assert found["val/r2"] > 0.7


def test_a_whole_video_has_tags_whose_probabilities_are_the_mean_over_its_windows():
    def lines_of(features, generator):
        features[:, :2] += (marks := generator.integers(2, size=2))
        yield ";".join(np.array(TAGS)[marks > 0]) + ";"

    assert (
        fit(
            "video", videos("path,label", lines_of, 40), f"{LEARN} --data.label_kind tags --data.window 4"
        ).err
        == ""
    )
    assert scores("run")["val/map"] == 1
    for name, steps in {"whole": np.s_[:6], "first": np.s_[:4], "last": np.s_[2:6]}.items():
        Path("new").mkdir(exist_ok=True)
        np.save(f"new/{name}.npy", np.linspace(0, 1, 6)[steps, None] * [1, 1, 0, 0])
    cli("predict --ckpt_path run --input new")
    first, last, whole = (float(row["talk"]) for row in read_csv("predictions.csv"))
    assert whole == pytest.approx((first + last) / 2, abs=1e-5)


def test_a_video_without_tags_keeps_a_line():
    (row,) = tag_rows(torch.tensor([[-2.0, -2.0], [-1.0, -1.0]]), TAGS, 0.5, 0.9)
    assert row == {"start": 0, "end": 0.9, "label": "", "confidence": pytest.approx(1 / (1 + np.exp(-1)))}

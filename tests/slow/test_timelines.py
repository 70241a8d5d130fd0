"""The video task's heads on real clips, and on noisy features."""

import statistics
from pathlib import Path

import numpy as np
import pytest

from project import Predictor
from tests.run import cli, read_csv, read_json

pytestmark = pytest.mark.slow
LEAN = "--trainer.logger false --pictures false --curves false --trainer.check_val_every_n_epoch 100"


def final(options, run_dir="run"):
    cli(f"fit {options} {LEAN} --run_dir {run_dir}")
    return read_json(f"{run_dir}/summary.json")


def test_clips_learns_its_demo():
    assert final("--config clips --data.image_size 64")["val/acc"] > 0.8  # chance is a third


def test_clips_learns_fights_from_other_recordings(real_data):
    options = f"--config clips --data.root {real_data}/fights/grouped.csv --data.num_folds 5"
    scores = [final(f"{options} --data.fold {fold}", f"run{fold}")["val/acc"] for fold in range(5)]
    assert statistics.mean(scores) >= 0.7


def test_a_model_of_clips_finds_the_actions_in_long_videos(real_data):
    assert (
        final(f"--config clips --data.root {real_data}/actions/clips --data.image_size 96")["val/acc"] >= 0.96
    )
    true = [row for row in read_csv(real_data / "actions/segments.csv") if row["split"] == "val"]
    predictor = Predictor("run", timeline=True)
    said = {path: predictor(real_data / "actions" / path) for path in {row["path"] for row in true}}
    right = [
        any(own["start"] <= time < own["end"] and own["label"] == row["label"] for own in said[row["path"]])
        for row in true
        for time in np.arange(float(row["start"]), float(row["end"]), 0.04)
    ]
    assert statistics.mean(right) >= 0.8


def test_the_refining_head_cuts_noisy_features_into_fewer_pieces():
    generator, lines = np.random.default_rng(0), ["path,start,end,label"]
    means = generator.normal(size=(5, 16))
    for number in range(40):
        labels, lengths = generator.permutation(5), generator.integers(15, 45, 5)
        np.save(
            f"{number}.npy", means[labels.repeat(lengths)] + 5 * generator.normal(size=(sum(lengths), 16))
        )
        for label, length, end in zip(labels, lengths, lengths.cumsum(), strict=True):
            lines.append(f"{number}.npy,{(end - length) / 8},{end / 8},{label}")
    Path("segments.csv").write_text("\n".join(lines))
    plain, refined = (
        final(f"--config video --data.root segments.csv --model.head {head}", head)
        for head in ("DilatedConvolutions", "MultiStage")
    )
    assert all(refined[name] > plain[name] + 0.1 for name in ("val/edit", "val/f1_50"))

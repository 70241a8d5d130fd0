from pathlib import Path

import numpy as np
import pytest

from tests import make
from tests.run import fit, read_csv, read_json, scores

WARNING = "no better than a constant guess"


def test_the_guess_is_the_commonest_class_in_training_and_a_run_must_beat_it():
    for colour, counts in {"red": (12, 2), "green": (4, 6)}.items():
        for split, count in zip(("train", "val"), counts, strict=True):
            for number in range(count):
                make.picture(f"root/{split}/{colour}/{number}.png", make.COLOURS[colour], seed=number)
    learned = fit("image", "root", "--trainer.max_epochs 8 --data.balanced true")
    assert read_json("run/summary.json")["guess/val/acc"] == scores("run")["guess/val/acc"] == 2 / 8
    assert WARNING not in learned.err
    Path("root/val/red").rename("red"), Path("root/val/green").rename("root/val/red")
    Path("red").rename("root/val/green")
    swapped = fit("image", "root", "--trainer.max_epochs 8 --data.balanced true", "swapped")
    assert f"val/acc is 0, {WARNING} (0.75)" in swapped.err


def test_numbers_are_guessed_by_the_training_mean_and_tags_by_their_share():
    tables = make.mixtures("mixtures", 24)
    options = "--trainer.max_steps 1 --data.label_kind"
    run = fit("image", tables["numbers"], f"{options} numbers --data.label_columns price").folder
    held = np.array([row["split"] == "val" for row in read_csv(run / "source/split.csv")])
    prices = np.array([row["price"] for row in read_csv(tables["numbers"])], float)
    assert scores(run)["guess/val/mae"] == pytest.approx(abs(prices[held] - prices[~held].mean()).mean())
    found = scores(fit("image", tables["tags"], f"{options} tags --data.val_fraction 0.5", "tags").folder)
    assert found["guess/val/auroc"] == 0.5
    assert found["guess/val/map"] == pytest.approx(
        np.mean([found[f"val/count/{t}"] for t in make.COLOURS]) / 12
    )


def test_one_fold_of_several_is_named(photos):
    run = fit("image", photos, "--data.num_folds 3 --data.fold 1 --trainer.max_steps 1")
    assert "only fold 1 of 3" in run.err
    assert "sweep --folds 3" in run.err

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from tests import make
from tests.run import cli, fit, read_csv, scores


def table(name, rows):
    Path(name).write_text("\n".join(["path,label,group", *(",".join(row) for row in rows)]))
    return name


def test_accuracy_has_wilsons_interval_and_groups_widen_it(trained):
    rows = []
    for number in range(60):  # the model is shown red, which is the label of whole groups
        make.picture(f"{number}.png", make.COLOURS["red"], seed=number)
        rows.append((f"{number}.png", "red" if number < 40 else "blue", f"g{number // 10}"))
    alone = scores(trained("image"), f"--data.root {table('alone.csv', [(*row[:2], '') for row in rows])}")
    share, z = alone["val/acc"], 1.959964
    assert 0 < share < 1
    half = z * np.sqrt(share * (1 - share) / 60 + z**2 / 120**2)
    expected = [(share + z**2 / 120 + sign * half) / (1 + z**2 / 60) for sign in (-1, 1)]
    assert [alone["low/val/acc"], alone["high/val/acc"]] == pytest.approx(expected)

    grouped = scores(trained("image"), f"--data.root {table('grouped.csv', rows)}")
    by_group = np.arange(6) < round(6 * share)
    low, high = stats.t.interval(0.95, 5, share, stats.sem(by_group))
    assert [grouped["low/val/acc"], grouped["high/val/acc"]] == pytest.approx([max(low, 0), min(high, 1)])


def test_a_means_interval_is_students():
    numbers = make.mixtures("mixtures", 36)["numbers"]
    options = "--data.label_kind numbers --data.label_columns price --data.val_fraction 0.5"
    run = fit("image", numbers, f"{options} --trainer.max_steps 2").folder
    found = scores(run, "--predictions p.csv")
    errors = [abs(float(row["price"]) - float(row["price_prediction"])) for row in read_csv("p.csv")]
    expected = stats.t.interval(0.95, len(errors) - 1, np.mean(errors), stats.sem(errors))
    assert [found["low/val/mae"], found["high/val/mae"]] == pytest.approx(expected, rel=1e-3)
    assert "95% interval  constant guess" in cli(f"validate --ckpt_path {run}").out

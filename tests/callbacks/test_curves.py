import numpy as np
from PIL import Image

from project.callbacks import curves
from project.callbacks.history import History


def test_curves_that_measure_the_same_share_a_chart():
    names = ["step", "lr", "train_loss_step", "train_loss_epoch", "valid_loss", "val/acc", "time/step"]
    expected = {"loss": ["train_loss_step", "valid_loss"], "lr": ["lr"], "acc": ["val/acc"]}
    assert curves.group_curves(names) == expected


def test_whatever_is_logged_is_drawn(tmp_path, monkeypatch):
    monkeypatch.setattr("project.callbacks.history.draw_curves", curves.draw_curves)
    history = History(tmp_path)
    for step in range(3):
        history.log_metrics({"epoch": 0, "a": step, "b": step, "$c^": step, "d": np.nan}, step)
    history.draw()
    pixels = np.array(Image.open(tmp_path / "curves.png").convert("RGB"))
    charts = [chart for row in np.split(pixels, 2) for chart in np.split(row, 3, axis=1)]
    first_colour = (31, 119, 180)
    assert [(chart == first_colour).all(2).any() for chart in charts] == [True] * 3 + [False] * 3

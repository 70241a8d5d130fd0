"""`EarlyStopping` and its kin: which way is better, and what a resume does to their patience."""

import pytest
from pytorch_lightning.callbacks import EarlyStopping

import project
from tests import plain
from tests.run import cli, read_json


class Improves(plain.Regression):
    def on_validation_epoch_end(self):
        self.log("val_acc", self.current_epoch / 10)


FIT = (
    f"fit {plain.REGRESSION} --model {__name__}.Improves {plain.OPTIONS} --run_dir run --trainer.logger false"
)
STOPPER = "--trainer.callbacks+ EarlyStopping --trainer.callbacks.patience 1 --trainer.callbacks.monitor"


def epochs():
    return read_json("run/summary.json")["epochs"]


def test_without_a_mode_the_metrics_name_decides():
    assert cli(f"{FIT} {STOPPER} val_acc").err == ""
    assert epochs() == 3


@pytest.mark.parametrize("watched", ["val_acc --trainer.callbacks.mode min", "explained"])
def test_a_mode_against_the_metric_holds_and_is_questioned(watched):
    assert cli(f"{FIT} {STOPPER} {watched}").err.count("of which more is better") == 1
    assert epochs() == 2


def from_python(stopper):
    keys = {"trainer.max_epochs": 6, "trainer.accelerator": "cpu", "trainer.logger": False}
    return project.fit((), keys, run_dir="run", model=Improves(), data=plain.LineData(), callbacks=[stopper])


def test_an_object_with_the_default_mode_is_refused_before_training():
    with pytest.raises(project.UserError, match='mode="max"'):
        from_python(EarlyStopping("val_acc"))
    assert from_python(EarlyStopping("val_acc", mode="max")).summary["epochs"] == 6


def test_more_patience_continues_a_run_that_stopped_early():
    cli(f"{FIT} {STOPPER} val_loss --trainer.callbacks.min_delta 100 --trainer.max_epochs 6")
    assert "Raise its patience" in cli("fit --run_dir run").out
    assert "callbacks.0.patience: 1 -> 3" in cli("fit --run_dir run --trainer.callbacks.patience 3").out
    assert epochs() == 4
    assert "EarlyStopping ended" not in cli("fit --run_dir run --trainer.callbacks.patience 50").out
    assert epochs() == 6


def test_the_patience_of_an_object_holds_too():
    ends = [from_python(EarlyStopping("val_loss", 100, patience)).summary["epochs"] for patience in (1, 1, 3)]
    assert ends == [2, 2, 4]

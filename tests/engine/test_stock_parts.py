"""Lightning's own callbacks, loggers and options work in a run, or are refused with a remedy that works."""

from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.tuner import Tuner
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import project
from tests import plain
from tests.run import checkpoint, cli, column, read_csv, read_json


def fit(options, status=0):
    return cli(f"fit {plain.REGRESSION} {plain.OPTIONS} --run_dir run {options}", status)


class Draws(plain.Regression):
    def validation_step(self, batch, batch_idx):
        self.log("val_size", float(len(batch[0])), on_step=True, on_epoch=True)
        self.logger.experiment.add_histogram("said", self(batch[0]), self.global_step)

    def configure_callbacks(self):
        return pl.callbacks.ModelCheckpoint(filename="own")


def test_a_module_reaches_tensorboard_and_brings_its_own_callbacks():
    fit(f"--model {__name__}.Draws")
    assert EventAccumulator("run/tensorboard").Reload().Tags()["histograms"] == ["said"]
    assert Path("run/model_checkpoints/own.ckpt").exists()
    assert column("run", "step") == list(range(2, 19, 2))


@pytest.mark.parametrize("ours", ["true", "false"])
def test_model_checkpoint(ours):
    fit(f"--checkpoint {ours} --trainer.callbacks+ ModelCheckpoint --trainer.callbacks.monitor val_loss")
    assert len(list(Path("run/model_checkpoints").iterdir())) == 1
    assert Path("run/checkpoints").exists() == (ours == "true")


def test_early_stopping_says_why_the_run_ended():
    stopping = "EarlyStopping --trainer.callbacks.monitor val_loss --trainer.callbacks.min_delta 100"
    out = fit(f"--trainer.callbacks+ {stopping} --trainer.callbacks.patience 1").out
    assert "EarlyStopping ended the run. Monitored metric val_loss did not improve" in out
    assert read_json("run/summary.json")["epochs"] == 2


@pytest.mark.parametrize("bar", ["RichProgressBar", "TQDMProgressBar"])
def test_a_progress_bar(bar):
    result = fit(f"--trainer.callbacks+ {bar}")
    assert "Epoch 2" in result.out + result.err


def test_another_logger():
    fit("--trainer.logger CSVLogger --trainer.logger.save_dir logs")
    theirs = [
        float(row["val_loss"])
        for row in read_csv("logs/lightning_logs/version_0/metrics.csv")
        if row["val_loss"]
    ]
    assert theirs == pytest.approx(column("run", "val_loss"))


def test_overfit_batches():
    fit("--trainer.overfit_batches 2")
    assert checkpoint("run")["global_step"] == 6


@pytest.mark.parametrize("finder", ["BatchSizeFinder", "LearningRateFinder"])
def test_a_finder_is_refused(finder):
    assert "Tuner(pytorch_lightning.Trainer())" in fit(f"--trainer.callbacks+ {finder}", status=1).err


def test_the_rate_that_a_stock_tuner_finds_goes_into_a_run():
    model = plain.Regression()
    stock = pl.Trainer(accelerator="cpu", logger=False, enable_checkpointing=False, max_epochs=10)
    with torch.serialization.safe_globals([torch.nn.Tanh, type(Path())]):  # among its hyperparameters
        Tuner(stock).lr_find(model, datamodule=plain.LineData(), num_training=30, early_stop_threshold=None)
    assert model.hparams.lr != 0.05
    run = project.fit(overrides={"trainer.max_epochs": 1}, model=model, data=plain.LineData())
    assert run.summary["lr"] == pytest.approx(model.hparams.lr)

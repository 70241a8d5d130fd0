"""Configs that were written for LightningCLI or for Hydra."""

import sys
from pathlib import Path

import pytest
import torch
import yaml
from pytorch_lightning.cli import LightningCLI

from tests import theirs
from tests.run import checkpoint, cli, column, read_json

pytestmark = pytest.mark.filterwarnings("ignore")  # LightningCLI's own, about jsonargparse
COMMON = (
    "--seed_everything 3 --data.noise 0 --trainer.max_epochs 3 --trainer.accelerator cpu "
    "--trainer.callbacks+ LearningRateMonitor --trainer.profiler SimpleProfiler "
    "--trainer.callbacks+ GradientAccumulationScheduler --trainer.callbacks.scheduling {1:\t2}"
)
SGD = "--optimizer SGD --optimizer.lr 0.1 --optimizer.momentum 0.9"


@pytest.fixture
def stock(monkeypatch, capsys):
    """Runs LightningCLI, and writes all that it prints as its config to cli.yaml."""
    monkeypatch.setattr(sys, "argv", ["main.py"])

    def run(model, line, subclasses=False):
        words = line.split(" ")
        options = {"save_config_callback": None, "subclass_mode_model": subclasses}
        capsys.readouterr()
        with pytest.raises(SystemExit):
            LightningCLI(model, theirs.Data, args=[*words, "--print_config"], **options)
        Path("cli.yaml").write_text(capsys.readouterr().out)
        return LightningCLI(model, theirs.Data, args=[words[0], "--config", "cli.yaml"], **options).model

    return run


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("ForCli", f"{SGD} --lr_scheduler StepLR --lr_scheduler.step_size 1 --lr_scheduler.gamma 0.5"),
        ("ForCli", f"{SGD} --lr_scheduler ReduceLROnPlateau --lr_scheduler.monitor val_loss"),
        ("ForCli", "--model.activation torch.nn.functional.silu"),
        ("Injected", "--model.optimizer AdamW --model.scheduler ExponentialLR --model.scheduler.gamma 0.5"),
        ("Injected", "--model.optimizer.lr 0.1"),
    ],
)
def test_it_ends_on_the_weights_that_lightning_cli_ends_on(stock, model, options):
    trained = stock(getattr(theirs, model), f"fit {COMMON} {options}")
    cli(f"fit --config cli.yaml --model tests.theirs.{model} --data tests.theirs.Data --run_dir run")
    torch.testing.assert_close(checkpoint("run")["state_dict"], trained.state_dict(), rtol=0, atol=0)
    cli("fit --config run/config.yaml --run_dir run --trainer.max_epochs 4")


def test_class_path_dict_kwargs_and_the_checkpoint_of_a_printed_config(stock):
    chosen = "--model tests.theirs.ForCli --model.dict_kwargs.gain 2"
    trained = stock(theirs.Classifier, f"fit {COMMON} {chosen} {SGD}", subclasses=True)
    cli("fit --config cli.yaml --data tests.theirs.Data --run_dir run")
    torch.testing.assert_close(checkpoint("run")["state_dict"], trained.state_dict(), rtol=0, atol=0)
    assert "optimizer.lr: 0.1 -> 0.2" in cli("fit --run_dir run --optimizer.lr 0.2", status=1).err

    (saved,) = Path().glob("lightning_logs/*/checkpoints/*")
    keys = yaml.safe_load(Path("cli.yaml").read_text()) | {"ckpt_path": str(saved), "weights_only": False}
    Path("more.yaml").write_text(yaml.safe_dump({"fit": keys}))
    line = "fit --config more.yaml --data tests.theirs.Data --run_dir moved --trainer.max_epochs"
    assert "after step 12" in cli(f"{line} 4").out
    assert "after step 15" in cli(f"{line} 5").out

    trained = stock(theirs.Classifier, f"validate {chosen} --ckpt_path {saved}", subclasses=True)
    cli("validate --config cli.yaml --data tests.theirs.Data --output scores.json")
    assert read_json("scores.json")["val_loss"] == pytest.approx(trained.trainer.callback_metrics["val_loss"])


def test_a_task_is_told_its_own_keys(photos):
    assert "model.optimizer" in cli(f"fit --config image --data.root {photos} --optimizer SGD", status=1).err


HYDRA = """
_target_: tests.theirs.Hydra
optimizer: {_target_: torch.optim.SGD, _partial_: true, lr: 0.25}
scheduler: null
net: {_target_: torch.nn.Linear, in_features: 3, out_features: 3}
"""


@pytest.mark.parametrize("text", [HYDRA, "model:" + HYDRA.replace("\n", "\n  ")], ids=["part", "whole"])
def test_hydras_lines_are_shown_in_a_form_that_runs(text):
    Path("hydra.yaml").write_text(text)
    Path("ours.yaml").write_text(cli("fit --config hydra.yaml", status=1).err.partition("\n\n")[2])
    cli("fit --config ours.yaml --data tests.theirs.Data --trainer.max_steps 1 --run_dir run")
    assert column("run", "lr") == [0.25]


def test_a_default_that_lightning_cli_cannot_print_stands():
    averaging = {"swa_lrs": 0.1, "device": "Unable to serialize instance cpu"}
    callback = {"class_path": "StochasticWeightAveraging", "init_args": averaging}
    Path("cli.yaml").write_text(yaml.safe_dump({"trainer": {"callbacks": [callback]}}))
    assert "device: cpu\n" in cli("fit --config cli.yaml --model tests.theirs.Thaws --print_config").out

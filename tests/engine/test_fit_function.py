"""`project.fit`, as a notebook calls it."""

import logging
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch

import project
from tests import plain
from tests.run import checkpoint, cli, read_json

SHORT = {"trainer.max_epochs": 3, "trainer.accelerator": "cpu", "trainer.logger": False}


def parts():
    pl.seed_everything(0, verbose=False)
    return {"model": plain.Regression(), "data": plain.LineData()}


def test_it_is_the_commands_own_code():
    cli(f"fit {plain.REGRESSION} {plain.OPTIONS} --run_dir command")
    run = project.fit("command/config.yaml", {"trainer.logger": False}, run_dir=Path("python"))
    assert (run.folder, run.summary) == (Path("python"), read_json("python/summary.json"))
    torch.testing.assert_close(checkpoint("python")["state_dict"], checkpoint("command")["state_dict"])
    assert project.fit(run_dir="python") == run  # it has finished
    assert not logging.getLogger(project.__name__).handlers


def test_objects_train_stop_and_go_on(monkeypatch, capsys):
    whole = project.fit(overrides=SHORT, **parts())
    assert whole.folder.name.endswith("_Regression")
    monkeypatch.setenv("STOP", "train 8")
    with pytest.raises(SystemExit, match="143"):
        project.fit(overrides=SHORT, **parts(), callbacks=[plain.Stop()], run_dir="run")
    assert "the same call, with run_dir='run'" in capsys.readouterr().out
    run = project.fit(overrides=SHORT, **parts(), run_dir="run")
    assert run.summary["val_loss"] == whole.summary["val_loss"]


def test_a_command_scores_what_python_has_trained():
    run = project.fit(overrides=SHORT, model=plain.Regression(widths=(3, 5)), data=plain.LineData())
    cli(f"validate --ckpt_path {run.folder} --trust tests.plain --trust torch.nn --output scores.json")
    assert read_json("scores.json")["val_loss"] == pytest.approx(run.summary["best/val_loss"])


def test_arguments_that_were_not_saved_are_asked_for():
    run = project.fit(overrides=SHORT, model=plain.LanguageModel(windows=8))
    line = f"validate --ckpt_path {run.folder} --trust tests.plain"
    assert "--model.windows VALUE" in cli(line, status=1).err
    assert "perplexity" in cli(f"{line} --model.windows 8 --model.divides_itself false").out


def test_a_class_that_cannot_be_imported_can_be_extended():
    class Local(plain.Gan):
        pass

    project.fit(overrides=SHORT, model=Local(), run_dir="run")
    assert (
        project.fit(overrides={"trainer.max_epochs": 4}, model=Local(), run_dir="run").summary["steps"] == 24
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "names no model"),
        ({"model": torch.nn.ReLU()}, "must be a LightningModule"),
        ({"model": plain.Gan(), "overrides": {"model.lr": 1}}, "given as an object"),
        ({"model": plain.Gan(), "overrides": {"trainer.callbacks": [plain.Stop()]}}, "callbacks="),
        ({"model": plain.Gan(), "overrides": {"trainer.max_epoch": 1}}, "Did you mean trainer.max_epochs"),
    ],
)
def test_a_mistake_is_a_user_error(arguments, message):
    with pytest.raises(project.UserError, match=message):
        project.fit(**arguments)
    assert not Path("runs").exists()


def test_a_notebook_is_told_how_to_use_several_processes(monkeypatch):
    monkeypatch.setattr("pytorch_lightning.trainer.connectors.accelerator_connector._IS_INTERACTIVE", True)
    with pytest.raises(project.UserError, match="Put the classes in a file"):
        project.fit("trainer/ddp", SHORT, model=plain.Gan())


def test_a_cell_that_is_run_again_gets_the_finished_runs_weights():
    first, second = parts(), parts()
    (
        project.fit(overrides=SHORT, **first, run_dir="run"),
        project.fit(overrides=SHORT, **second, run_dir="run"),
    )
    torch.testing.assert_close(second["model"].state_dict(), first["model"].state_dict())


class Child(plain.Regression):
    def __init__(self, extra=1, **kwargs):
        super().__init__(**kwargs)
        self.save_hyperparameters()


def test_what_a_model_was_given_is_not_replaced_by_a_default():
    run = project.fit(overrides=SHORT, model=Child(activation=torch.nn.ReLU), data=plain.LineData())
    cli(f"validate --ckpt_path {run.folder} --trust tests --trust torch.nn --output scores.json")
    assert read_json("scores.json")["val_loss"] == pytest.approx(run.summary["best/val_loss"])
    model = Child.load_from_checkpoint(run.folder / "checkpoints/last.ckpt", weights_only=False)
    assert isinstance(model.net[1], torch.nn.ReLU)

"""Lightning code that was written elsewhere: its constructors, its checkpoints and its resumes."""

import argparse
import shlex
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch

import project
from project.core import one_lightning
from project.core.checkpoint import read_checkpoint
from tests import theirs
from tests.plain import STOPPABLE
from tests.run import REPOSITORY, checkpoint, cli, history, read_json

FIT = f"fit --data tests.theirs.Data {STOPPABLE} --model tests.theirs."
LOOSE = (
    "Loose --model.decay 0.5 --model.activation torch.nn.functional.gelu --model.norm torch.nn.LayerNorm "
    "--model.shape.gain 2 --model.pooling MAX --model.by_epoch '{1: 2}' --model.weights [3,2,1] "
    "--model.precision torch.float64 --model.heads '{a: {class_path: torch.nn.PReLU}}'"
)
HYDRA = (
    "Hydra --model.net Linear --model.net.in_features 3 --model.net.out_features 3 --model.optimizer Adam "
    "--model.optimizer.lr 0.1 --model.scheduler ReduceLROnPlateau --model.scheduler.patience 0"
)
FINETUNED = (
    "Finetuned --trainer.callbacks+ lightning.pytorch.callbacks.BackboneFinetuning "
    "--trainer.callbacks.unfreeze_backbone_at_epoch 1"
)
TRAITS = {"defaults": "Loose", "loose": LOOSE, "hydra": HYDRA, "finetuned": FINETUNED, "thaws": "Thaws"}
KEYS = {"trainer.max_epochs": 1, "trainer.accelerator": "cpu", "trainer.logger": False}
BEST = "run/checkpoints/best.ckpt"


def assert_same_weights(one, other):
    weights = (read_checkpoint(f"{run}/checkpoints/last.ckpt")["state_dict"] for run in (one, other))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def printed_command(result):
    return shlex.join(shlex.split(result.out.splitlines()[-1])[3:])


def val_loss(model):
    points = theirs.Points(8, 0)
    return model.eval().training_step((points.x, points.x.argmax(1)), 0).item()


def test_both_names_are_one_lightning():
    import lightning.fabric.utilities.seed
    import lightning_fabric
    from lightning.pytorch.callbacks.early_stopping import EarlyStopping

    assert (lightning.LightningModule, EarlyStopping) == (pl.LightningModule, pl.callbacks.EarlyStopping)
    assert lightning.fabric.utilities.seed is lightning_fabric.utilities.seed
    assert (pl.callbacks.__spec__.name, lightning.__version__) == (
        "pytorch_lightning.callbacks",
        pl.__version__,
    )
    with pytest.raises(ModuleNotFoundError):
        import lightning.pytorch.nothing


def test_the_versions_that_may_serve_are_those_that_we_depend_on():
    low, high = (".".join(map(str, version)) for version in one_lightning.ADMITTED)
    declared = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    assert f"pytorch-lightning>={low},<{high}" in declared


def test_a_second_copy_is_named_with_what_to_import_first(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightning.pytorch", object())
    other = type("Net", (), {"__module__": "lightning.pytorch.core.module"})
    with pytest.raises(project.UserError, match="before your other imports"):
        project.fit(model=other())


@pytest.mark.parametrize("trait", TRAITS)
def test_the_printed_command_continues_exactly_and_the_module_opens_its_checkpoint(monkeypatch, trait):
    cli(f"{FIT}{TRAITS[trait]} --run_dir whole")
    line = f"{FIT}{TRAITS[trait]} --run_dir run"
    for place in ("train 3", "train 9", "train 14"):
        monkeypatch.setenv("STOP", place)
        line = printed_command(cli(line, status=143))
    monkeypatch.delenv("STOP")
    ended = cli(line)
    assert "not exact" not in ended.err
    assert_same_weights("run", "whole")
    assert history("run") == history("whole")
    best = read_json("run/summary.json")["best/val_loss"]
    cli(f"{printed_command(ended)} --output scores.json")
    model = getattr(theirs, TRAITS[trait].split()[0]).load_from_checkpoint(BEST, weights_only=False)
    assert [read_json("scores.json")["val_loss"], val_loss(model)] == pytest.approx([best] * 2)


def test_arguments_arrive_as_their_constructor_means_them():
    cli(f"{FIT}{LOOSE} --run_dir run --trainer.max_steps 1")
    model = theirs.Loose.load_from_checkpoint(BEST, weights_only=False)
    assert (model.hparams.activation, type(model.norm)) == (torch.nn.functional.gelu, torch.nn.LayerNorm)
    assert (model.hparams.shape, model.hparams.pooling) == (theirs.Shape(6, 2.0), theirs.Pooling.MAX)
    assert model.shares.tolist() == pytest.approx([3 / 6, 2 / 6, 1 / 6])


def test_objects_from_python_come_back_and_are_built_only_once_trusted(monkeypatch):
    run = project.fit((), KEYS, run_dir="run", model=theirs.fitted(), data=theirs.Data())
    model = theirs.Fitted.load_from_checkpoint(BEST, weights_only=False)
    assert (model.file, val_loss(model)) == (Path("b/notes.txt"), pytest.approx(run.summary["val_loss"]))
    untrained = theirs.fitted()
    with monkeypatch.context() as patch:
        patch.setattr(theirs.Scaler, "__setstate__", lambda *_: pytest.fail("It was built."), raising=False)
        longer = KEYS | {"trainer.max_epochs": 2}
        run = project.fit((), longer, run_dir="run", model=untrained, data=theirs.Data())
        refusal = cli("validate --ckpt_path run --trust tests.theirs", status=1).err
    trust = refusal.partition(" add ")[2].partition(" (in Python")[0]
    cli(f"validate --ckpt_path run --trust tests.theirs {trust} --output scores.json")
    assert read_json("scores.json")["val_loss"] == pytest.approx(run.summary["best/val_loss"])


def test_a_run_that_ends_within_an_epoch_ends_as_under_a_stock_trainer_and_is_extended_exactly():
    pl.seed_everything(0, verbose=False)
    model = theirs.Decays()
    pl.Trainer(accelerator="cpu", max_steps=8, logger=False).fit(model, theirs.Data(noise=0))
    cli(f"{FIT}Decays --data.noise 0 --run_dir whole")
    cli(f"{FIT}Decays --data.noise 0 --run_dir run --trainer.max_steps 8")
    torch.testing.assert_close(checkpoint("run")["state_dict"], model.state_dict(), rtol=0, atol=0)
    cli("fit --run_dir run --trainer.max_steps 9"), cli("fit --run_dir run --trainer.max_steps -1")
    assert_same_weights("run", "whole")
    assert not Path("run/checkpoints/before_epoch_end.ckpt").exists()


@pytest.mark.parametrize(
    ("saving", "name"),
    [({}, "epoch=1-step=12"), ({"save_on_train_epoch_end": False}, "epoch=1-step=12")]
    + [({"every_n_train_steps": steps}, f"epoch=1-step={steps}") for steps in (8, 12)],
    ids=["epoch's end", "validation", "within an epoch", "last batch"],
)
def test_a_stock_trainers_run_goes_on_with_its_optimizer_and_its_step(saving, name):
    saver = pl.callbacks.ModelCheckpoint("stock", save_top_k=-1, **saving)
    callbacks = [saver, pl.callbacks.BackboneFinetuning(unfreeze_backbone_at_epoch=1)]
    stock = pl.Trainer(accelerator="cpu", max_epochs=3, logger=False, callbacks=callbacks)
    stock.fit(model := theirs.Finetuned(), theirs.Data(noise=0))
    result = cli(f"{FIT}{FINETUNED} --data.noise 0 --ckpt_path stock/{name}.ckpt --run_dir run")
    assert result.err.count("not exact") == 1
    assert (read_json("run/summary.json")["epochs"], checkpoint("run")["global_step"]) == (3, 18)
    torch.testing.assert_close(checkpoint("run")["state_dict"], model.state_dict(), rtol=0, atol=0)


def test_other_arguments_than_a_stock_checkpoints_are_named():
    stock = pl.Trainer(accelerator="cpu", max_steps=1, logger=False)
    stock.fit(theirs.Loose(decay=0.25), theirs.Data())
    stock.save_checkpoint("stock.ckpt"), stock.save_checkpoint("weights.ckpt", weights_only=True)
    assert "--model.decay 0.25" in cli(f"{FIT}Loose --ckpt_path stock.ckpt").err
    assert "--init_from" in cli(f"{FIT}Loose --ckpt_path weights.ckpt", status=1).err


def test_one_namespace_of_arguments_and_a_class_under_another_path(monkeypatch, tmp_path):
    model = theirs.FromArgparse(argparse.Namespace(width=5))
    run = project.fit((), KEYS, run_dir="run", model=model, data=theirs.Data())
    Path("again.py").write_text("from tests.theirs import Data, FromArgparse")
    monkeypatch.syspath_prepend(tmp_path)
    cli("validate --ckpt_path run --model again.FromArgparse --data again.Data --output scores.json")
    assert read_json("scores.json")["val_loss"] == pytest.approx(run.summary["val_loss"])


class Clipped(theirs.Finetuned):
    def __init__(self, clip=None, decay=0.0):
        super().__init__()
        self.save_hyperparameters()


class Overrides(Clipped):
    def __init__(self, **kwargs):
        super().__init__(**{"clip": 5.0} | kwargs)


def test_none_and_numpys_numbers_come_back_without_objects():
    model = Overrides(clip=None, decay=np.float64(0.5))
    project.fit((), KEYS, run_dir="run", model=model, data=theirs.Data())
    assert [Overrides.load_from_checkpoint(BEST).hparams[name] for name in ("clip", "decay")] == [None, 0.5]


def test_a_checkpoints_seed_imports_nothing():
    cli(f"{FIT}Thaws --run_dir run --trainer.max_steps 1")
    Path("planted.py").write_text("open('imported', 'w').close()")
    stored = checkpoint("run")
    stored["config"]["seed_everything"] = {"class_path": "planted.Seed"}
    torch.save(stored, "odd.ckpt")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path.cwd())
        assert "no whole number" in cli("validate --ckpt_path odd.ckpt --trust tests", status=1).err
    assert not Path("imported").exists()

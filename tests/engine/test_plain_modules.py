"""Any LightningModule runs, with no change to its code."""

import dataclasses
import math
import types
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.demos.boring_classes import BoringModel
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from project.core.batches import count_samples, fingerprint
from tests import plain
from tests.plain import GAN, LANGUAGE, OPTIONS, REGRESSION
from tests.run import checkpoint, cli, column, read_csv, read_json

BORING = "pytorch_lightning.demos.boring_classes"
TRUST = "--ckpt_path run --trust tests.plain"


def fit(parts, options="", status=0):
    return cli(f"fit {parts} {OPTIONS} --run_dir run {options}", status)


def test_a_regression_gets_the_whole_run_folder():
    result = fit(REGRESSION)
    summary = read_json("run/summary.json")
    assert (summary["epochs"], summary["steps"]) == (3, 18)
    assert summary["best/val_loss"] == pytest.approx(min(column("run", "val_loss")))
    assert column("run", "val_loss")[-1] < column("run", "val_loss")[0]
    assert column("run", "step") == list(range(2, 19, 2))
    assert all(
        f"{name} " in result.out for name in ("train_loss", "train_mae", "val_loss", "explained", "lr")
    )
    assert result.err == ""
    assert Path("run/curves.png").is_file()
    assert Path("run/source/tests/plain.py").read_text() == Path(plain.__file__).read_text()
    scalars = EventAccumulator("run/tensorboard").Reload().Tags()["scalars"]
    assert {"train_loss_step", "val_loss", "lr", "time/step"} <= set(scalars)
    cli(result.out.splitlines()[-1].split(maxsplit=3)[3])  # the command that it advises


@pytest.mark.parametrize("scheduler", [None, "one_cycle", "plateau", "epochs"])
def test_without_randomness_it_ends_as_under_a_stock_trainer(scheduler):
    pl.seed_everything(0, verbose=False)
    model = plain.Regression(dropout=0, scheduler=scheduler)
    stock = pl.Trainer(accelerator="cpu", max_epochs=3, logger=False, accumulate_grad_batches=4)
    stock.fit(model, plain.LineData(noise=0, shuffle=False))
    still = "--model.dropout 0 --data.noise 0 --data.shuffle false --trainer.accumulate_grad_batches 4"
    fit(REGRESSION, f"{still} --model.scheduler {scheduler or 'null'}")
    torch.testing.assert_close(checkpoint("run")["state_dict"], model.state_dict(), rtol=0, atol=0)


def test_validate_test_and_predict():
    fit(REGRESSION)
    model, points = (
        plain.Regression.load_from_checkpoint("run/checkpoints/best.ckpt").eval(),
        plain.Line(10).x,
    )
    loss = (model(points) - points @ torch.tensor([1.0, 2, 3])).square().mean().item()
    assert "--trust tests.plain" in cli("validate --ckpt_path run", status=1).err
    cli(f"validate {TRUST} --output val.json"), cli(f"test --ckpt_path run {REGRESSION} --output test.json")
    assert [read_json("val.json")["val_loss"], read_json("test.json")["held_out"]] == pytest.approx(
        [loss] * 2
    )
    cli(f"predict {TRUST}")
    torch.testing.assert_close(
        torch.cat([batch["y"] for batch in torch.load("predictions.pt")]), model(points)
    )


def test_a_stock_trainers_checkpoint_is_scored_and_starts_a_run():
    stock = pl.Trainer(accelerator="cpu", max_epochs=1, logger=False)
    stock.fit(model := BoringModel())
    stock.save_checkpoint("stock.ckpt")
    assert "--model" in cli("predict --ckpt_path stock.ckpt", status=1).err
    cli(f"predict --ckpt_path stock.ckpt --model {BORING}.BoringModel")
    frozen = "--trainer.gradient_clip_val 1e-9 --trainer.max_steps 1"
    fit(f"--model {BORING}.BoringModel", f"--init_from stock.ckpt {frozen}")
    torch.testing.assert_close(checkpoint("run")["state_dict"], model.state_dict())


@pytest.mark.parametrize(
    "line",
    [
        f"export {TRUST}",
        f"check {REGRESSION}",
        f"predict {TRUST} --input .",
        f"validate {TRUST} --predictions each.csv",
    ],
)
def test_a_command_that_needs_a_task_says_so(line):
    fit(REGRESSION, "--trainer.max_steps 1")
    error = cli(line, status=1).err
    assert "needs a Task" in error
    assert "docs/guides/own_task.md" in error


def test_a_gan_has_a_row_for_each_batch_and_a_schedule_for_each_optimizer():
    fit(GAN, "--schedule Polynomial --trainer.log_every_n_steps 1")
    assert len(column("run", "g_loss")) == len(column("run", "d_loss")) == 18
    assert column("run", "lr") == pytest.approx([0.01 * (1 - step / 18) for step in range(18)])
    assert column("run", "lr_2") == pytest.approx([0.02 * (1 - step / 18) for step in range(18)])
    assert checkpoint("run")["global_step"] == 36


def test_max_steps_counts_every_optimizer_as_lightning_does():
    fit(GAN, "--schedule Polynomial --trainer.log_every_n_steps 1 --trainer.max_steps 8")
    assert column("run", "lr") == pytest.approx([0.01, 0.0075, 0.005, 0.0025])
    assert "already finished" in cli("fit --run_dir run").out


def test_a_language_model_learns_from_a_stream_with_several_validation_loaders():
    out = fit(LANGUAGE, "--trainer.max_epochs 5").out
    assert "the data has no length" in out
    assert [len(column("run", f"valid/perplexity/dataloader_idx_{n}")) for n in (0, 1)] == [5, 5]
    assert read_json("run/summary.json")["valid/perplexity/dataloader_idx_1"] < 1.5


def test_a_stream_without_an_end_is_scheduled_by_steps():
    endless = "--model.windows 1e9 --trainer.max_steps 6 --trainer.val_check_interval 4 --schedule Cosine"
    assert "warmup_steps" in fit(LANGUAGE, f"{endless} --schedule.warmup_epochs 1", status=1).err
    fit(LANGUAGE, endless)
    assert column("run", "lr") == pytest.approx([0.025 * (1 + math.cos(math.pi * t / 6)) for t in (1, 3, 5)])
    assert [
        row["step"] for row in read_csv("run/metrics.csv") if row["valid/perplexity/dataloader_idx_0"]
    ] == ["4", "6"]


@pytest.mark.parametrize(
    "parts",
    [
        "BoringModel",
        "ManualOptimBoringModel",
        "DemoModel --data {}.BoringDataModule",
        "BoringModel --data {}.BoringDataModuleNoLen",
    ],
)
def test_lightnings_own_demos(parts):
    fit(f"--model {BORING}.{parts.format(BORING)}", "--trainer.max_epochs 1 --trainer.max_steps 70")
    assert read_json("run/summary.json")["steps"] in (64, 70)


@pytest.mark.parametrize(
    ("parts", "mode", "flops"), [(REGRESSION, "inference", 2 * 256), (REGRESSION, "train", 576)]
)
def test_benchmark(parts, mode, flops):
    cli(f"benchmark {parts} {OPTIONS} --mode {mode} --steps 8 --warmup 1")
    result = read_json("benchmark.json")
    assert (result["global_batch"], result["flops_per_step"], result["parameters"]) == (4, flops, 41)


@pytest.mark.parametrize("parts", [REGRESSION, GAN], ids=["automatic", "manual"])
def test_a_run_that_diverges_keeps_its_checkpoints(parts):
    rates = "--schedule Regimes --schedule.rows [[1,1,0.01,0],[2,open,1e38,0]]"
    assert "Earlier checkpoints are untouched" in fit(parts, rates, status=1).err
    assert checkpoint("run")["epoch"] == 1


def test_a_schedule_beside_the_modules_own_is_refused():
    assert (
        "Both Cosine and MultiStepLR" in fit(REGRESSION, "--model.scheduler epochs --schedule Cosine", 1).err
    )


def test_a_logged_metric_tells_its_own_direction():
    fit(REGRESSION, "--checkpoint.monitor explained")
    assert read_json("run/summary.json")["best/explained"] == pytest.approx(max(column("run", "explained")))


def test_an_argument_that_only_sounds_like_a_path_is_left_alone():
    for root in ("s3://b/x", "relative"):
        assert f"root: {root}\n" in cli(f"fit {REGRESSION} --data.root {root} --print_config").out


def test_a_model_without_data_is_told_so():
    assert "--data MODULE.CLASS" in fit("--model tests.plain.Regression", status=1).err


@pytest.mark.parametrize("parts", [REGRESSION, GAN], ids=["data module", "own loader"])
def test_the_debug_overlay(parts):
    cli(f"fit {parts} --config trainer/debug --trainer.accelerator cpu --run_dir run")
    assert read_json("run/summary.json")["steps"] == 6


def test_a_file_sets_the_keys_of_a_class_that_is_typed():
    Path("wide.yaml").write_text("model: {widths: [3, 64]}")
    assert "widths: [3, 64]" in cli(f"fit --config wide.yaml {REGRESSION} --print_config").out


class RandomSplit(plain.LineData):
    def setup(self, stage):
        self.train_set, self.val_set = torch.utils.data.random_split(plain.Line(32), [24, 8])


def test_validate_scores_the_split_that_fit_held_out():
    fit(REGRESSION, f"--data {__name__}.RandomSplit --seed_everything 7")
    cli(f"validate {TRUST} --trust {__name__} --output val.json")
    assert read_json("val.json")["val_loss"] == pytest.approx(read_json("run/summary.json")["best/val_loss"])


class Late(BoringModel):
    def setup(self, stage):
        self.layer = torch.nn.Linear(32, 2)
        self.forbidden = torch.nn.Parameter(torch.tensor(-torch.inf))

    def on_train_epoch_end(self):
        self.logger.experiment.add_text("note", "with or without TensorBoard")
        self.log_dict({"step": self.current_epoch * 1.0, "mine_epoch": self.current_epoch * 1.0})


def test_layers_that_are_made_in_setup_get_the_weights_of_init_from():
    late = f"--model {__name__}.Late --trainer.logger false --trainer.limit_train_batches 2"
    assert "mine_epoch 2.0" in fit(late).out
    assert [(row["epoch"], row["mine_epoch"]) for row in read_csv("run/metrics.csv")] == [
        ("1", "0.0"),
        ("2", "1.0"),
        ("3", "2.0"),
    ]
    cli(f"fit {late} --init_from run --run_dir next --trainer.max_steps 1 --trainer.gradient_clip_val 1e-9")
    torch.testing.assert_close(checkpoint("next")["state_dict"], checkpoint("run")["state_dict"])


def test_an_empty_loader_is_an_error():
    assert "has no batches" in fit(LANGUAGE, f"--model {__name__}.Empty", status=1).err


class Empty(BoringModel):
    def train_dataloader(self):
        return torch.utils.data.DataLoader(plain.Line(3), 4, drop_last=True)


def test_a_batch_that_is_an_object_is_looked_into():
    Batch = dataclasses.make_dataclass("Batch", ["x"], slots=True)
    batches = [Batch(torch.zeros(4, 2)), types.SimpleNamespace(x=torch.ones(4, 2))]
    assert list(map(count_samples, batches)) == [4, 4]
    assert fingerprint(batches[0]) != fingerprint(batches[1])

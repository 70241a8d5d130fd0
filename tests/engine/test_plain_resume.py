"""A plain module that is stopped ends on the weights of an unbroken run, or `fit` says that it will not."""

import random

import numpy as np
import pytest
import torch
from torchmetrics import MeanMetric

from tests import plain
from tests.plain import GAN, LANGUAGE, REGRESSION, STOPPABLE
from tests.run import checkpoint, cli, history

HERE = __name__


class Cursor:
    """A loader that keeps its place itself, also from one epoch to the next. It cannot be replayed."""

    def __init__(self):
        self.data, self.place = plain.Line(64), 0

    def __iter__(self):
        while self.place % 7 < 6:
            self.place += 1
            yield torch.utils.data.default_collate([self.data[self.place + row] for row in range(4)])
        self.place += 1

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.place = state["place"]


class CursorData(plain.LineData):
    def train_dataloader(self):
        return Cursor()


class TwoLoaders(plain.LineData):
    def train_dataloader(self):
        return [super().train_dataloader(), torch.utils.data.DataLoader(plain.Line(8), 4, shuffle=True)]

    def on_before_batch_transfer(self, batch, dataloader_idx):
        return [torch.cat(parts) for parts in zip(*batch, strict=True)] if self.trainer.training else batch


class OwnGenerators(plain.LineData):
    """Each epoch takes another subset, and its noise and order come from generators of its own."""

    def setup(self, stage):
        super().setup(stage)
        self.order, self.noise = (
            torch.Generator().manual_seed(5),
            [np.random.default_rng(1), random.Random(2)],
        )
        self.noise.append(np.random.RandomState(3))

    def collate(self, samples):
        x, y = torch.utils.data.default_collate(samples)
        return x + 0.1 * sum(generator.random() for generator in self.noise), y

    def train_dataloader(self):
        subset = torch.utils.data.Subset(plain.Line(40), torch.randperm(40)[:24].tolist())
        subset.noise = self.noise
        order = torch.utils.data.RandomSampler(subset, generator=self.order)
        batches = torch.utils.data.BatchSampler(order, 4, drop_last=False)
        return torch.utils.data.DataLoader(subset, batch_sampler=batches, collate_fn=self.collate)


class Collects(plain.Regression):
    """It logs in the other usual ways, and its schedule is in NumPy's numbers."""

    def __init__(self):
        super().__init__()
        self.outputs, self.by_hand = [], MeanMetric()

    def training_step(self, batch, batch_idx):
        loss = super().training_step(batch, batch_idx)
        self.outputs.append(loss.detach()), self.by_hand.update(loss)
        for reduction in ("sum", "max"):
            self.log(reduction, loss, on_step=False, on_epoch=True, reduce_fx=reduction)
        return loss

    def on_train_epoch_end(self):
        assert self.outputs
        self.log("by_hand", self.by_hand.compute())
        self.outputs.clear(), self.by_hand.reset()

    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        return [optimizer], [torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: np.cos(epoch / 3))]


class KeepsAnArray(plain.Regression):
    def on_save_checkpoint(self, checkpoint):
        checkpoint["mine"] = np.arange(3)


@pytest.fixture
def stop(monkeypatch):
    def run(line, *places):
        for place in places:
            monkeypatch.setenv("STOP", place)
            assert "not exact" not in cli(f"{line} --run_dir run", status=143).err
        monkeypatch.delenv("STOP")

    return run


def assert_same_weights(one, other):
    torch.testing.assert_close(checkpoint(one)["state_dict"], checkpoint(other)["state_dict"], rtol=0, atol=0)


@pytest.mark.parametrize(
    "parts",
    [
        REGRESSION,
        f"{REGRESSION} --data.workers 2",
        f"{REGRESSION} --data.own_generator true --model.scheduler epochs",
        f"{REGRESSION} --model.scheduler one_cycle",
        f"{REGRESSION} --model.scheduler plateau",
        f"{REGRESSION} --data {HERE}.TwoLoaders",
        f"{REGRESSION} --data {HERE}.CursorData",
        f"{REGRESSION} --data {HERE}.OwnGenerators --trainer.reload_dataloaders_every_n_epochs 1",
        f"{REGRESSION} --model {HERE}.Collects",
        f"{GAN} --schedule Cosine",
        f"{LANGUAGE} --schedule Cosine",
    ],
    ids=[
        "plain",
        "workers",
        "generator",
        "one cycle",
        "plateau",
        "two loaders",
        "stateful",
        "own generators",
        "collects",
        "GAN",
        "stream",
    ],
)
def test_bit_for_bit(stop, parts):
    line = f"fit {parts} {STOPPABLE}"
    cli(f"{line} --run_dir whole")
    stop(line, "train 2", "train 6" if GAN in parts else "val 6", "train 9", "train 11")
    assert cli(f"{line} --run_dir run").err == ""
    assert_same_weights("run", "whole")
    assert history("run") == history("whole")


@pytest.mark.parametrize(
    "loader",
    [
        "--data.fresh_noise true",
        "--data.workers 1 --data.persistent true",
        "--trainer.reload_dataloaders_every_n_epochs 2",
    ],
)
def test_what_cannot_be_exact_is_said_in_one_line(stop, loader):
    stop(f"fit {REGRESSION} {STOPPABLE} {loader}", "train 9")
    (line,) = cli("fit --run_dir run").err.splitlines()
    assert "not exact" in line
    assert checkpoint("run")["global_step"] == 18


def test_the_models_arguments_cannot_change_unseen(stop):
    stop(f"fit {REGRESSION} {STOPPABLE}", "train 2")
    assert "model.lr: 0.05 -> 0.5" in cli("fit --run_dir run --model.lr 0.5", status=1).err


@pytest.mark.parametrize(
    ("saving", "name"), [("every_n_train_steps 8", "1-step=8"), ("every_n_epochs 1", "0-step=6")]
)
def test_a_model_checkpoint_continues_exactly_too(saving, name):
    stock = (
        f"--trainer.callbacks+ ModelCheckpoint --trainer.callbacks.save_top_k -1 --trainer.callbacks.{saving}"
    )
    line = f"fit {REGRESSION} {STOPPABLE} --model.scheduler epochs {stock}"
    cli(f"{line} --run_dir whole")
    cli(f"{line} --run_dir run --ckpt_path whole/model_checkpoints/epoch={name}.ckpt")
    assert_same_weights("run", "whole")


def test_the_printed_command_trusts_what_the_checkpoint_holds(monkeypatch):
    monkeypatch.setenv("STOP", "train 8")
    out = cli(f"fit {REGRESSION} --model {HERE}.KeepsAnArray {STOPPABLE}", status=143).out
    assert out.count("--trust numpy") == 2  # at the first checkpoint, and at the stop
    assert "Continuing after step 8" in cli(out.splitlines()[-1].split(maxsplit=3)[3]).out


def test_a_checkpoint_with_python_objects_loads_once_it_is_trusted(stop):
    stop(f"fit {REGRESSION} --model {HERE}.KeepsAnArray {STOPPABLE}", "train 2")
    assert "--trust numpy" in cli("fit --run_dir run", status=1).err
    assert "Continuing after step 2" in cli("fit --run_dir run --trust numpy").out

"""A net that two versions of a library lay out differently, as transformers does."""

import os

import pytest
import torch
from torch import nn

from project import Predictor
from project.core.renames import common_name
from tests.run import checkpoint, cli, fit

NET = "--model.backbone tests.core.test_renames.Versioned --data.augment null"


class Versioned(nn.Module):
    """The later version renames two layers of one shape, declares them in the other order, and splits one."""

    def __init__(self) -> None:
        super().__init__()
        self.is_later = os.environ["VERSION"] == "later"
        layers = {"first": ["first"], "second": ["second"], "both": ["both"]}
        if self.is_later:
            layers = {"both": ["gate", "up"], "second": ["two"], "first": ["one"]}
        else:
            self.register_buffer("indices", torch.arange(3))
        self.published_names = {} if self.is_later else {"indices": ["indices"]}
        for published, names in layers.items():
            for name in names:
                self.add_module(name, nn.Linear(3, 6 if name == "both" else 3))
            for kind in ("weight", "bias"):
                self.published_names[f"{published}.{kind}"] = [f"{name}.{kind}" for name in names]

    def forward(self, images):
        colours = images.mean((2, 3))
        if self.is_later:
            hidden = self.two(self.one(colours).tanh())
            return self.gate(hidden).sigmoid() * self.up(hidden)
        gate, up = self.both(self.second(self.first(colours).tanh())).chunk(2, 1)
        return gate.sigmoid() * up


@pytest.mark.parametrize(("then", "now"), [("earlier", "later"), ("later", "earlier")])
def test_a_run_opens_and_continues_as_under_its_own_version(photos, monkeypatch, then, now):
    monkeypatch.setenv("VERSION", then)
    begun = fit("image", photos, f"{NET} --trainer.max_epochs 1", "begun").folder
    fit("image", photos, f"{NET} --ckpt_path begun", "same")
    expected = [
        Predictor(f"{run}/checkpoints/last.ckpt", "cpu", trust=["tests"])(photos / "red")
        for run in (begun, "same")
    ]
    monkeypatch.setenv("VERSION", now)
    fit("image", photos, f"{NET} --ckpt_path begun", "other")
    assert checkpoint("other")["state_dict"].keys() != checkpoint("same")["state_dict"].keys()
    fit("image", photos, f"{NET} --init_from begun --model.optimizer.lr 0 --trainer.max_epochs 1", "started")
    for run, rows in zip(("begun", "other", "started"), [*expected, expected[0]], strict=True):
        found = Predictor(f"{run}/checkpoints/last.ckpt", "cpu", trust=["tests"])(photos / "red")
        assert found == [pytest.approx(row, abs=1e-5) for row in rows]


def test_names_that_cannot_be_matched_are_refused(photos, monkeypatch):
    monkeypatch.setenv("VERSION", "later")
    stored = checkpoint(fit("image", photos, f"{NET} --trainer.max_epochs 1").folder)
    del stored["published_names"]
    torch.save(stored, "old.ckpt")
    monkeypatch.setenv("VERSION", "earlier")
    refusal = cli("validate --ckpt_path old.ckpt --trust tests", 1).err
    assert "differ in first.weight" in refusal


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("encoder.layer.0.attention.attention.query.bias", "layers.0.attention.q_proj.bias"),
        ("encoder.layer.1.attention.output.dense.weight", "encoder.layer.1.attention.o_proj.weight"),
        ("encoder.layer.1.output.dense.weight", "layers.1.mlp.fc2.weight"),
        ("vision_model.post_layernorm.bias", "post_layernorm.bias"),
        ("encoder", "layers"),
    ],
)
def test_known_renames_need_no_record(earlier, later):
    assert common_name(earlier) == common_name(later)

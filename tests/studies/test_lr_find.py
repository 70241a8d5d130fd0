import os
import re

import numpy as np
import pytest
import pytorch_lightning as pl
import torch

from project.engine.fit import resolve_config
from project.studies import lr_find as study
from project.studies.lr_find import Finding, lr_find
from tests.run import cli, tiny


class Bowl(pl.LightningModule):
    """A step at the rate r multiplies the weight by 1 - r, so that it diverges from r = 2."""

    def __init__(self, learning_rate: float = 0.5, share: float = 1.0):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones((), dtype=torch.float64))
        self.learning_rate, self.share = learning_rate, share

    def train_dataloader(self):
        return torch.utils.data.DataLoader(range(24), 2)

    def training_step(self, batch):
        return self.weight**2 / 2

    def configure_optimizers(self):
        group = {"params": [self.weight], "lr": self.share * self.learning_rate}
        optimizer = torch.optim.SGD([group], self.learning_rate)
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
        return {"optimizer": optimizer, "lr_scheduler": scheduler, "monitor": "val_loss"}


def find(model=f"{__name__}.Bowl", **keys):
    return lr_find(resolve_config((), {"model": model, "trainer.accelerator": "cpu", **keys}))


@pytest.fixture(autouse=True)
def fewer_steps(monkeypatch):
    monkeypatch.setattr(study, "RATES", np.geomspace(1e-4, 10, 31))


@pytest.mark.parametrize(("share", "batches"), [(1.0, 1), (0.1, 2)])
def test_the_losses_are_those_of_the_formula(share, batches):
    found = find(**{"model.share": share, "trainer.accumulate_grad_batches": batches})
    weights = np.cumprod([1, *(1 - share * study.RATES[:-1])])
    np.testing.assert_allclose(found.losses, weights**2 / 2)
    assert found.key == "model.learning_rate"
    assert os.listdir() == []


def test_it_stops_at_divergence():
    found = find(**{"model.share": 90.0})
    assert 0.02 < found.rates[-1] < 1


def test_rates_are_in_terms_of_the_reference_batch():
    found = find(**{"schedule": "Cosine", "schedule.reference_batch": 8})
    np.testing.assert_allclose(found.rates, 4 * study.RATES)


def test_the_suggestion_lies_below_the_least_loss_unless_nothing_was_learned():
    rates = np.geomspace(1e-6, 10, 106)
    assert Finding(rates, 1 - np.exp(-(np.log10(rates / 0.1) ** 2)), None).suggestion() == 0.02
    assert Finding(rates, 1 + rates, None).suggestion() is None


def test_manual_optimisation_with_two_optimizers():
    found = find("tests.plain.Gan")
    assert len(found.losses) > 20
    assert found.key is None


def test_the_command_uses_the_cache_and_leaves_only_its_picture(photos, monkeypatch):
    monkeypatch.setattr(Finding, "suggestion", lambda _: 0.02)
    out = cli(f"lr_find {tiny('image', photos)} --model.freeze true --data.cache_features true").out
    assert re.search(r"(?s)Cached features.*--model\.optimizer\.lr 0\.02", out)
    assert os.listdir() == ["lr_find.png"]

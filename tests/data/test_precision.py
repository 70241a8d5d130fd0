"""Frozen work in bfloat16."""

import pytest
import torch

from project.data import Encoder
from tests.run import TROUBLE, assert_same_run, checkpoint, fit

CACHED = f"--model.freeze true --data.cache_features true {TROUBLE}"


@pytest.fixture
def native(monkeypatch):
    monkeypatch.setattr("project.data.encoder.WORTH_BFLOAT16", 1)
    return lambda has_it: monkeypatch.setattr("project.data.encoder.has_bfloat16", lambda: has_it)


def folder_of(result):
    return next(line.split()[-1] for line in result.out.splitlines() if line.startswith("Cached features:"))


@pytest.mark.parametrize(
    ("width", "has_it", "expected"),
    [(1000, True, "bfloat16"), (900, True, "float32"), (1000, False, "float32")],
)
def test_it_is_chosen_only_where_it_is_quicker(monkeypatch, width, has_it, expected):
    monkeypatch.setattr("project.data.encoder.has_bfloat16", lambda: has_it)
    assert Encoder(torch.nn.Linear(1000, width), torch.device("cpu")).quickest_precision() == expected


def test_its_features_are_near_those_in_float32():
    net, inputs = torch.nn.Linear(64, 64), torch.randn(4, 64)
    encoder = Encoder(net, torch.device("cpu"))
    encoder.precision = "bfloat16"
    assert 1e-4 < (encoder(inputs) - net(inputs)).abs().max() < 0.03


@pytest.mark.parametrize("began_with_it", [True, False])
def test_a_run_goes_on_as_it_began_on_another_processor(photos, native, troubled, began_with_it):
    native(began_with_it)
    whole = fit("image", photos, CACHED, run_dir="whole")
    troubled("SIGTERM train 3", "image", photos, CACHED, status=143)
    native(not began_with_it)
    assert folder_of(fit("image", photos, CACHED)) == folder_of(whole)
    assert_same_run("run", "whole")
    assert checkpoint("run")["ImageData"]["cache_precision"] == ("bfloat16" if began_with_it else "float32")
    assert folder_of(fit("image", photos, CACHED, run_dir="new")) != folder_of(whole)


def test_a_run_from_before_the_setting_stays_in_float32(photos, native, troubled):
    native(True)
    first = troubled(
        "SIGTERM train 3", "image", photos, f"{CACHED} --data.cache_precision float32", status=143
    )
    stored = checkpoint("run")
    del stored["ImageData"]["cache_precision"]
    torch.save(stored, "run/checkpoints/last.ckpt")
    assert folder_of(fit("image", photos, CACHED)) == folder_of(first)

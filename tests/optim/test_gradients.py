from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from project.optim import LARC, GradientLag, StaticLossScale
from project.optim.groups import parameter_groups


@pytest.mark.parametrize("mode", ["clip", "scale"])
def test_larc_matches_float64(mode):
    generator, rate = np.random.default_rng(0), 0.01
    scales = [(1, 1), (1, 1e-4), (0, 1), (1, 0)]
    pairs = [(w * generator.normal(size=20), g * generator.normal(size=20)) for w, g in scales]
    weights = [nn.Parameter(torch.tensor(weight).float()) for weight, _ in pairs]
    for weight, (_, gradient) in zip(weights, pairs, strict=True):
        weight.grad = torch.tensor(gradient).float()
    LARC(mode).on_before_optimizer_step(None, None, torch.optim.SGD(weights, rate))
    for found, (weight, gradient) in zip(weights, pairs, strict=True):
        norms = np.linalg.norm(weight), np.linalg.norm(gradient)
        local = 0.002 * norms[0] / norms[1] if all(norms) else 1 / 16000
        np.testing.assert_allclose(
            found.grad, gradient * (min(local / rate, 1) if mode == "clip" else local), 1e-5
        )


def test_lag_applies_the_gradient_of_the_step_before():
    net, lag, applied = nn.Linear(1, 1, bias=False), GradientLag(), []
    for value in (1.0, 2.0, 3.0):
        net.weight.grad = torch.tensor([[value]])
        lag.on_before_optimizer_step(SimpleNamespace(precision_plugin=None), net, None)
        applied.append(None if net.weight.grad is None else net.weight.grad.item())
    assert applied == [None, 1, 2]


def test_a_static_loss_scale_survives_an_overflow_and_skips_its_step():
    scaler, weight = StaticLossScale(128, "cpu").scaler, nn.Parameter(torch.ones(1))
    optimizer = torch.optim.SGD([weight], 0.5)
    for factor in (torch.inf, 1.0):
        optimizer.zero_grad()
        scaler.scale((weight * factor).sum()).backward()
        scaler.step(optimizer), scaler.update()
    assert (scaler.get_scale(), weight.item()) == (128, 0.5)


@pytest.mark.parametrize(
    ("no_decay", "exempt"),
    [
        (["norm", "bias"], {"0.bias", "1.weight", "1.bias", "2.bias"}),
        (["norm"], {"1.weight", "1.bias"}),
        (["2.*"], {"2.weight", "2.bias"}),
        ([], set()),
    ],
)
def test_what_weight_decay_skips(no_decay, exempt):
    net = nn.Sequential(nn.Conv2d(1, 1, 1), nn.BatchNorm2d(1), nn.Linear(1, 1))
    names = {weight: name for name, weight in net.named_parameters()}
    groups = torch.optim.SGD(parameter_groups(net, no_decay), weight_decay=0.1).param_groups
    assert {
        names[weight] for group in groups if not group["weight_decay"] for weight in group["params"]
    } == exempt

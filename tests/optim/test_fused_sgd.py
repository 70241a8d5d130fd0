import copy
from functools import partial
from unittest.mock import Mock

import pytest
import pytorch_lightning as pl
import torch
from torch import nn

from project.models import optimizer
from project.models.optimizer import OptimizerSettings

SGD = partial(torch.optim.SGD, lr=0.1, momentum=0.9, dampening=0.2)


class Net(pl.LightningModule):
    def __init__(self, sparse=False):
        super().__init__()
        self.embed, self.conv = nn.Embedding(3, 8, sparse=sparse), nn.Conv2d(2, 2, 2)
        self.to(memory_format=torch.channels_last)

    def forward(self):
        return self.conv(self.embed(torch.arange(3)).view(3, 2, 2, 2)).tanh().sum()


def fused_steps(net, change=lambda step, net, sgd: None, **options):
    """Which of four steps were fused. The weights must end where torch's plain SGD takes them."""
    settings, reference, fused = OptimizerSettings(partial(SGD, **options), (), 1), copy.deepcopy(net), []
    pairs = (net, settings.create(net)), (reference, SGD(reference.parameters()))
    for step in range(4):
        for model, sgd in pairs:
            change(step, model, sgd)
            sgd.zero_grad()
            model().backward()
        settings.on_before_optimizer_step(None, *pairs[0])
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch, "_fused_sgd_", kernel := Mock(wraps=torch._fused_sgd_))
            pairs[0][1].step(), pairs[1][1].step()
        fused += [step] * kernel.called
    torch.testing.assert_close(net.state_dict(), reference.state_dict())
    return fused


@pytest.fixture
def like_a_gpu(monkeypatch):
    monkeypatch.setattr(optimizer, "FUSES_SGD", {"cpu"})


def unfreeze(step, net, sgd):
    net.embed.requires_grad_(step >= 2)


def reset(step, net, sgd):
    if step == 2:
        sgd.state.clear()


def load_another_layout(step, net, sgd):
    if step == 2:
        state = sgd.state[net.conv.weight]
        state["momentum_buffer"] = state["momentum_buffer"].contiguous()


@pytest.mark.parametrize(("change", "steps"), [(unfreeze, [3]), (reset, [1, 3]), (load_another_layout, [1])])
def test_sgd_is_fused_while_every_weight_has_fitting_momentum(like_a_gpu, change, steps):
    assert fused_steps(Net(), change) == steps


def test_sparse_gradients_are_not_fused(like_a_gpu):
    assert fused_steps(Net(sparse=True)) == []


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({"fused": True}, [0, 1, 2, 3]),
        ({"fused": False}, []),
        ({"foreach": True}, []),
        ({"foreach": False}, []),
    ],
)
def test_the_users_choice_wins(like_a_gpu, options, steps):
    assert fused_steps(Net(), **options) == steps


def test_a_cpu_keeps_its_rounding():
    assert fused_steps(Net()) == []

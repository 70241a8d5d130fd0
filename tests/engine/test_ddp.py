"""DDP in a world of one process, where it keeps the same accounts of gradients."""

from unittest.mock import Mock

import pytest
import pytorch_lightning as pl
import torch
import torch.distributed as dist

from project.core.errors import UserError
from project.core.output import quiet_libraries
from project.engine.ddp import ExactDDP
from project.models import ImageClassifier
from project.optim import LARC
from tests.parts import Plain
from tests.plain import Gan
from tests.ranks import loopback


@pytest.fixture(autouse=True)
def alone(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", loopback())
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def classifier(backbone="test_resnet", kind=ImageClassifier, **options):
    model = kind(backbone=backbone, pretrained=False, classes=2, **options)
    model.connect()
    model.freezing.prepare_for_training(model)
    return model


def wrapped(model, callbacks=()):
    strategy = ExactDDP(callbacks)
    strategy.parallel_devices, strategy.cluster_environment = [torch.device("cpu")], Mock(local_rank=int)
    strategy.model = strategy._setup_model(model)
    return strategy


def step(strategy):
    loss = strategy.model(strategy.model.module.example_input()).sum()
    loss.backward()
    strategy.post_backward(loss)


@pytest.mark.parametrize("backbone", ["test_resnet", "test_convnext", "test_efficientnet", "test_vit"])
def test_known_nets_need_no_search_and_keep_their_buckets(backbone):
    strategy = wrapped(classifier(backbone), [LARC()])
    step(strategy), step(strategy)
    assert not strategy.model.find_unused_parameters
    assert not strategy.model._has_rebuilt_buckets


class Subclass(ImageClassifier):
    pass


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: wrapped(Gan()), id="plain module"),
        pytest.param(lambda: wrapped(classifier(Plain())), id="own backbone"),
        pytest.param(lambda: wrapped(classifier("test_byobnet")), id="other timm net"),
        pytest.param(lambda: wrapped(classifier(kind=Subclass)), id="own task"),
        pytest.param(lambda: wrapped(classifier(freeze=True, unfreeze_at_epoch=2)), id="unfreezing"),
        pytest.param(lambda: wrapped(classifier(), [pl.Callback()]), id="own callback"),
    ],
)
def test_whatever_may_skip_a_weight_is_searched(make):
    assert make().model.find_unused_parameters


def test_a_broken_promise_names_its_remedy():
    model = classifier()
    model.spare = torch.nn.Linear(1, 1)
    with pytest.raises(UserError, match="uses_every_weight"):
        step(wrapped(model))


def test_ddp_is_built_on_the_stream_that_trains(monkeypatch):
    monkeypatch.setattr(ExactDDP, "determine_ddp_device_ids", lambda _: [0])
    monkeypatch.setattr("project.engine.ddp.DistributedDataParallel", ddp := Mock())
    monkeypatch.setattr(torch.cuda, "Stream", side_stream := Mock())
    assert wrapped(Gan()).model is ddp.return_value
    assert not side_stream.called
    assert "_setup_model" in vars(ExactDDP.__base__)


@pytest.mark.parametrize(("size", "warns"), [(1, False), (2, True)])
def test_only_strides_that_matter_are_warned_of(size, warns, recwarn):
    conv = torch.nn.Conv2d(2, 2, size)
    ddp = torch.nn.parallel.DistributedDataParallel(conv)
    conv.to(memory_format=torch.channels_last)
    quiet_libraries()
    torch.set_warn_always(True)
    try:
        ddp(torch.ones(1, 2, 3, 3)).sum().backward()
    finally:
        torch.set_warn_always(False)
    assert any("Grad strides" in str(warning.message) for warning in recwarn) == warns

from functools import partial

import pytest
import timm
import torch
from timm.optim import param_groups_layer_decay
from torch import nn

from project import UserError
from project.models import ImageClassifier
from project.optim.groups import parameter_groups
from project.spec import DataSpec
from tests.run import TROUBLE, assert_same_run, checkpoint, column, fit


def optimizer_of(backbone, **options):
    model = ImageClassifier(backbone=backbone, optimizer=partial(torch.optim.SGD, lr=1.0), **options)
    model.data_spec = DataSpec(["a", "b"], size=(32, 32))
    model.connect()
    return model.configure_optimizers()


def rates(backbone, **options):
    groups = optimizer_of(backbone, **options).param_groups
    return {weight: group["lr"] for group in groups for weight in group["params"]}


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext"])
def test_a_timm_net_gets_timms_rates(name):
    net = timm.create_model(name, num_classes=0)
    ours = rates(net, layer_decay=0.5, backbone_lr_scale=0.1)
    for group in param_groups_layer_decay(net, layer_decay=0.5):
        assert all(ours.pop(weight) == 0.1 * group["lr_scale"] for weight in group["params"])
    assert list(ours.values()) == [1, 1]  # the head


def test_a_plain_module_is_divided_by_its_parts_and_a_norm_joins_the_layer_before():
    net = nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1))
    ours = rates(nn.Sequential(net), layer_decay=0.5)
    assert [ours[part.weight] for part in net] == [0.25, 0.25, 0.5, 1]


def test_the_default_divides_nothing():
    groups = optimizer_of(timm.create_model("test_resnet", num_classes=0)).param_groups
    assert len(groups) == 4
    assert not any("depth" in group for group in groups)


def test_it_needs_a_backbone():
    with pytest.raises(UserError, match="named backbone"):
        parameter_groups(nn.Linear(1, 1), (), by_layer=True)


def test_a_schedule_and_a_resume_keep_the_ratios(photos, monkeypatch):
    options = f"--model.backbone.depth 2 --model.layer_decay 0.5 --schedule Cosine {TROUBLE}"
    options += " --model.freeze true --model.unfreeze_at_epoch 2"
    whole = fit("image", photos, options, "whole").folder
    monkeypatch.setenv("TROUBLE", "SIGTERM train 2")
    fit("image", photos, options, status=143)
    monkeypatch.delenv("TROUBLE")
    assert_same_run(whole, fit("image", photos, options).folder)
    groups = checkpoint(whole)["optimizer_states"][0]["param_groups"]
    assert {round(group["lr"] / column(whole, "lr")[-1], 5) for group in groups} == {1, 0.5}

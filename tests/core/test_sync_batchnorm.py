import pytest
import pytorch_lightning as pl
import timm
import torch
from torch import nn

from project import Trainer, UserError
from project.core.sync_batchnorm import SyncInPlace
from project.models import ImageClassifier

SYNCHRONISED = {"accelerator": "cpu", "strategy": "ddp", "sync_batchnorm": True}


@pytest.mark.parametrize("name", ["test_efficientnet", "mobilenetv3_small_050", "regnetx_002", "test_resnet"])
def test_the_net_keeps_its_function(name):
    net, images = timm.create_model(name), torch.randn(4, 3, 32, 32)
    layers = [layer for layer in net.modules() if isinstance(layer, nn.BatchNorm2d)]
    expected, plugin = net(images), Trainer(**SYNCHRONISED).strategy._layer_sync
    net = plugin.apply(net)
    assert [layer for layer in net.modules() if isinstance(layer, nn.SyncBatchNorm)] == layers
    torch.testing.assert_close(net(images), expected)
    net = plugin.revert(net)
    assert all(isinstance(layer, nn.BatchNorm2d) for layer in layers)
    torch.testing.assert_close(net(images), expected)


def test_a_task_brings_it_to_a_stock_trainer():
    trainer, model = (
        pl.Trainer(**SYNCHRONISED),
        ImageClassifier(backbone="test_resnet", pretrained=False, classes=2),
    )
    trainer.strategy.connect(model)
    model.trainer = trainer
    trainer.callbacks[0].setup(trainer, model, "fit")
    assert isinstance(trainer.strategy._layer_sync, SyncInPlace)


def test_a_layer_that_would_be_changed_is_refused():
    class Doubling(nn.BatchNorm2d):
        def forward(self, features):
            return 2 * super().forward(features)

    with pytest.raises(UserError, match="Doubling"):
        SyncInPlace().apply(nn.Sequential(Doubling(3)))

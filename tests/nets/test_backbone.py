from pathlib import Path

import pytest
import pytorch_lightning as pl
import timm
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from project import Predictor
from project.data import ImageData, SyntheticData
from project.models import ImageClassifier, Segmenter, VideoClassifier
from project.nets import ConvNet
from project.nets.backbone import Backbone
from project.nets.convnet import GridMeans
from project.optim.losses import summed_cross_entropy
from project.spec import DataSpec, InputSpec
from tests.run import checkpoint, fit, scores

DATA = DataSpec(["a", "b"], size=(32, 32))
SWIN = {"img_size": 32, "embed_dim": 8, "depths": (2, 2), "num_heads": (1, 1), "window_size": 4}
QUIET = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


class Tokens(nn.Conv2d):
    """At 8 px it returns four tokens of width 4, so no shape gives a wrong axis away."""

    input_spec = InputSpec((8, 8), crop=0.8)

    def __init__(self):
        super().__init__(3, 4, 4, stride=4)

    def forward(self, images):
        return super().forward(images).flatten(2).mT


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.calls.append((str(operation), args))
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("make", "averaged"),
    [
        (lambda: timm.create_model("test_vit", img_size=32, num_classes=0, global_pool=""), (1,)),
        (lambda: timm.models.SwinTransformer(num_classes=0, global_pool="", **SWIN), (1, 2)),
        (Tokens, (1,)),
        (lambda: nn.Conv2d(3, 5, 3), (2, 3)),
        (lambda: nn.Sequential(nn.Conv2d(3, 5, 3), nn.Flatten(2)), (2,)),
    ],
)
def test_places_are_averaged_and_features_are_kept(make, averaged):
    backbone = Backbone.create(make(), False, DATA).eval()
    expected = backbone.net(backbone.normalize(backbone.example())).mean(averaged)
    torch.testing.assert_close(backbone(backbone.example()), expected)
    assert backbone.width == expected.shape[1]


def as_format_1(run):
    saved = checkpoint(run)
    del saved["blueprint"], saved["input_spec"]["crop_mode"], saved["input_spec"]["feature_axis"]
    Path("old/checkpoints").mkdir(parents=True)
    torch.save(saved | {"format_version": 1}, "old/checkpoints/last.ckpt")
    return "old/checkpoints/last.ckpt"


def test_format_1_keeps_its_axis_however_it_is_opened(photos):
    options, trust = "--model.backbone tests.nets.test_backbone.Tokens", ["tests.nets.test_backbone"]
    old = as_format_1(fit("image", photos, options).folder)
    fit("image", photos, f"{options} --ckpt_path {old} --trainer.max_epochs 3", "continued")
    from_python = ImageClassifier(backbone=Tokens())
    data = ImageData(root=str(photos), num_workers=0)
    pl.Trainer(**QUIET).validate(from_python, data, ckpt_path=old, verbose=False)
    opened = {name: Predictor(name, "cpu", trust=trust).model for name in ("run", old, "continued")}
    for model, axis in ((opened["run"], 1), (opened[old], 2), (opened["continued"], 2), (from_python, 2)):
        backbone = model.backbone
        expected = backbone.net(backbone.normalize(backbone.example())).mean(axis)
        torch.testing.assert_close(backbone(backbone.example()), expected)


@pytest.mark.parametrize("mode", ["squash", "border"])
def test_format_1_keeps_its_centre_crop_and_new_runs_get_timms(photos, monkeypatch, mode):
    config = timm.data.resolve_model_data_config
    monkeypatch.setattr(timm.data, "resolve_model_data_config", lambda net: config(net) | {"crop_mode": mode})
    run = fit("image", photos, "--model.backbone test_resnet --trainer.max_epochs 1").folder
    served, serve = [], ImageData.serve
    monkeypatch.setattr(ImageData, "serve", lambda *args: (served.append(args[2].crop_mode), serve(*args)))
    for path, expected in ((run, mode), (as_format_1(run), "center")):
        for options in ("", "--data.image_size 16"):
            scores(path, options)
            assert served[-1] == expected


@pytest.mark.parametrize("kind", [timm.models.SwinTransformer, timm.models.SwinTransformerV2])
def test_a_frozen_swin_gives_the_same_features(kind):
    backbone = Backbone.create(kind(num_classes=0, **SWIN), False, DATA).eval()
    expected = backbone(backbone.example(3))
    backbone.use_fast_copy("cpu")
    torch.testing.assert_close(backbone(backbone.example(3)), expected)


@pytest.mark.parametrize(("grid", "size"), [(1, (4, 5)), (2, (7, 4)), (3, (8, 2)), (4, (1, 10))])
def test_grid_means_are_torchs_adaptive_pooling(grid, size):
    maps = torch.randn(2, 3, *size)
    torch.testing.assert_close(GridMeans(grid)(maps), F.adaptive_avg_pool2d(maps, grid))


def test_no_operation_is_used_that_a_gpu_cannot_do_deterministically():
    with Operations() as operations:
        ConvNet()(torch.rand(2, 3, 12, 12)).sum().backward()
        summed_cross_entropy(torch.randn(2, 3, 5), torch.randint(3, (2, 5)))
    assert not [name for name, _ in operations.calls if "adaptive_avg_pool" in name]
    reductions = [args[3] for name, args in operations.calls if "nll_loss2d_forward" in name]
    assert reductions == [0]  # torch's number for `none`


@pytest.mark.parametrize(
    ("make", "shape", "dense"),
    [
        (lambda: ImageClassifier(backbone=ConvNet([4]), class_weights="balanced"), (3, 8, 8), False),
        (lambda: VideoClassifier(backbone="test_resnet", pretrained=False), (2, 3, 32, 32), True),
        (lambda: Segmenter("test_resnet", pretrained=False), (3, 32, 32), True),
    ],
)
def test_a_trainers_default_device_reaches_neither_net_nor_data(make, shape, dense):
    model, data = make(), SyntheticData(shape, dense=dense, samples=4)
    data.setup("fit")
    with torch.device("meta"):
        model.connect(data)
    assert {tensor.device.type for tensor in (*model.parameters(), *model.buffers())} == {"cpu"}
    with torch.device("meta"):
        data.serve(model.data_spec, model.input_spec)
    assert data.load(0, training=True)["input"].device.type == "cpu"


def test_a_setting_that_no_weight_shows_changes_the_fingerprint():
    def fingerprint(grid):
        torch.manual_seed(0)
        return Backbone.create(ConvNet([4], 1, grid), False, DataSpec(["a", "b"], size=(8, 8))).fingerprint()

    assert fingerprint(1) == fingerprint(1) != fingerprint(2)

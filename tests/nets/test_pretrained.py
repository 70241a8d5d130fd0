import re
import shutil
from collections import OrderedDict
from functools import partial

import pytest
import timm
import torch
from timm.models._hub import save_for_hf
from torch import nn
from torchvision import models

from project import Predictor, UserError
from project.models import ImageClassifier, Segmenter
from project.nets import pretrained
from project.nets.backbone import Backbone
from project.spec import Blueprint, DataSpec
from tests.parts import Plain
from tests.run import fit

DATA = DataSpec(["a", "b"], size=(32, 32))
resnet = partial(timm.create_model, "test_resnet")


def built(model, data=DATA):
    model.data_spec = data
    model.connect()
    return model


@pytest.mark.parametrize("task", [ImageClassifier, Segmenter])
@pytest.mark.parametrize("classes", [0, 5, 1000])
def test_a_file_may_have_any_classifier(task, classes):
    weights = resnet(num_classes=classes).state_dict()
    torch.save(weights, "weights.pt")
    data = DataSpec(["a", "b"], dense=task is not ImageClassifier)
    net = built(task(backbone="test_resnet", pretrained="weights.pt"), data).backbone.net
    assert all(value.equal(weights[name]) for name, value in net.state_dict().items())
    assert not any(part._load_state_dict_post_hooks for part in net.modules())


@pytest.mark.parametrize("name", ["test_efficientnet", "test_convnext"])
def test_an_encoder_takes_the_file_of_the_whole_net(name):
    whole, images = timm.create_model(name).eval(), torch.rand(1, 3, 64, 64)
    torch.save(whole.state_dict(), "weights.pt")
    encoder = pretrained.create_timm(name, "weights.pt", None, Blueprint(), features_only=True).eval()
    expected = whole.forward_intermediates(images, intermediates_only=True)
    torch.testing.assert_close(encoder(images)[-1], expected[-1], atol=0, rtol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda own: {f"encoder.{key}": value for key, value in own.items()}, r"such as encoder\.conv1"),
        (lambda own: {key: value for key, value in own.items() if key != "bn1.bias"}, r"lacks bn1\.bias"),
        (lambda own: own | {"layer1.1.conv1.weight": torch.ones(1)}, r"such as layer1\.1\.conv1"),
    ],
)
def test_weights_of_another_net_are_refused_with_the_counts(change, message):
    own = resnet(num_classes=0).state_dict()
    torch.save(change(own), "weights.pt")
    filled = sum(key in change(own) for key in own if "num_batches" not in key)
    needed = sum("num_batches" not in key for key in own)
    with pytest.raises(UserError, match=f"fills {filled} of {needed} tensors.*{message}"):
        Backbone.create("test_resnet", "weights.pt", DATA)


def test_a_module_gets_the_counts_too():
    torch.save({f"encoder.{key}": value for key, value in Plain().state_dict().items()}, "weights.pt")
    with pytest.raises(UserError, match="fills 0 of 2 tensors"):
        Backbone.create(Plain(), "weights.pt", DATA)


@pytest.fixture
def published(tmp_path):
    """A model that its architecture's name alone would not build."""
    net = resnet(num_classes=2, channels=(8, 8, 16, 16), pretrained_cfg_overlay={"mean": (0.1, 0.2, 0.3)})
    about = {"label_names": {0: "cat", 1: "dog"}}
    save_for_hf(net, tmp_path / "model", about, {"channels": (8, 8, 16, 16)}, safe_serialization=True)
    return net.eval()


@pytest.mark.parametrize("name", ["local-dir:model", "hf-hub:someone/model"])
def test_a_published_model_loads_and_its_checkpoint_needs_no_source(published, photos, monkeypatch, name):
    def download(repo_id, filename, **_):
        return f"model/{filename}"

    monkeypatch.setattr("timm.models._hub.hf_hub_download", download)
    options = f"--model.backbone {name} --model.pretrained true --model.freeze true --trainer.max_epochs 1"
    run = fit("image", photos, options).folder
    shutil.rmtree("model")
    model, pixels = Predictor(run, "cpu").model, torch.rand(2, 3, 8, 8)
    normalised = (pixels - torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)) / published.pretrained_cfg["std"][0]
    expected = published.forward_head(published.forward_features(normalised), pre_logits=True)
    torch.testing.assert_close(model.backbone(pixels), expected, atol=1e-4, rtol=1e-4)
    fit("image", photos, f"{options} --init_from {run}", "second")


def test_a_published_head_keeps_its_names(published):
    model = built(ImageClassifier(backbone="local-dir:model", keep_head=True))
    assert model.data_spec.classes == ["cat", "dog"]


def test_a_missing_folder_is_named():
    with pytest.raises(UserError, match=r"config\.json from local-dir:nowhere"):
        Backbone.create("local-dir:nowhere", True, DATA)


@pytest.mark.parametrize("name", models.list_models(models.video))
def test_a_3d_net_gets_the_clips_that_torchvision_documents(name, monkeypatch):
    monkeypatch.setattr(models, "get_model", lambda *_, **__: nn.ModuleDict({"fc": nn.Identity()}))
    _, spec = pretrained.create_clip_net(name, False)
    docs = models.get_model_weights(name)["DEFAULT"].meta["_docs"]
    expected = [float(re.search(rf"{key}=([\d.]+)", docs)[1]) for key in ("frame_rate", "clip_len")]
    assert [spec.fps, spec.clip_frames] == expected


def test_format_1_keeps_its_clips(monkeypatch):
    monkeypatch.setattr(models, "get_model", lambda *_, **__: nn.Sequential(OrderedDict(head=nn.Tanh())))
    spec = Backbone.create("s3d", False, DATA, blueprint=Blueprint(format_1=True)).spec
    assert (spec.fps, spec.clip_frames, spec.crop_mode) == (15, 16, "center")

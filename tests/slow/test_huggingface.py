"""Tiny random models of each family, saved to a folder. Importing transformers is what makes these slow."""

import shutil
import sys
from importlib import import_module

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from project import Predictor, UserError
from project.data.images import evaluation_view
from project.models import ImageClassifier, Segmenter
from project.nets import PatchBackbone, huggingface
from project.nets.backbone import Backbone
from project.nets.normalize import Normalize
from project.optim.groups import parameter_groups
from project.spec import Blueprint, DataSpec
from tests.run import checkpoint, cli, fit

pytestmark = pytest.mark.slow
DATA = DataSpec(["a", "b"])
SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
VIT = SMALL | {"image_size": 32, "patch_size": 8}
TOWERS = {"vision_config": VIT, "text_config": SMALL | {"vocab_size": 8}}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 2]}
FAMILIES = {
    "ViTForImageClassification": VIT,
    "Dinov2Model": VIT,
    "ResNetForImageClassification": STAGES | {"embedding_size": 8},
    "ConvNextForImageClassification": STAGES | {"num_stages": 2},
    "SwinForImageClassification": {"image_size": 32, "embed_dim": 8, "window_size": 2}
    | {"depths": [1, 1], "num_heads": [1, 2]},
    "BeitForImageClassification": VIT,
    "CLIPModel": TOWERS,
    "SiglipModel": TOWERS,
}
CVT = {"embed_dim": [8, 8, 16], "depth": [1, 2, 3], "num_heads": [1, 1, 2]}


@pytest.fixture(scope="module")
def hf():
    return import_module("transformers")


@pytest.fixture
def publish(hf):
    def save(family="ViTForImageClassification", folder="model", settings=None):
        torch.manual_seed(0)
        kind = getattr(hf, family)
        model = kind(kind.config_class(**settings or FAMILIES[family])).eval()
        model.save_pretrained(folder)
        hf.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
        return model

    return save


@pytest.mark.parametrize("family", FAMILIES)
def test_the_feature_is_the_one_that_the_family_classifies_by(publish, family):
    model, pixels = publish(family), torch.rand(2, 3, 32, 32)
    if hasattr(model, "classifier"):
        model.classifier = torch.nn.Identity()
        expected = model(2 * pixels - 1).logits.flatten(1)
    else:
        expected = getattr(model, "vision_model", model)(2 * pixels - 1).pooler_output
    blueprint = Blueprint()
    backbone = Backbone.create("model", True, DATA, blueprint=blueprint).eval()
    torch.testing.assert_close(backbone(pixels), expected, atol=1e-4, rtol=1e-4)
    backbone.use_fast_copy("cpu")
    torch.testing.assert_close(backbone(pixels), expected, atol=1e-4, rtol=1e-4)

    shutil.rmtree("model")
    rebuilt = Backbone.create("model", False, DATA, blueprint=blueprint)
    rebuilt.load_state_dict(backbone.state_dict())
    assert rebuilt.fingerprint() == backbone.fingerprint()
    larger = Backbone.create("model", False, DataSpec(["a"], size=(48, 64)), blueprint=blueprint)
    assert larger(larger.example()).shape == expected.shape


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("ViT", {}),
        ("Bit", {"size": {"shortest_edge": 256}}),
        ("CLIP", {}),
        ("Siglip", {}),
        ("DeiT", {}),
        ("PoolFormer", {}),
        ("ConvNext", {"size": {"shortest_edge": 224}}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("EfficientNet", {}),
    ],
)
def test_the_preprocessing_is_that_of_the_image_processor(hf, family, settings):
    processor = getattr(hf, f"{family}ImageProcessorPil")(**settings)
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(300, 600, 3), dtype=np.uint8))
    spec = huggingface.input_spec(processor)
    ours = Normalize(spec.mean, spec.std)(evaluation_view(image, spec)[None])
    torch.testing.assert_close(ours, processor(image, return_tensors="pt").pixel_values, atol=1e-3, rtol=0)


def test_a_run_caches_features_and_its_checkpoint_needs_no_source(publish, photos):
    published = publish("Dinov2Model")
    options = "--model.backbone model --model.pretrained true --model.freeze true --data.image_size 24"
    run = fit("image", photos, f"{options} --data.cache_features true")
    assert "Cached features" in run.out + run.err
    shutil.rmtree("model")
    pixels = torch.rand(2, 3, 24, 24)
    features = Predictor(run.folder, "cpu").model.backbone(pixels)
    torch.testing.assert_close(features, published(2 * pixels - 1).pooler_output, atol=1e-4, rtol=1e-4)
    fit("image", photos, f"{options} --init_from {run.folder}", "second")
    cli(f"export --ckpt_path {run.folder} --output model.onnx")  # it compares the file with torch


def test_video_frames(publish, timelines):
    publish()
    run = fit("video", timelines, "--model.backbone model --model.pretrained true --trainer.max_epochs 1")
    assert checkpoint(run.folder)["input_spec"]["mean"] == (0.5, 0.5, 0.5)


def test_parts_freeze_by_their_own_names_and_layers_are_counted(publish):
    publish("Dinov2Model")
    model = ImageClassifier(backbone="model", freeze=["embeddings"])
    model.data_spec = DATA
    model.connect()
    net = model.backbone.net.hf
    depths = {weight: g["depth"] for g in parameter_groups(model, (), True) for weight in g["params"]}
    parts = [net.embeddings, *net.encoder.layer, net.layernorm]
    assert [{depths.get(weight) for weight in part.parameters()} for part in parts] == [{None}, {1}, {0}, {0}]


def test_weights_that_leave_a_layer_empty_are_refused(publish):
    model = publish("Dinov2Model")
    model.config.num_hidden_layers = 3
    model.config.save_pretrained("model")
    with pytest.raises(UserError, match=r"weights of model lack encoder\.layer\.2"):
        Backbone.create("model", True, DATA)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_file_of_weights_may_be_the_published_one_or_a_state_dict(publish, family):
    publish(family)
    expected = Backbone.create("model", True, DATA).net.hf.state_dict()
    torch.save(expected, "own.pt")
    for file in ("model/model.safetensors", "own.pt"):
        torch.testing.assert_close(Backbone.create("model", file, DATA).net.hf.state_dict(), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_hidden_layers": 1}, "fills 22 of 38 tensors"),
        ({"num_hidden_layers": 3}, "have no place"),
        ({"intermediate_size": 8}, "fills 32 of 38 tensors"),
    ],
)
def test_a_file_of_another_model_is_refused(publish, change, message):
    publish()
    publish(folder="other", settings=VIT | change)
    with pytest.raises(UserError, match=message):
        Backbone.create("model", "other/model.safetensors", DATA)


@pytest.mark.parametrize(
    ("family", "settings"),
    [("ViTForImageClassification", VIT), ("Dinov2Model", VIT | {"use_swiglu_ffn": True})],
)
def test_a_run_with_the_names_of_the_first_version_opens(publish, photos, family, settings):
    """Those are the names of the published file."""
    publish(family, settings=settings)
    options = "--model.backbone model --model.pretrained true --model.freeze true --trainer.max_epochs 1"
    run = fit("image", photos, f"{options} --data.image_size 32").folder
    old = checkpoint(run)
    del old["published_names"]
    weights = {key: value for key, value in old["state_dict"].items() if ".hf." not in key}
    for key, value in load_file("model/model.safetensors").items():
        if not key.startswith("classifier."):
            weights[f"backbone.net.hf.{key.removeprefix('vit.')}"] = value
    torch.save(old | {"state_dict": weights}, "old.ckpt")
    assert Predictor("old.ckpt", "cpu")(photos / "red") == Predictor(run, "cpu")(photos / "red")


@pytest.mark.parametrize("part", ["encoder.layer.0", "layers.0"])
def test_a_part_freezes_by_the_name_that_any_version_gives_it(publish, part):
    publish()
    model = ImageClassifier(backbone="model", freeze=[part])
    model.data_spec = DATA
    model.connect()
    frozen = [name for name, weight in model.named_parameters() if not weight.requires_grad]
    assert len(frozen) == 16
    assert all(".0." in name for name in frozen)


def test_cvt_gives_its_class_token_unless_a_run_has_learned_without_it(publish):
    model, pixels = publish("CvtForImageClassification", settings=CVT), torch.rand(2, 3, 32, 32)
    output = model.cvt(2 * pixels - 1)
    backbone = Backbone.create("model", True, DATA, blueprint=(blueprint := Blueprint())).eval()
    torch.testing.assert_close(backbone(pixels), output.cls_token_value[:, 0])
    del blueprint.transformers_models["model"]["config"][huggingface.FEATURE]
    earlier = Backbone.create("model", True, DATA, blueprint=blueprint).eval()
    assert earlier.width == output.last_hidden_state.shape[-1]
    assert str(earlier.net) != str(Backbone.create("model", True, DATA).net)  # which keys the caches


@pytest.mark.parametrize("size", [(32, 32), (48, 64)])
def test_vit_mae_keeps_its_patches_in_their_places(publish, size):
    publish("ViTMAEModel", settings=VIT)
    backbone, tokens = Backbone.create("model", True, DataSpec(["a"], size=size)).eval(), []
    backbone.net.hf.embeddings.register_forward_hook(lambda *call: tokens.append(call[2][0]))
    pixels = torch.zeros(2, 3, *size)
    pixels[1, :, :8, 16:24] = 1  # the third patch, and the class token comes first
    backbone(pixels)
    assert (tokens[0][0] != tokens[0][1]).any(1).nonzero().tolist() == [[3]]


def test_a_vit_mae_that_trains_whole_is_continued(publish, photos):
    publish("ViTMAEModel", settings=VIT)
    for epochs in (1, 2):
        fit("image", photos, f"--model.backbone model --model.pretrained true --trainer.max_epochs {epochs}")
    assert checkpoint("run")["global_step"] == 12


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("VideoMAE", "videomae model, which takes clips"),
        ("VJEPA2", "vjepa2 model, which takes clips"),
        ("Timesformer", "takes clips"),
        ("Bert", "no encoder of plain images"),
        ("ViT", "preprocessor_config.json"),
    ],
)
def test_a_model_that_cannot_be_used_is_refused_with_the_cause(hf, kind, cause):
    getattr(hf, f"{kind}Config")().save_pretrained("model")
    with pytest.raises(UserError, match=cause) as refusal:
        Backbone.create("model", True, DATA)
    assert "Check the name" not in str(refusal.value)


def test_a_folders_code_never_runs(publish, tmp_path):
    publish()
    (tmp_path / "model/own.py").write_text("open('ran', 'w')")
    (tmp_path / "model/config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.C"}}')
    with pytest.raises(UserError, match="cannot load model"):
        Backbone.create("model", True, DATA)
    assert not (tmp_path / "ran").exists()


def test_a_checkpoint_cannot_choose_a_kernel(publish):
    publish()
    Backbone.create("model", True, DATA, blueprint=(blueprint := Blueprint()))
    blueprint.transformers_models["model"]["config"]["attn_implementation"] = "eager"
    net = Backbone.create("model", False, DATA, blueprint=blueprint).net
    assert net.hf.config._attn_implementation == "sdpa"


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(UserError, match=r"pip install -e \".\[transformers\]\""):
        Backbone.create("facebook/dinov2-small", True, DATA)


@pytest.mark.parametrize(
    ("family", "extra"),
    [("ViTForImageClassification", 1), ("Dinov2WithRegistersModel", 5), ("DeiTModel", 2), ("SiglipModel", 0)],
)
def test_a_patch_map_leaves_out_class_and_register_tokens(publish, family, extra):
    model, pixels = publish(family, settings=FAMILIES.get(family, VIT)), torch.rand(2, 3, 24, 40)
    model = getattr(model, "vision_model", model)
    options = {} if "Dinov2" in family else {"interpolate_pos_encoding": True}
    tokens = model(2 * pixels - 1, output_hidden_states=True, **options).hidden_states[1]
    assert tokens.shape[1] == extra + 3 * 5
    expected = torch.nn.functional.layer_norm(tokens[:, extra:], [16]).mT.unflatten(2, (3, 5))
    backbone = PatchBackbone("model", True, DATA, layers=[1]).eval()
    torch.testing.assert_close(backbone(pixels), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["ResNetForImageClassification", "SwinForImageClassification"])
def test_the_segmenter_refuses_a_model_without_patches(publish, family):
    publish(family)
    with pytest.raises(UserError, match="Name a plain vision transformer"):
        Segmenter(backbone="model").build(DataSpec(["a", "b"], dense=True))


def test_a_frozen_segmenter_is_exported_without_its_folder(publish, scenes):
    publish("Dinov2Model")
    options = "--model.backbone model --model.pretrained true --model.freeze true --model.refine 1"
    fit("segmentation", scenes, f"{options} --data.cache_features true --trainer.max_epochs 1")
    shutil.rmtree("model")
    assert "differ from torch's by at most" in cli("export --ckpt_path run").out


@pytest.mark.parametrize("name", ["resnet18", "timm/resnet18.a1_in1k", "hf-hub:a/b", "local-dir:a/b"])
def test_timm_keeps_its_names(publish, name):
    publish(folder="resnet18")
    assert not huggingface.is_named(name, Blueprint())

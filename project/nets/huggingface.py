"""Vision models of Hugging Face's `transformers`, by name or folder. No code comes from either."""

import inspect
import json
from dataclasses import asdict
from typing import TYPE_CHECKING

import timm
import torch
from PIL import Image
from torch import Tensor, nn

from project.core.errors import UserError, import_extra, require, some
from project.core.files import expand
from project.nets.pretrained import load_weights, short_reason
from project.spec import Blueprint, InputSpec, TransformersModel

if TYPE_CHECKING:
    from transformers import BaseImageProcessor, PreTrainedConfig, PreTrainedModel

TIMM_PREFIXES = ("timm/", "hf-hub:", "hf_hub:", "local-dir:")
REMEDY = (
    "Check the name. Without a network, copy the model's files here and name their folder. "
    "For a timm model, write hf-hub:OWNER/NAME or local-dir:FOLDER."
)


class PooledFeatures(nn.Module):
    """From normalised (B, C, H, W) images to the feature that the model's family classifies by."""

    def __init__(self, model: "PreTrainedModel", settings: dict[str, object]) -> None:
        super().__init__()
        self.hf, self.settings = model, settings
        # ViT has BERT's dense pooler, which its training never used.
        if hasattr(getattr(model, "pooler", None), "dense"):
            model.register_module("pooler", None)
        self.has_class_token = any(name.endswith("cls_token") for name, _ in model.named_parameters())
        takes_any_size = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if takes_any_size else {}

    def forward(self, images: Tensor) -> Tensor:
        output = self.hf(pixel_values=images, return_dict=True, **self.options)
        if (pooled := output.get("pooler_output")) is not None:
            return pooled.flatten(1)
        return output.last_hidden_state[:, 0] if self.has_class_token else output.last_hidden_state

    def extra_repr(self) -> str:
        """Cached features depend on this, and the weights alone do not show the number of heads."""
        return json.dumps(self.settings, sort_keys=True)


def is_named(name: str, blueprint: Blueprint) -> bool:
    """OWNER/NAME or a folder, unless timm has a claim to the name."""
    if name.startswith(TIMM_PREFIXES) or timm.is_model(name):
        return False
    return name in blueprint.transformers_models or "/" in name or (expand(name) / "config.json").is_file()


def create(name: str, pretrained: bool | str, blueprint: Blueprint) -> tuple[nn.Module, InputSpec]:
    """A model with its own weights (`True`), with those in a file, or with none (`False`)."""
    transformers = import_extra("transformers", "transformers", f"model.backbone {name}")
    transformers.logging.set_verbosity_error()  # or it lists the classifier's weights, which go unused
    transformers.logging.disable_progress_bar()
    place = str(expand(name)) if expand(name).is_dir() else name
    try:
        if name not in blueprint.transformers_models:
            blueprint.transformers_models[name] = _read(place)
        stored = blueprint.transformers_models[name]
        model = _build(place, _config(stored["config"]), pretrained is True)
    except UserError:
        raise
    except Exception as error:  # the hub's client and the file readers raise many kinds
        raise UserError(f"model.backbone: cannot load {name} ({short_reason(error)}). {REMEDY}") from error
    net = PooledFeatures(model, stored["config"])
    if isinstance(pretrained, str):
        load_weights(model, pretrained)
    return net, InputSpec(**stored["input_spec"])  # type: ignore[arg-type]


def _read(place: str) -> TransformersModel:
    from transformers import AutoConfig, AutoImageProcessor

    whole = AutoConfig.from_pretrained(place, trust_remote_code=False)
    settings = json.loads(getattr(whole, "vision_config", whole).to_json_string(use_diff=False))
    for key in ("_name_or_path", "transformers_version", "id2label", "label2id"):
        settings.pop(key, None)
    if "mask_ratio" in settings:  # a masked autoencoder would hide most of each image
        settings["mask_ratio"] = 0.0
    _config(settings)
    processor = AutoImageProcessor.from_pretrained(place, trust_remote_code=False)
    return {"config": settings, "input_spec": asdict(input_spec(processor))}


def _config(settings: dict[str, object]) -> "PreTrainedConfig":
    """The settings may come from a checkpoint, so they must name no kernel and no other model to fetch."""
    from transformers import CONFIG_MAPPING

    kind = CONFIG_MAPPING[str(settings["model_type"])]
    require(
        not kind.sub_configs and not kind.model_type.startswith("timm"),
        f"model.backbone: a {kind.model_type} model is no plain image encoder of transformers. {REMEDY}",
    )
    fetching = ("implementation", "kernel_config", "quantization", "auto_map")
    return kind.from_dict({k: v for k, v in settings.items() if not any(word in k for word in fetching)})


def _build(place: str, config: "PreTrainedConfig", with_weights: bool) -> "PreTrainedModel":
    from transformers import AutoModel

    if not with_weights:
        return AutoModel.from_config(config, dtype=torch.float32, trust_remote_code=False)
    model, report = AutoModel.from_pretrained(
        place, config=config, output_loading_info=True, dtype=torch.float32, trust_remote_code=False
    )
    missing = sorted(
        key for key in report["missing_keys"] if "pooler." not in key and "mask_token" not in key
    )
    require(not missing, f"model.backbone: the weights of {place} lack {some(missing, 2)}. {REMEDY}")
    return model


def input_spec(processor: "BaseImageProcessor") -> InputSpec:
    """Families scale pixels in many ways, so mean and deviation are read off a black and a white image."""
    settings = processor.to_dict()
    require(not settings.get("do_flip_channel_order"), "model.backbone takes BGR images. Choose another.")
    plain = [Image.new("RGB", (224, 224), colour) for colour in ("black", "white")]
    black, white = processor(plain, return_tensors="pt")["pixel_values"].double()
    std = 1 / (white - black)[:, 0, 0]
    mean = -black[:, 0, 0] * std
    height, width = black.shape[1:]
    resized = settings["size"]
    crop = settings.get("crop_pct") or height / (resized.get("shortest_edge") or resized["height"])
    squashes = not resized.get("shortest_edge")
    if type(processor).__name__.startswith("ConvNext") and height >= 384:  # its rule for large images
        crop, squashes = 1.0, True
    return InputSpec(
        size=(height, width),
        crop=None if squashes and crop == 1 else crop,
        interpolation=Image.Resampling(settings["resample"]).name.lower(),
        mean=tuple(mean.round(decimals=6).tolist()),
        std=tuple(std.round(decimals=6).tolist()),
        crop_mode="squash" if squashes else "center",
    )

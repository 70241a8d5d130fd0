"""Vision models of Hugging Face's `transformers`, by name or folder. No code comes from either."""

import inspect
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING

import timm
import torch
from PIL import Image
from timm.layers import to_2tuple
from torch import Tensor, nn
from torch.nn.modules.module import _IncompatibleKeys

from project.core.errors import UserError, import_extra, require, some
from project.core.files import expand
from project.core.renames import Names
from project.nets.pretrained import read_weights, short_reason
from project.nets.weights import Loaded, require_fit
from project.spec import Blueprint, InputSpec, TransformersModel

if TYPE_CHECKING:
    from transformers import BaseImageProcessor, PreTrainedConfig, PreTrainedModel
    from transformers.modeling_outputs import BaseModelOutput

log = logging.getLogger(__name__)
TIMM_PREFIXES = ("timm/", "hf-hub:", "hf_hub:", "local-dir:")
TIMM_ADVICE = "For a timm model, write hf-hub:OWNER/NAME or local-dir:FOLDER."
OFFLINE = "Without a network, copy the model's files here and name their folder."
OTHER = "Name an image encoder, such as facebook/dinov2-small."
UNKNOWN = "A newer transformers may know this kind of model. Code that comes with a model is never run."
FEATURE = "feature_output"  # our own key among a model's settings: the output that holds its feature


class PooledFeatures(nn.Module):
    """From normalised (B, C, H, W) images to the feature that the model's family classifies by."""

    def __init__(self, model: "PreTrainedModel", settings: dict[str, object]) -> None:
        super().__init__()
        # The library unfreezes fixed weights when it loads them, but not when it builds a model for a resume.
        self.hf, self.settings = model.requires_grad_(), settings
        vars(model)["published_names"] = published_names(model)  # for core/renames.py
        self.has_class_token = any(name.endswith("cls_token") for name, _ in model.named_parameters())
        takes_any_size = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if takes_any_size else {}

    def forward(self, images: Tensor) -> Tensor:
        output = self._run(images)
        if (pooled := output.get(self.settings.get(FEATURE, "pooler_output"))) is not None:
            return pooled.flatten(1)
        return output["last_hidden_state"][:, 0] if self.has_class_token else output.get("last_hidden_state")

    def tokens(self, images: Tensor, layers: list[int]) -> list[Tensor]:
        """The outputs of these blocks, counted from 1."""
        states = self._run(images, output_hidden_states=True)["hidden_states"]
        return [states[layer] for layer in layers]

    def _run(self, images: Tensor, **wanted: bool) -> "BaseModelOutput":
        options = self.options | wanted | self._unshuffled(images)
        return self.hf(pixel_values=images, return_dict=True, **options)

    def _unshuffled(self, images: Tensor) -> dict[str, Tensor]:
        """ViT-MAE sorts its patches by random noise, even when it hides none."""
        if self.settings["model_type"] != "vit_mae":
            return {}
        down, across = to_2tuple(self.hf.config.patch_size)
        patches = (images.shape[2] // down) * (images.shape[3] // across)
        return {"noise": torch.arange(patches, device=images.device).float().expand(images.shape[0], -1)}

    def extra_repr(self) -> str:
        """Cached features depend on this, and the weights alone do not show the number of heads."""
        return json.dumps([version("transformers"), self.settings], sort_keys=True)


def published_names(model: "PreTrainedModel") -> Names:
    """Found by letting the library save, in place of each tensor, its number."""
    from transformers.core_model_loading import revert_weight_conversion

    own = list(model.state_dict())
    numbers = {name: torch.tensor([number]) for number, name in enumerate(own)}
    vars(model).pop("_weight_conversions", None)  # or it undoes only those that the loaded file has needed
    with suppress(Exception):  # a conversion that does more than to rename and to join
        saved = revert_weight_conversion(model, dict(numbers))
        if sorted(torch.cat(list(saved.values())).tolist()) == list(range(len(own))):
            return {name: [own[number] for number in parts.tolist()] for name, parts in saved.items()}
    return {name: [name] for name in own}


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
    if name not in blueprint.transformers_models:
        blueprint.transformers_models[name] = _read(place)
    stored = blueprint.transformers_models[name]
    settings = stored["config"]
    if settings["model_type"] == "cvt" and FEATURE not in settings:
        log.warning(f"This run reads one channel of {name}. A new one, without init_from, reads them all.")
    with _explained(f"cannot build {name}", UNKNOWN):
        config = _config(settings)
        if pretrained:
            model = _load(config, place, pretrained)
        else:
            model = transformers.AutoModel.from_config(config, dtype=torch.float32, trust_remote_code=False)
    net = PooledFeatures(_without_dense_pooler(model), settings)
    return net, InputSpec(**stored["input_spec"])  # type: ignore[arg-type]


@contextmanager
def _explained(failure: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # the hub's client and the file readers raise many kinds
        raise UserError(f"model.backbone: {failure} ({short_reason(error)}). {remedy}") from error


def _read(place: str) -> TransformersModel:
    from transformers import AutoConfig, AutoImageProcessor, PreTrainedConfig

    with _explained(f"cannot load {place}", f"Check the name. {OFFLINE} {TIMM_ADVICE}"):
        found = PreTrainedConfig.get_config_dict(place)[0]
        require(found, f"model.backbone: {place} has no config.json. Name the folder that holds it.")
    with _explained(f"cannot load {place}", f"{UNKNOWN} {TIMM_ADVICE}"):
        whole = AutoConfig.from_pretrained(place, trust_remote_code=False)
        settings = json.loads(getattr(whole, "vision_config", whole).to_json_string(use_diff=False))
        _require_image_encoder(place, _config(settings))
    for key in ("_name_or_path", "transformers_version", "id2label", "label2id"):
        settings.pop(key, None)
    if "mask_ratio" in settings:  # a masked autoencoder would hide most of each image
        settings["mask_ratio"] = 0.0
    if settings["model_type"] == "cvt":  # its last hidden state is a map, without the class token
        settings[FEATURE] = "cls_token_value"
    advice = "It needs the preprocessor_config.json that the image processor's save_pretrained writes."
    with _explained(f"cannot tell how {place} prepares its images", advice):
        spec = input_spec(AutoImageProcessor.from_pretrained(place, trust_remote_code=False))
    return {"config": settings, "input_spec": asdict(spec)}


def _require_image_encoder(place: str, config: "PreTrainedConfig") -> None:
    from transformers import MODEL_MAPPING

    about = f"model.backbone: {place} is a {config.model_type} model"
    require(
        not hasattr(config, "num_frames") and not hasattr(config, "frames_per_clip"),
        f"{about}, which takes clips, and of transformers only models of single images can be used. "
        f"{OTHER} For clips, torchvision's 3-D nets work, such as mvit_v2_s.",
    )
    kind = MODEL_MAPPING.get(type(config), None)
    takes_images = isinstance(kind, type) and "pixel_values" in inspect.signature(kind.forward).parameters
    require(takes_images, f"{about}, which is no encoder of plain images. {OTHER}")


def _config(settings: dict[str, object]) -> "PreTrainedConfig":
    """The settings may come from a checkpoint, so they must name no kernel and no other model to fetch."""
    from transformers import CONFIG_MAPPING

    kind = CONFIG_MAPPING[str(settings["model_type"])]
    require(
        not kind.sub_configs and not kind.model_type.startswith("timm"),
        f"model.backbone: a {kind.model_type} model is no plain image encoder of transformers. "
        + (TIMM_ADVICE if kind.model_type.startswith("timm") else OTHER),
    )
    fetching = ("implementation", "kernel_config", "quantization", "auto_map", FEATURE)
    return kind.from_dict({k: v for k, v in settings.items() if not any(word in k for word in fetching)})


def _load(config: "PreTrainedConfig", place: str, pretrained: bool | str) -> "PreTrainedModel":
    """The library itself loads a file too, since it renames the tensors and finds them under a head."""
    from transformers import MODEL_MAPPING

    from_pretrained = MODEL_MAPPING[type(config)].from_pretrained  # type: ignore[attr-defined]
    load = partial(from_pretrained, config=config, dtype=torch.float32, output_loading_info=True)
    if isinstance(pretrained, str):
        tensors = read_weights(pretrained, place)
        model, report = load(None, state_dict=tensors, ignore_mismatched_sizes=True)
    else:
        with _explained(f"cannot load the weights of {place}", OFFLINE):
            model, report = load(place)
    own = _without_dense_pooler(model).state_dict()
    empty = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    missing = [key for key in own if key in empty and "pooler." not in key and "mask_token" not in key]
    if isinstance(pretrained, str):
        body = {key.partition(".")[0] for key in own}
        extra = sorted(key.removeprefix(f"{model.base_model_prefix}.") for key in report["unexpected_keys"])
        extra = [key for key in extra if missing or key.partition(".")[0] in body]  # a head may be left over
        require_fit(Loaded(model, _IncompatibleKeys(missing, extra)), pretrained, place)
    require(not missing, f"model.backbone: the weights of {place} lack {some(missing, 2)}. Save them anew.")
    return model


def _without_dense_pooler(model: "PreTrainedModel") -> "PreTrainedModel":
    """ViT has BERT's dense pooler, which its training never used."""
    if hasattr(getattr(model, "pooler", None), "dense"):
        model.register_module("pooler", None)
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

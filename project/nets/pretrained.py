"""Networks by name, with their weights and their own preprocessing."""

import json
from collections import Counter
from typing import Any

import timm
from timm.data import ImageNetInfo, infer_imagenet_subset
from timm.models._hub import load_model_config_from_hf, load_model_config_from_path
from torch import Tensor, nn

from project.core.errors import UserError, require, suggest
from project.core.files import expand
from project.nets.weights import Loaded, require_fit, watch_loading, weights_file
from project.spec import Blueprint, InputSpec, TimmModel

# Frames a second and frames in a clip with which torchvision scored each family. Its others have 15 and 16.
CLIPS = {"mvit": (7.5, 16), "swin3d": (15.0, 32), "s3d": (15.0, 128)}


def create_timm(
    given: str, pretrained: bool | str, size: tuple[int, int] | None, blueprint: Blueprint, **options: Any
) -> nn.Module:
    """A timm model with its own weights (`True`), with those in a file, or with none (`False`)."""
    name = architecture = _plain_name(given)
    if name.startswith(("hf-hub:", "local-dir:")):
        _timm_config(
            timm_architecture(given, blueprint)
        )  # it may come from a checkpoint, and must name no other source
        model = blueprint.timm_models[given]
        config = timm.models.PretrainedCfg(**model["config"])  # type: ignore[arg-type]
        if pretrained is not True:  # then the hub or the folder is not needed
            architecture = model["architecture"]
            sources = {"pretrained_cfg": model["config"] | {"source": None}, "checkpoint_path": None}
            options = model["arguments"] | options | sources
    else:
        config = _timm_config(name)
    if size and config.fixed_input_size:
        options["img_size"] = size
    if isinstance(pretrained, str):
        options["pretrained_cfg_overlay"] = {"file": weights_file(pretrained), "custom_load": False}
    require(
        pretrained is not True or config.has_weights,
        f"{name} has no pretrained weights. Set model.pretrained to false, or to a file.",
    )
    with watch_loading() as loads:
        try:
            return timm.create_model(architecture, pretrained=bool(pretrained), **options)
        except Exception as error:  # the hub's client and the file readers raise many kinds
            raise _cannot_create(name, pretrained, error) from error
        finally:  # also after an error, which says less than the counts do
            if loads and (isinstance(pretrained, str) or given in blueprint.timm_models):
                source = pretrained if isinstance(pretrained, str) else "The file of weights"
                require_fit(loads[-1], source, name, uses_head=not options.get("features_only"))


def timm_architecture(given: str, blueprint: Blueprint) -> str:
    """That of a model on the hub or in a folder is read from its config, which the blueprint then holds."""
    if not (name := _plain_name(given)).startswith(("hf-hub:", "local-dir:")):
        return name
    if given not in blueprint.timm_models:
        blueprint.timm_models[given] = _read_timm_model(name)
    return blueprint.timm_models[given]["architecture"]


def _plain_name(name: str) -> str:
    """timm's own models go by their short names, which need no network to be built."""
    if name.startswith("local-dir:"):
        return f"local-dir:{expand(name.removeprefix('local-dir:'))}"
    name = name.replace("hf_hub:", "hf-hub:")
    short = name.removeprefix("hf-hub:").removeprefix("timm/")
    is_own = short in timm.list_pretrained() or short in timm.list_models()
    return short if is_own or not name.startswith("hf-hub:") else name


def _read_timm_model(name: str) -> TimmModel:
    source, _, place = name.partition(":")
    try:
        if source == "hf-hub":
            config, architecture, arguments = load_model_config_from_hf(place)
        else:
            config, architecture, arguments = load_model_config_from_path(place)
        timm.models.PretrainedCfg(**config)
    except Exception as error:  # the hub's client raises many kinds
        raise UserError(
            f"model.backbone: cannot read a timm model's config.json from {name} ({short_reason(error)}). "
            "Check the name. Without a network, copy the model's files here and name local-dir:FOLDER."
        ) from error
    return json.loads(json.dumps({"architecture": architecture, "config": config, "arguments": arguments}))


def _timm_config(name: str) -> Any:
    try:
        if timm.is_model(name):
            return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:  # an unknown tag after the dot
        pass
    known = [*timm.list_models(), *timm.list_pretrained()]
    hint = " Write hf-hub:OWNER/NAME or local-dir:FOLDER." if "/" in name else suggest(name, known, 3)
    raise UserError(f"model.backbone: there is no model named {name}.{hint}")


def short_reason(error: Exception) -> str:
    first, *details = (str(error).strip() or type(error).__name__).splitlines()
    return (details[0].strip() if details and first.endswith(":") else first)[:200]


def _cannot_create(name: str, pretrained: bool | str, error: Exception) -> UserError:
    reason = short_reason(error)
    if isinstance(pretrained, str):
        return UserError(f"The weights in {pretrained} cannot be loaded into {name}: {reason}")
    if pretrained and name.startswith("local-dir:"):
        return UserError(f"The weights in {name} cannot be loaded: {reason}")
    if pretrained and not isinstance(error, TypeError | AssertionError):
        return UserError(
            f"Cannot download the weights of {name} ({reason}). Without a network, fetch the file elsewhere "
            "and pass --model.pretrained FILE, or train from scratch with --model.pretrained false."
        )
    return UserError(f"model.backbone: {name} cannot be built for this task and size: {reason}")


def read_weights(path: str, name: str) -> dict[str, Tensor]:
    file = weights_file(path)
    try:
        return timm.models.load_state_dict(file, weights_only=True)
    except Exception as error:
        raise _cannot_create(name, path, error) from error


def load_weights(net: nn.Module, path: str) -> None:
    weights = read_weights(path, name := type(net).__name__)
    try:
        keys = net.load_state_dict(weights, strict=False)
    except (RuntimeError, TypeError) as error:
        raise _cannot_create(name, path, error) from error
    require_fit(Loaded(net, keys), path, name)


def timm_input_spec(net: nn.Module) -> InputSpec:
    config = timm.data.resolve_model_data_config(net)
    return InputSpec(
        size=tuple(config["input_size"][1:]),
        crop=None if config["crop_mode"] == "squash" and config["crop_pct"] == 1 else config["crop_pct"],
        interpolation=config["interpolation"],
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
        crop_mode=config["crop_mode"],
    )


def timm_classes(net: Any) -> tuple[list[str], dict[str, int]]:
    """The names of a pretrained classifier's classes, and their aliases: numbers and WordNet ids."""
    numbers = [str(index) for index in range(net.num_classes)]
    names, aliases = numbers, {number: int(number) for number in numbers}
    if own_names := net.pretrained_cfg.get("label_names"):
        names = [own_names.get(n, n) for n in numbers] if isinstance(own_names, dict) else list(own_names)
    elif subset := infer_imagenet_subset(net):
        info = ImageNetInfo(subset)
        ids = info.label_names()
        first_words = [info.label_name_to_description(wnid).split(",")[0] for wnid in ids]
        uses = Counter(first_words)
        names = [w if uses[w] == 1 else f"{w} ({wnid})" for w, wnid in zip(first_words, ids, strict=True)]
        aliases |= {wnid: index for index, wnid in enumerate(ids)}
    return names, aliases


def is_clip_net(name: str) -> bool:
    from torchvision import models

    return name in models.list_models(models.video)


def create_clip_net(name: str, pretrained: bool | str) -> tuple[nn.Module, InputSpec]:
    """One of torchvision's 3-D nets, without its classifier."""
    from torchvision import models

    weights = models.get_model_weights(name)["DEFAULT"]
    try:
        net = models.get_model(name, weights=weights if pretrained is True else None)
    except OSError as error:
        raise _cannot_create(name, pretrained, error) from error
    if isinstance(pretrained, str):
        load_weights(net, pretrained)
    setattr(net, next(part for part in ("fc", "head", "classifier") if hasattr(net, part)), nn.Identity())
    own = weights.transforms()
    crop = own.crop_size[0] / min(own.resize_size)
    fps, frames = CLIPS.get(name.partition("_")[0], (15.0, 16))
    squashes = len(own.resize_size) == 2 and own.resize_size[0] == own.resize_size[1]
    mean, std, crop_mode = tuple(own.mean), tuple(own.std), "squash" if squashes else "center"
    return net, InputSpec(tuple(own.crop_size), crop, "bilinear", mean, std, fps, frames, crop_mode)

"""Networks by name, with their weights and their own preprocessing."""

from collections import Counter
from typing import Any

import timm
from timm.data import ImageNetInfo, infer_imagenet_subset
from torch import nn

from project.core.errors import UserError, require, suggest
from project.core.files import expand
from project.spec import InputSpec


def create_timm(name: str, pretrained: bool | str, size: tuple[int, int] | None, **options: Any) -> nn.Module:
    """A timm model with weights from the hub (`True`), from a file, or none (`False`)."""
    name = name.removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("timm/")
    config = _timm_config(name)
    if size and config.fixed_input_size:
        options["img_size"] = size
    if isinstance(pretrained, str):
        options["pretrained_cfg_overlay"] = {"file": _weights_file(pretrained), "custom_load": False}
    require(
        pretrained is not True or config.has_weights,
        f"{name} has no pretrained weights. Set model.pretrained to false, or to a file.",
    )
    try:
        return timm.create_model(name, pretrained=bool(pretrained), **options)
    except Exception as error:  # the hub's client and the file readers raise many kinds
        raise _cannot_create(name, pretrained, error) from error


def _timm_config(name: str) -> Any:
    try:
        if timm.is_model(name):
            return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:  # an unknown tag after the dot
        pass
    known = [*timm.list_models(), *timm.list_pretrained()]
    raise UserError(f"model.backbone: there is no model named {name}.{suggest(name, known, 3)}")


def _weights_file(path: str) -> str:
    require(expand(path).is_file(), f"model.pretrained must be true, false or a file; {path} does not exist.")
    return str(expand(path))


def _cannot_create(name: str, pretrained: bool | str, error: Exception) -> UserError:
    reason = (str(error).strip() or type(error).__name__).splitlines()[0][:200]
    if isinstance(pretrained, str):
        return UserError(f"The weights in {pretrained} cannot be loaded into {name}: {reason}")
    if pretrained and not isinstance(error, TypeError | AssertionError):
        return UserError(
            f"Cannot download the weights of {name} ({reason}). Without a network, fetch the file elsewhere "
            "and pass --model.pretrained FILE, or train from scratch with --model.pretrained false."
        )
    return UserError(f"model.backbone: {name} cannot be built for this task and size: {reason}")


def load_weights(net: nn.Module, path: str) -> None:
    file = _weights_file(path)
    try:
        net.load_state_dict(timm.models.load_state_dict(file, weights_only=True))
    except Exception as error:
        raise _cannot_create(type(net).__name__, path, error) from error


def timm_input_spec(net: nn.Module) -> InputSpec:
    config = timm.data.resolve_model_data_config(net)
    return InputSpec(
        size=tuple(config["input_size"][1:]),
        crop=None if config["crop_mode"] == "squash" and config["crop_pct"] == 1 else config["crop_pct"],
        interpolation=config["interpolation"],
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
    )


def timm_classes(net: Any) -> tuple[list[str], dict[str, int]]:
    """The names of a pretrained classifier's classes, and their aliases: numbers and WordNet ids."""
    numbers = [str(index) for index in range(net.num_classes)]
    names, aliases = numbers, {number: int(number) for number in numbers}
    if own_names := net.pretrained_cfg.get("label_names"):
        names = list(own_names)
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
    # Their Kinetics weights were scored on clips of 16 frames or more, at about 15 frames a second.
    return net, InputSpec(tuple(own.crop_size), crop, "bilinear", tuple(own.mean), tuple(own.std), 15.0, 16)

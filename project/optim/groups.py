"""Which parameters are frozen, decayed or slowed."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import groupby
from typing import Any

from torch import nn

from project.core.errors import UserError, require, suggest
from project.core.exports import optional

# A numbered block, such as `layer1.0` or `stages.2.layers.1`; or else a direct part, such as `embeddings`.
LAYER = re.compile(r"(\w+\.)*?\d+(\.(layers|blocks)\.\d+)?\.|\w+\.|")


def find_parts(model: nn.Module, patterns: Sequence[str]) -> list[nn.Module]:
    """The modules whose names match the shell patterns. A backbone's parts go by their own names too."""
    modules = dict(model.named_modules())
    modules |= {name.removeprefix("backbone.net."): module for name, module in modules.items()}
    modules |= {name.removeprefix("hf."): module for name, module in modules.items()}
    parts = []
    for pattern in patterns:
        found = [module for name, module in modules.items() if name and fnmatchcase(name, pattern)]
        with optional():
            from project.core.renames import common_name

            found = found or [
                modules[n] for n in modules if fnmatchcase(common_name(n), common_name(pattern))
            ]
        require(found, f"model.freeze: the model has no part named {pattern}.{suggest(pattern, modules, 3)}")
        parts += found
    return parts


def parameter_groups(
    model: nn.Module, no_decay: Sequence[str], by_layer: bool = False
) -> list[dict[str, Any]]:
    """Group the trainable parameters by whether they decay and whether they belong to the backbone.

    `no_decay` holds `norm`, `bias`, or shell patterns for parameter names. `by_layer` also divides the
    backbone, and gives each group a `depth`: the number of the backbone's layers that come after it.
    """
    depths = _depths(model) if by_layer else {}
    owners = dict(model.named_modules())
    groups: dict[tuple[bool, bool, int], list[nn.Parameter]] = {}
    unused = set(no_decay) - {"norm", "bias"}
    for name, parameter in model.named_parameters():
        owner, _, own_name = name.rpartition(".")
        matched = {pattern for pattern in no_decay if fnmatchcase(name, pattern)}
        unused -= matched
        exempt = (
            bool(matched)
            or ("bias" in no_decay and "bias" in own_name.split("_"))
            or ("norm" in no_decay and "Norm" in type(owners[owner]).__name__)
        )
        if parameter.requires_grad:
            key = name.startswith("backbone."), exempt, depths.get(parameter, 0)
            groups.setdefault(key, []).append(parameter)
    require(not unused, f"model.no_decay: no parameter matches {', '.join(sorted(unused))}. Try *NAME*.")
    require(groups, "Nothing is left to train: every parameter is frozen. Change model.freeze.")
    return [
        {"params": parameters, "backbone": backbone, "decays": not exempt}
        | ({"weight_decay": 0.0} if exempt else {})
        | ({"depth": depth} if by_layer else {})
        for (backbone, exempt, depth), parameters in sorted(groups.items())
    ]


def _depths(model: nn.Module) -> dict[nn.Parameter, int]:
    backbone = getattr(model, "backbone", None)
    if not isinstance(backbone, nn.Module):
        raise UserError("model.layer_decay needs a part of the model that is named backbone. Set it to 1.")
    net = getattr(backbone, "net", backbone)
    layers = _timm_layers(net) if hasattr(net, "group_matcher") else _layers_by_name(net)
    return {weight: depth for depth, layer in enumerate(reversed(layers)) for weight in layer}


def _timm_layers(net: nn.Module) -> list[list[nn.Parameter]]:
    from timm.models import group_parameters

    matcher = net.group_matcher(coarse=False)  # type: ignore[operator]
    return list(group_parameters(net, matcher, return_values=True).values())


def _layers_by_name(net: nn.Module) -> list[list[nn.Parameter]]:
    """In the order in which the net declares them. A norm on its own joins the layer before it."""
    weights = dict(net.named_parameters())
    wrappers = os.path.commonprefix(list(weights)).rfind(".") + 1  # noqa: RUF071
    layers: list[list[nn.Parameter]] = []
    for _, names in groupby(weights, lambda name: LAYER.match(name[wrappers:])[0]):  # type: ignore[index]
        layer = [weights[name] for name in names]
        if layers and all(weight.ndim < 2 for weight in layer):
            layers[-1] += layer
        else:
            layers.append(layer)
    return layers

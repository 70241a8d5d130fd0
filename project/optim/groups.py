"""Which parameters are frozen, decayed or slowed."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from torch import nn

from project.core.errors import require, suggest


def find_parts(model: nn.Module, patterns: Sequence[str]) -> list[nn.Module]:
    """The modules whose names match the shell patterns. A backbone's parts go by their own names too."""
    modules = dict(model.named_modules())
    modules |= {name.removeprefix("backbone.net."): module for name, module in modules.items()}
    parts = []
    for pattern in patterns:
        found = [module for name, module in modules.items() if name and fnmatchcase(name, pattern)]
        require(found, f"model.freeze: the model has no part named {pattern}.{suggest(pattern, modules, 3)}")
        parts += found
    return parts


def parameter_groups(model: nn.Module, no_decay: Sequence[str]) -> list[dict[str, Any]]:
    """Group the trainable parameters by whether they decay and whether they belong to the backbone.

    `no_decay` holds `norm`, `bias`, or shell patterns for parameter names.
    """
    owners = dict(model.named_modules())
    groups: dict[tuple[bool, bool], list[nn.Parameter]] = {}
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
            groups.setdefault((name.startswith("backbone."), exempt), []).append(parameter)
    require(not unused, f"model.no_decay: no parameter matches {', '.join(sorted(unused))}. Try *NAME*.")
    require(groups, "Nothing is left to train: every parameter is frozen. Change model.freeze.")
    return [
        {"params": parameters, "backbone": backbone, "decays": not exempt}
        | ({"weight_decay": 0.0} if exempt else {})
        for (backbone, exempt), parameters in sorted(groups.items())
    ]

"""Plain data has no tuples, paths, enums or tensors. An annotation tells which one a value stands for."""

from collections.abc import Mapping, Sequence
from enum import EnumType
from pathlib import Path
from typing import Any, get_args, get_origin

import numpy as np
import torch

from project.core.signatures import options

LISTS: dict[object, Any] = {tuple: tuple, set: set, torch.Tensor: torch.tensor, np.ndarray: np.array}


def as_declared(value: object, annotation: Any, default: object = None) -> object:
    forms: dict[Any, Any] = {
        get_origin(option) or option: option for option in [type(default), *options(annotation)]
    }
    if isinstance(value, list):
        held = next((get_args(forms[kind]) for kind in (list, Sequence, tuple) if kind in forms), ())
        items = [as_declared(item, held[0] if len(set(held) - {...}) == 1 else Any) for item in value]
        kinds = [kind for kind in LISTS if kind in forms and (kind is tuple or list not in forms)]
        return LISTS[kinds[0]](items) if kinds else items
    if isinstance(value, dict):
        keys, values = next((get_args(forms[k]) for k in (dict, Mapping) if k in forms), ()) or (Any, Any)
        return {_key(key, keys): as_declared(item, values) for key, item in value.items()}
    if isinstance(value, str) and str not in forms:
        for kind in forms:
            if kind in (Path, type(Path())):
                return Path(value).expanduser()
            if isinstance(kind, EnumType) and value in kind.__members__:
                return kind[value]
            if kind is torch.device:
                return torch.device(value)
            if kind is torch.dtype and isinstance(dtype := vars(torch).get(value.split(".")[-1]), kind):
                return dtype
    return value


def _key(key: object, annotation: Any) -> object:
    """Our YAML reads every key as text."""
    return int(key) if annotation is int and isinstance(key, str) and key.lstrip("-").isdecimal() else key

"""Loading a file of weights, and making sure that they are the net's own."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from torch import nn
from torch.nn.modules.module import _IncompatibleKeys, register_module_module_registration_hook

from project.core.errors import require, some
from project.core.files import expand


class Loaded(NamedTuple):
    net: nn.Module
    keys: _IncompatibleKeys


def weights_file(path: str) -> str:
    require(expand(path).is_file(), f"model.pretrained must be true, false or a file; {path} does not exist.")
    return str(expand(path))


@contextmanager
def watch_loading() -> Iterator[list[Loaded]]:
    """Note each load into a module that is made within the block. The outermost module comes last.

    timm renames and resizes a file's tensors, loads those that fit, and returns no word of the others.
    """
    loads: list[Loaded] = []

    def note(net: nn.Module, keys: _IncompatibleKeys) -> None:
        loads.append(Loaded(net, keys))

    def watch(parent: nn.Module, name: str, child: nn.Module) -> None:
        hooks.enter_context(parent.register_load_state_dict_post_hook(note))

    with ExitStack() as hooks:
        hooks.enter_context(register_module_module_registration_hook(watch))
        yield loads


def require_fit(loaded: Loaded, source: str, name: str, uses_head: bool = True) -> None:
    """Refuse weights that leave a part of the net empty, or that belong to a larger net."""
    classifiers = getattr(loaded.net, "pretrained_cfg", {}).get("classifier") or ()
    head = {_part(key) for key in ([classifiers] if isinstance(classifiers, str) else classifiers)}
    tensors = [key for key in loaded.net.state_dict() if not key.endswith("num_batches_tracked")]
    needed = [key for key in tensors if uses_head or _part(key) not in head]
    body = {_part(key) for key in needed} - head
    missing = [key for key in loaded.keys.missing_keys if key in needed]
    extra = [key for key in loaded.keys.unexpected_keys if key.endswith(".weight")]
    # timm builds some nets without their last layers. Any other module has a place for all of its own.
    foreign = [key for key in extra if _part(key) in body or not hasattr(loaded.net, "pretrained_cfg")]
    lacking = f" It lacks {some(missing, 2)}." if missing else ""
    left_over = f" It holds {len(extra)} layers that have no place, such as {extra[0]}." if extra else ""
    require(
        not missing and not foreign,
        f"{source} does not fit {name}: it fills {len(needed) - len(missing)} of {len(needed)} tensors."
        f"{lacking}{left_over} Set model.backbone to the net that it was saved from, or save that net's "
        "state_dict() alone, without a prefix. To start from one of your own runs, use init_from.",
    )


def _part(key: str) -> str:
    return key.partition(".")[0]

"""Reading a checkpoint without building the Python objects among a module's hyperparameters.

They are in the file for the module's own `load_from_checkpoint`. Our commands rarely need them.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

HYPERPARAMETERS = {"model": "hyper_parameters", "data": "datamodule_hyper_parameters"}
THEIR_TYPES = ("hparams_type", "datamodule_hparams_type")


class Unopened:
    """Stands in for any class, function or object that a file names. It does nothing."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def load_without(names: list[str], path: Path) -> dict[str, Any] | None:
    """The checkpoint with stand-ins for these names, or None if they are needed beyond hyperparameters."""
    with suppress(Exception), torch.serialization.safe_globals([(Unopened, name) for name in names]):
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        rest = [
            part for key, part in checkpoint.items() if key not in (*HYPERPARAMETERS.values(), *THEIR_TYPES)
        ]
        return None if holds_unopened(rest) else checkpoint
    return None


def holds_unopened(value: object) -> bool:
    if isinstance(value, dict):
        return holds_unopened([*value, *value.values()])
    if isinstance(value, list | tuple | set):
        return any(map(holds_unopened, value))
    return value is Unopened or isinstance(value, Unopened)

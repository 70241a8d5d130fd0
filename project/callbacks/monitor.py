"""Judging validations by one metric."""

from typing import Any, Literal

import pytorch_lightning as pl

from project.core.errors import SharedError, suggest

Mode = Literal["auto", "min", "max"]


def metric_value(trainer: pl.Trainer, name: str, key: str) -> float:
    exact = getattr(trainer.lightning_module, "latest", {})
    known: dict[str, Any] = {**trainer.callback_metrics, **exact}
    if name not in known:
        raise SharedError(
            f"{key}: no metric is named {name}.{suggest(name, known)} There are {', '.join(known)}."
        )
    return float(known[name])


def direction(name: str, mode: Mode) -> int:
    """1 where more is better, -1 where less is. `auto` minimises losses and errors."""
    if mode == "auto":
        return -1 if "loss" in name or "err" in name else 1
    return 1 if mode == "max" else -1


def validated_in_training(trainer: pl.Trainer) -> bool:
    return trainer.state.fn == "fit" and not trainer.sanity_checking

"""Judging validations by one metric."""

import re
from collections.abc import Iterable
from typing import Literal

import pytorch_lightning as pl

from project.core import ranks
from project.core.errors import SharedError, suggest
from project.core.protocols import Scored
from project.engine.internals import logged_metric

Mode = Literal["auto", "min", "max"]
LOWER_IS_BETTER = {"loss", "err", "error", "mae", "mse", "rmse", "perplexity"}
HIGHER_IS_BETTER = {"acc", "accuracy", "auc", "auroc", "dice", "f1", "iou", "miou", "precision", "recall"}
HIGHER_IS_BETTER |= {"edit", "map", "r2"}


def newest_metrics(trainer: pl.Trainer) -> dict[str, float]:
    """The newest value of all that has been logged. Reading them makes the host wait for the device."""
    logged = {name: float(value) for name, value in trainer.callback_metrics.items() if value.numel() == 1}
    model = trainer.lightning_module
    return logged | model.exact_metrics() if isinstance(model, Scored) else logged


def validation_loss(names: Iterable[str]) -> str | None:
    """The plainest of the names that mean it, such as `val_loss` or `loss/val`."""
    return min((name for name in names if {"val", "loss"} <= set(words(name))), key=len, default=None)


def words(name: str) -> list[str]:
    return re.split("[^a-z0-9]+", re.sub("valid(ation)?", "val", name.lower()))


def metric_value(trainer: pl.Trainer, name: str, key: str) -> float:
    """The first process's value, so that all decide alike. They must call this together."""
    known = ranks.gather(newest_metrics(trainer))[0]
    if name not in known:
        raise SharedError(
            f"{key}: no metric is named {name}.{suggest(name, known)} There are {', '.join(known) or 'none'}."
        )
    return known[name]


def direction(trainer: pl.Trainer, name: str, mode: Mode, key: str) -> int:
    """1 where more is better, -1 where less is."""
    higher = higher_is_better(trainer, name) if mode == "auto" else mode == "max"
    if higher is None:
        raise SharedError(
            f"Is more or less of {name} better? Set --{key}.mode to max or min. A metric of your own can say "
            "so itself, with its attribute higher_is_better."
        )
    return 1 if higher else -1


def higher_is_better(trainer: pl.Trainer, name: str) -> bool | None:
    """What the metric says, or else its name. None if neither tells."""
    model = trainer.lightning_module
    logged = getattr(logged_metric(trainer, name), "higher_is_better", None)
    higher = model.higher_is_better(name) if isinstance(model, Scored) else logged
    return higher_by_name(name) if higher is None else higher


def higher_by_name(name: str) -> bool | None:
    if LOWER_IS_BETTER.intersection(words(name)):  # first, because `dice_loss` is a loss
        return False
    return True if HIGHER_IS_BETTER.intersection(words(name)) else None


def validated_in_training(trainer: pl.Trainer) -> bool:
    return trainer.state.fn == "fit" and not trainer.sanity_checking

"""Judging validations by one metric."""

import re
from typing import Any, Literal

import pytorch_lightning as pl

from project.core.errors import SharedError, suggest

Mode = Literal["auto", "min", "max"]
LOWER_IS_BETTER = {"loss", "err", "error", "mae", "mse", "rmse", "perplexity"}
HIGHER_IS_BETTER = {"acc", "accuracy", "auc", "auroc", "dice", "f1", "iou", "miou", "precision", "recall"}


def metric_value(trainer: pl.Trainer, name: str, key: str) -> float:
    exact = getattr(trainer.lightning_module, "latest", {})
    known: dict[str, Any] = {**trainer.callback_metrics, **exact}
    if name not in known:
        raise SharedError(
            f"{key}: no metric is named {name}.{suggest(name, known)} There are {', '.join(known)}."
        )
    return float(known[name])


def direction(trainer: pl.Trainer, name: str, mode: Mode, key: str) -> int:
    """1 where more is better, -1 where less is. `auto` asks the metric, and then reads its name."""
    if mode != "auto":
        return 1 if mode == "max" else -1
    ask = getattr(trainer.lightning_module, "higher_is_better", None)
    if ask and (higher := ask(name)) is not None:
        return 1 if higher else -1
    words = set(re.split("[^a-z0-9]+", name.lower()))
    if words & LOWER_IS_BETTER:  # first, because `dice_loss` is a loss
        return -1
    if words & HIGHER_IS_BETTER:
        return 1
    raise SharedError(f"Is more or less of {name} better? Set --{key}.mode to max or min.")


def validated_in_training(trainer: pl.Trainer) -> bool:
    return trainer.state.fn == "fit" and not trainer.sanity_checking

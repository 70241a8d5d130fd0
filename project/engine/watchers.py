"""Lightning's parts that watch a metric, such as `EarlyStopping`: their direction, and their patience."""

import logging
from collections.abc import Iterator, Sequence

import pytorch_lightning as pl
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint

from project.callbacks.monitor import higher_by_name, higher_is_better, validated_in_training
from project.core.construct import Node, is_node
from project.core.errors import SharedError
from project.core.protocols import Checkpoint, callbacks_of
from project.core.signatures import is_a
from project.engine.merge import maker_of

log = logging.getLogger(__name__)


def fill_in_modes(callbacks: list[Node] | Node | None) -> None:
    """Lightning's default is to minimise. A config that names no mode gets that of the metric's name."""
    for node in filter(is_node, callbacks if isinstance(callbacks, list) else [callbacks or {}]):
        watches = is_a(maker_of(node), (EarlyStopping, ModelCheckpoint))
        if watches and higher_by_name(node["init_args"].get("monitor") or ""):
            node["init_args"].setdefault("mode", "max")


def early_stops(checkpoint: Checkpoint) -> list[dict[str, object]]:
    """The states of the callbacks that have ended the run."""
    return [state for state in checkpoint["callbacks"].values() if _has_stopped(state)]


def _has_stopped(state: object) -> bool:
    return isinstance(state, dict) and bool(state.get("stopping_reason"))


def has_more_patience(checkpoint: Checkpoint, callbacks: Sequence[pl.Callback]) -> bool:
    """Whether a callback that has ended the run would now wait longer."""
    stoppers = [callback for callback in callbacks if isinstance(callback, EarlyStopping)]
    states = [(stopper, checkpoint["callbacks"].get(stopper.state_key)) for stopper in stoppers]
    return any(_has_stopped(state) and stopper.patience > state["wait_count"] for stopper, state in states)


class Watchers(pl.Callback):
    """Questions a mode that goes against its metric, and lets today's patience beat a checkpoint's."""

    def __init__(self) -> None:
        self._warned: set[str] = set()

    def on_load_checkpoint(self, trainer: pl.Trainer, model: object, checkpoint: Checkpoint) -> None:
        for callback in callbacks_of(trainer):
            if isinstance(callback, EarlyStopping) and callback.state_key in checkpoint["callbacks"]:
                afresh = {
                    "patience": callback.patience,
                    "stopping_reason": 0,
                    "stopping_reason_message": None,
                }
                checkpoint["callbacks"][callback.state_key] |= afresh

    def on_train_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        for watcher, monitor in _minimising_wrongly(trainer):
            # A config states its mode. An object may only have been left with Lightning's default.
            if isinstance(watcher, EarlyStopping) and not hasattr(watcher, "_arguments"):
                raise SharedError(
                    f'EarlyStopping would minimise {monitor}, of which more is better. Give it mode="max". '
                    "If you do mean that, name it in the config, under trainer.callbacks, with mode: min."
                )

    def on_validation_end(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        for watcher, monitor in _minimising_wrongly(trainer) if validated_in_training(trainer) else ():
            warning = f"{type(watcher).__name__} minimises {monitor}, of which more is better."
            if warning not in self._warned:
                log.warning(f"{warning} Set its mode to max.")
            self._warned.add(warning)


def _minimising_wrongly(trainer: pl.Trainer) -> Iterator[tuple[object, str]]:
    watchers = [
        (c, c.monitor) for c in callbacks_of(trainer) if isinstance(c, EarlyStopping | ModelCheckpoint)
    ]
    plateaus = [(config.scheduler, config.monitor) for config in trainer.lr_scheduler_configs]
    for watcher, monitor in [*watchers, *plateaus]:
        if monitor and getattr(watcher, "mode", None) == "min" and higher_is_better(trainer, monitor):
            yield watcher, monitor

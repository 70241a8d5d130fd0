"""Lightning's Trainer, made to stop and continue exactly.

This file, loops.py, feed.py, loaders.py and logged.py extend Lightning's private parts.
tests/engine/test_private_parts.py fails if those move.
"""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.loggers import Logger
from pytorch_lightning.profilers import PassThroughProfiler

from project.core import signals
from project.core.checkpoint import AtomicCheckpointIO
from project.core.progress import Position
from project.core.protocols import Checkpoint
from project.core.sync_batchnorm import keep_activations_in_sync
from project.engine.loaders import LoaderConnector
from project.engine.loops import ExactFitLoop, PoolingEvaluationLoop


class Trainer(pl.Trainer):
    """Lightning's Trainer, with these differences.

    - It validates only between optimizer steps, and always after the last one. A whole number as
      `val_check_interval` counts optimizer steps, across the ends of epochs.
    - It calls `on_step_settled(trainer, module)` on callbacks once an optimizer step, its validation and
      the end of its epoch are all done. A checkpoint saved there continues exactly. `on_step_saved` follows.
    - It seeds every epoch and step, and on a resume brings the loader back to its place.
    - It divides iterable data among processes, and pools the means of `self.log` over them.
    - It defers stop signals to the `Checkpoints` callback, and writes checkpoints atomically.
    """

    fit_loop: ExactFitLoop
    _data_connector: LoaderConnector

    def __init__(self, **kwargs: Any) -> None:
        if isinstance(kwargs.get("val_check_interval"), int):
            kwargs["check_val_every_n_epoch"] = None
        kwargs["profiler"] = kwargs.get("profiler") or _NoProfiler()
        super().__init__(**kwargs)
        self.fit_loop = ExactFitLoop(self)
        self.validate_loop = PoolingEvaluationLoop.like(self.validate_loop)
        self.test_loop = PoolingEvaluationLoop.like(self.test_loop)
        self._data_connector = LoaderConnector(self)
        if self.strategy._checkpoint_io is None:
            self.strategy.checkpoint_io = AtomicCheckpointIO()
        keep_activations_in_sync(self)
        # Lightning's handlers stop in the middle of a step, and can leave other processes waiting.
        self._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]

    def fit(self, *args: Any, **kwargs: Any) -> None:
        with signals.deferred():
            super().fit(*args, **kwargs)

    @property
    def position(self) -> Position:
        return self.fit_loop.epoch_loop.position

    @property
    def data_wait(self) -> float:
        """Seconds spent waiting for training batches."""
        return self.fit_loop.epoch_loop.feed.waited

    def seed_setup(self, seed: int) -> None:
        """Let every `setup` hook begin with this seed, whatever has drawn random numbers before it."""
        self._data_connector.setup_seed = seed

    def use_folder(self, folder: Path, loggers: list[Logger]) -> None:
        """Name the run's folder. It is made only once the trainer's settings have been accepted."""
        self._default_root_dir, self.loggers = str(folder), loggers

    def checkpoint_contents(self) -> Checkpoint:
        """What `save_checkpoint` would write. All processes must call this together."""
        return self._checkpoint_connector.dump_checkpoint(weights_only=False)

    def stop(self, signal_number: int) -> None:
        """Let callbacks save, then leave `fit`. All processes must call this together."""
        self.fit_loop.epoch_loop.stop(signal_number)


class _NoProfiler(PassThroughProfiler):
    """Lightning's own starts a generator around each hook of each callback: a hundred in a step."""

    def profile(self, action_name: str) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()

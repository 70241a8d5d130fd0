import io
import logging
import re
import threading
import warnings
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from PIL import Image
from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.utilities import rank_zero_only
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard.summary import hparams

from project.callbacks.curves import group_curves
from project.core.errors import require
from project.core.files import writing
from project.core.text import printable

log = logging.getLogger(__name__)


class TensorBoard(TensorBoardLogger):
    """Events in `folder/tensorboard`, numbered as in metrics.csv. Those after `resume_step` are withdrawn."""

    def __init__(self, folder: Path, resume_step: int = 0) -> None:
        require(
            printable(str(folder)) == str(folder),
            f"TensorBoard cannot write to {folder}, whose name is not UTF-8. Name another run_dir.",
        )
        super().__init__(folder, name="", version="tensorboard", purge_step=resume_step + 1, max_queue=1000)
        self.folder = folder / "tensorboard"
        self.names: dict[str, None] = {}  # of all that has been logged, in order
        if not isinstance(threading.excepthook, _QuietWriter):
            threading.excepthook = _QuietWriter(threading.excepthook)

    @property
    def log_dir(self) -> str:
        return str(self.folder)

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        values = [
            Summary.Value(tag=name, simple_value=float(value))
            for name, value in metrics.items()
            if name != "epoch"
        ]
        self._write(Summary(value=values), (step or 0) + 1)
        self.names |= dict.fromkeys(name for name in metrics if name != "epoch" and "time/" not in name)

    def log_png(self, tag: str, png: bytes, step: int) -> None:
        width, height = Image.open(io.BytesIO(png)).size
        image = Summary.Image(height=height, width=width, colorspace=4, encoded_image_string=png)
        self._write(Summary(value=[Summary.Value(tag=tag, image=image)]), step)

    def log_settings(self, settings: dict[str, Any]) -> None:
        """Unlike `log_hyperparams`, this adds no made-up first point to each metric's curve."""
        plain = {name: v if isinstance(v, int | float) else printable(str(v)) for name, v in settings.items()}
        for summary in hparams(plain, dict.fromkeys(self.names, 0.0))[:2]:
            self._write(summary, 0)
        groups = {title: names for title, names in group_curves(list(self.names)).items() if len(names) > 1}
        charts = {
            title: ["Multiline", [f"{re.escape(n)}$" for n in names]] for title, names in groups.items()
        }
        self.experiment.add_custom_scalars({"Train and validation": charts})

    def _write(self, summary: Summary, step: int) -> None:
        with writing(self.folder):
            self.experiment.file_writer.add_summary(summary, step)

    def sync(self) -> None:
        with writing(self.folder):
            self.experiment.flush()

    def finalize(self, status: str) -> None:
        with suppress(OSError):  # the run's own last error says more
            super().finalize(status)

    def save(self) -> None:
        """Lightning's would write an hparams.yaml that repeats config.yaml."""


@dataclass
class _QuietWriter:
    """TensorBoard's thread hands a full disk on to the next write, and need not print a traceback too."""

    others: Callable[[threading.ExceptHookArgs], object]

    def __call__(self, failure: threading.ExceptHookArgs) -> None:
        in_writer = type(failure.thread).__module__.startswith("tensorboard.")
        if not (in_writer and isinstance(failure.exc_value, OSError)):
            self.others(failure)


def find_board(trainer: pl.Trainer) -> TensorBoard | None:
    boards = [logger for logger in trainer.loggers if isinstance(logger, TensorBoard)]
    return boards[0] if boards and trainer.is_global_zero else None


class Overview(pl.Callback):
    """Puts a run's settings and its model's graph in TensorBoard."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings, self._is_logged = settings, False

    def on_train_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        if (board := find_board(trainer)) and trainer.global_step == 0:
            make = getattr(model, "example_input", None)
            if isinstance(example := make() if callable(make) else model.example_input_array, torch.Tensor):
                _log_graph(board, model, example.to(model.device))

    def on_validation_end(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        if not trainer.sanity_checking:  # only now are the names of all metrics known
            self.on_train_end(trainer, model)

    def on_train_epoch_end(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        if not trainer.enable_validation:
            self.on_train_end(trainer, model)

    def on_train_end(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        if not self._is_logged and (board := find_board(trainer)):
            board.log_settings(self.settings)
        self._is_logged = True


def _log_graph(board: TensorBoard, model: pl.LightningModule, example: torch.Tensor) -> None:
    modes = [(module, module.training) for module in model.modules()]
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), torch.no_grad():
            traced = torch.jit.trace(model.eval(), example, check_trace=False, strict=False)  # allows a dict
            board.experiment.add_graph(traced, example)
    except Exception as error:  # a missing picture is no reason to lose a run
        log.info(f"TensorBoard gets no graph, because the model cannot be traced ({type(error).__name__}).")
    finally:
        for module, training in modes:
            module.training = training

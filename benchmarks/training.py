"""What `fit` costs beyond a bare loop, with its logging on. All loops train on noise from memory."""

import io
import itertools
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, ClassVar

import pytorch_lightning as pl
import rich
import timm
import torch
import torch.nn.functional as F
from pytorch_lightning.callbacks import LearningRateMonitor
from pytorch_lightning.loggers import CSVLogger, TensorBoardLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import MulticlassAccuracy

from benchmarks.measure import Row, command, listing, medians

CLASSES, WARMUP = 10, 2
_runs = itertools.count()


class Tiny(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(nn.Flatten(), nn.Linear(3 * 8 * 8, 32), nn.ReLU())


class Stamps(pl.Callback):
    """The start of each step. The time between two holds everything that a step brings with it."""

    times: ClassVar[list[float]] = []

    def on_train_batch_start(self, *args: Any) -> None:
        self.times.append(time.perf_counter())


class TakeTurns(pl.Callback):
    """Before each step of `fit`, takes one of a bare loop. Whole runs differ too much to show 3%."""

    bare: ClassVar[Iterator[None]]

    def on_train_batch_start(self, *args: Any) -> None:
        Stamps.times.append(time.perf_counter())
        next(TakeTurns.bare)


def _step_seconds(train: Callable[[], None]) -> Callable[[], float]:
    def trial() -> float:
        Stamps.times.clear()
        train()
        return (Stamps.times[-1] - Stamps.times[WARMUP]) / (len(Stamps.times) - 1 - WARMUP)

    return trial


def _noise(side: int, batch: int, steps: int) -> DataLoader[Any]:
    pixels = torch.randint(256, (batch * steps, 3, side, side), dtype=torch.uint8)
    return DataLoader(TensorDataset(pixels, torch.randint(CLASSES, (len(pixels),))), batch, shuffle=True)


def _normalised(pixels: torch.Tensor) -> torch.Tensor:
    return (pixels.contiguous(memory_format=torch.channels_last).float() - 114) / 58


@contextmanager
def unseen_terminal() -> Iterator[None]:
    """Progress bars are drawn, and so take their time, but nothing is shown."""
    rich.reconfigure(force_terminal=True, file=io.StringIO())
    try:
        with redirect_stdout(io.StringIO()):
            yield
    finally:
        rich.reconfigure()


def through_fit(scratch: Path, backbone: str, side: int, batch: int, steps: int, options: str = "") -> None:
    with unseen_terminal():
        command(
            f"fit --config image --model.backbone {backbone} --model.label_smoothing 0 --data SyntheticData "
            f"--data.shape [3,{side},{side}] --data.batch_size {batch} --data.samples {batch * steps} "
            f"--trainer.max_epochs 1 --trainer.limit_val_batches 0 --trainer.log_every_n_steps 50 {options} "
            f"--trainer.callbacks+ benchmarks.training.Stamps --run_dir {scratch}/{next(_runs)}"
        )


def bare_steps(net: nn.Module, loader: DataLoader[Any]) -> Iterator[None]:
    optimizer = torch.optim.AdamW(net.to(memory_format=torch.channels_last).parameters(), fused=True)
    for pixels, target in loader:
        optimizer.zero_grad()
        F.cross_entropy(net(_normalised(pixels)), target).backward()
        optimizer.step()
        yield


def bare_loop(net: nn.Module, loader: DataLoader[Any]) -> None:
    Stamps.times += [time.perf_counter() for _ in bare_steps(net, loader)]


class Plain(pl.LightningModule):
    """Logs loss, accuracy and rate as Lightning's documentation shows it."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net, self.accuracy = net, MulticlassAccuracy(CLASSES, average="micro")

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.net(_normalised(pixels))

    def make_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), fused=True)

    def training_step(self, batch: Any) -> torch.Tensor:
        logits = self(batch[0])
        loss = F.cross_entropy(logits, batch[1])
        self.accuracy(logits, batch[1])
        self.log("train/loss", loss, on_epoch=True, prog_bar=True)
        self.log("train/acc", self.accuracy, on_epoch=True, prog_bar=True)
        return loss

    def configure_optimizers(self) -> Any:
        optimizer = self.make_optimizer()
        cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 1000)
        return [optimizer], [{"scheduler": cosine, "interval": "step"}]


def plain_lightning(
    scratch: Path, model: Plain, loader: DataLoader[Any], timer: pl.Callback, **options: Any
) -> None:
    with unseen_terminal(), redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
        loggers, callbacks = [TensorBoardLogger(scratch), CSVLogger(scratch)], [timer, LearningRateMonitor()]
        pl.Trainer(devices=1, max_epochs=1, logger=loggers, callbacks=callbacks, **options).fit(model, loader)


def resnet_row(scratch: Path, steps: int = 80) -> Row:
    TakeTurns.bare = bare_steps(timm.create_model("resnet18", num_classes=CLASSES), _noise(160, 16, steps))
    Stamps.times.clear()
    options = "--trainer.log_every_n_steps 1 --trainer.callbacks+ benchmarks.training.TakeTurns"
    through_fit(scratch, "resnet18", 160, 16, steps, options)
    turns = [end - start for start, end in itertools.pairwise(Stamps.times[2 * WARMUP :])]
    bare, fit = turns[:-1:2], turns[1::2]
    rates = {"fit": 16 / statistics.median(fit), "bare loop": 16 / statistics.median(bare)}
    ratio = statistics.median(theirs / ours for theirs, ours in zip(bare, fit, strict=True))
    return Row("ResNet-18 training at 160 px", listing(rates, "a second", 1), ratio, 0.97)


def tiny_row(scratch: Path) -> Row:
    def tiny() -> nn.Module:
        return nn.Sequential(Tiny(), nn.Linear(32, CLASSES))

    loops = {
        "fit": lambda: through_fit(scratch, "benchmarks.training.Tiny", 8, 8, 500),
        "plain Lightning": lambda: plain_lightning(
            scratch, Plain(tiny()), _noise(8, 8, 500), Stamps(), accelerator="cpu"
        ),
        "bare loop": lambda: bare_loop(tiny(), _noise(8, 8, 500)),
    }
    cost = {
        name: 1000 * s
        for name, s in medians({name: _step_seconds(loop) for name, loop in loops.items()}, 11).items()
    }
    added = (cost["fit"] - cost["bare loop"]) / (cost["plain Lightning"] - cost["bare loop"])
    return Row("Cost added to a tiny model's step", listing(cost, "ms", 2), added, 0.7, at_most=True)


def run(scratch: Path) -> Iterator[Row]:
    yield resnet_row(scratch)
    yield tiny_row(scratch)

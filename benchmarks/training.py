"""What `fit` costs beyond a bare loop, with its logging on. All loops train on noise from memory."""

import io
import itertools
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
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


def through_fit(scratch: Path, backbone: str, side: int, batch: int, steps: int, log_every: int) -> None:
    rich.reconfigure(force_terminal=True, file=io.StringIO())  # so that the progress bar is drawn
    command(
        f"fit --config image --model.backbone {backbone} --model.label_smoothing 0 --data SyntheticData "
        f"--data.shape [3,{side},{side}] --data.batch_size {batch} --data.samples {batch * steps} "
        f"--trainer.max_epochs 1 --trainer.limit_val_batches 0 --trainer.log_every_n_steps {log_every} "
        f"--trainer.callbacks+ benchmarks.training.Stamps --run_dir {scratch}/{next(_runs)}"
    )
    rich.reconfigure()


def bare_loop(net: nn.Module, loader: DataLoader[Any]) -> None:
    optimizer = torch.optim.AdamW(net.to(memory_format=torch.channels_last).parameters(), fused=True)
    for pixels, target in loader:
        Stamps.times.append(time.perf_counter())
        optimizer.zero_grad()
        F.cross_entropy(net(_normalised(pixels)), target).backward()
        optimizer.step()


class Plain(pl.LightningModule):
    """Logs loss, accuracy and rate as Lightning's documentation shows it."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net, self.accuracy = net, MulticlassAccuracy(CLASSES, average="micro")

    def training_step(self, batch: Any) -> torch.Tensor:
        logits = self.net(_normalised(batch[0]))
        loss = F.cross_entropy(logits, batch[1])
        self.accuracy(logits, batch[1])
        self.log("train/loss", loss, on_epoch=True, prog_bar=True)
        self.log("train/acc", self.accuracy, on_epoch=True, prog_bar=True)
        return loss

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.parameters(), fused=True)
        cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 1000)
        return [optimizer], [{"scheduler": cosine, "interval": "step"}]


def plain_lightning(scratch: Path, net: nn.Module, loader: DataLoader[Any]) -> None:
    with (
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        loggers, callbacks = (
            [TensorBoardLogger(scratch), CSVLogger(scratch)],
            [Stamps(), LearningRateMonitor()],
        )
        pl.Trainer(accelerator="cpu", max_epochs=1, logger=loggers, callbacks=callbacks).fit(
            Plain(net), loader
        )


def run(scratch: Path) -> Iterator[Row]:
    def tiny() -> nn.Module:
        return nn.Sequential(Tiny(), nn.Linear(32, CLASSES))

    loops = {
        "fit": lambda: through_fit(scratch, "resnet18", 160, 16, 7, log_every=1),
        "bare loop": lambda: bare_loop(
            timm.create_model("resnet18", num_classes=CLASSES), _noise(160, 16, 7)
        ),
    }
    rates = {
        name: 16 / s
        for name, s in medians({name: _step_seconds(loop) for name, loop in loops.items()}).items()
    }
    yield Row(
        "ResNet-18 training at 160 px", listing(rates, "a second", 1), rates["fit"] / rates["bare loop"], 0.97
    )
    loops = {
        "fit": lambda: through_fit(scratch, "benchmarks.training.Tiny", 8, 8, 500, log_every=50),
        "plain Lightning": lambda: plain_lightning(scratch, tiny(), _noise(8, 8, 500)),
        "bare loop": lambda: bare_loop(tiny(), _noise(8, 8, 500)),
    }
    cost = {
        name: 1000 * s
        for name, s in medians({name: _step_seconds(loop) for name, loop in loops.items()}).items()
    }
    added = (cost["fit"] - cost["bare loop"]) / (cost["plain Lightning"] - cost["bare loop"])
    yield Row("Cost added to a tiny model's step", listing(cost, "ms", 2), added, 0.7, at_most=True)

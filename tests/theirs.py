"""Modules as people write them, with Lightning's other name. Each has traits that a run must put up with."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import lightning as L
import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch.cli import LRSchedulerCallable, OptimizerCallable
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Points(Dataset):
    def __init__(self, count, noise):
        self.x, self.noise = torch.randn(count, 3, generator=torch.Generator().manual_seed(count)), noise

    def __len__(self):
        return len(self.x)

    def __getitem__(self, row):
        return self.x[row] + self.noise * torch.rand(3), self.x[row].argmax()


class Data(L.LightningDataModule):
    def __init__(self, noise: float = 0.1, spawned: bool = False):
        super().__init__()
        self.save_hyperparameters()

    def train_dataloader(self):
        workers = {"num_workers": 1, "multiprocessing_context": "spawn"} if self.hparams.spawned else {}
        return DataLoader(Points(24, self.hparams.noise), 4, shuffle=bool(self.hparams.noise), **workers)

    def val_dataloader(self):
        return DataLoader(Points(8, 0), 4)


class Classifier(L.LightningModule):
    weights = None

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self(batch[0]), batch[1], self.weights)

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.training_step(batch, batch_idx))

    def configure_optimizers(self):
        return torch.optim.Adam([weight for weight in self.parameters() if weight.requires_grad], 0.05)


class Pooling(enum.Enum):
    MEAN = 1
    MAX = 2


@dataclass
class Shape:
    width: int = 2
    gain: float = 1.0
    names: list[str] = field(default_factory=list)


class Loose(Classifier):
    """Annotations that its defaults do not fit, and defaults that plain data cannot say."""

    def __init__(
        self,
        clip: float = None,  # noqa: RUF013
        decay: int = 0.01,
        limit: float = float("inf"),
        missing: float = float("nan"),
        name: int = "auto",
        kernels: list[int] = ((1, 2), (3, 4)),
        weights=torch.tensor([1.0, 2, 3]),  # noqa: B008
        pooling: Pooling = Pooling.MEAN,
        activation: Callable = F.relu,
        norm: Callable[..., nn.Module] = nn.Identity,
        shape: Shape = Shape(width=6),  # noqa: B008
        by_epoch: dict[int, float] | None = None,
        precision: torch.dtype = torch.float32,
        heads: dict[str, nn.Module] | None = None,
    ):
        super().__init__()
        self.save_hyperparameters()
        assert isinstance(kernels[0], tuple)
        assert (type(pooling), type(precision)) == (Pooling, torch.dtype)
        assert all(isinstance(epoch, int) for epoch in by_epoch or ())
        self.heads = nn.ModuleDict(heads)
        self.register_buffer("shares", weights / weights.sum())
        self.first, self.norm, self.last = (
            nn.Linear(3, shape.width),
            norm(shape.width),
            nn.Linear(shape.width, 3),
        )

    def forward(self, x):
        return self.last(self.hparams.activation(self.norm(self.first(x))) * self.hparams.shape.gain)


class Hydra(Classifier):
    """It is annotated with what its factories make."""

    def __init__(self, net: nn.Module, optimizer: torch.optim.Optimizer, scheduler: torch.optim.lr_scheduler):
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.net = net

    def configure_optimizers(self):
        optimizer = self.hparams.optimizer(params=self.parameters())
        if self.hparams.scheduler is None:
            return optimizer
        rates = {"scheduler": self.hparams.scheduler(optimizer=optimizer), "monitor": "val_loss"}
        return {"optimizer": optimizer, "lr_scheduler": rates}


class ForCli(Classifier):
    def __init__(self, width: int = 4, activation: Callable = F.gelu, **extra):
        super().__init__()
        self.activation, self.gain = activation, extra.get("gain", 1)
        self.first, self.last = nn.Linear(3, width), nn.Linear(width, 3)

    def forward(self, x):
        return self.last(self.activation(self.first(x))) * self.gain


class Injected(Classifier):
    def __init__(
        self,
        optimizer: OptimizerCallable = torch.optim.Adam,
        scheduler: LRSchedulerCallable = torch.optim.lr_scheduler.ConstantLR,
    ):
        super().__init__()
        self.net, self.optimizer, self.scheduler = nn.Linear(3, 3), optimizer, scheduler

    def configure_optimizers(self):
        optimizer = self.optimizer(self.parameters())
        return {"optimizer": optimizer, "lr_scheduler": self.scheduler(optimizer)}


class Scaler:
    def fit(self, values):
        self.mean = np.mean(values, 0)
        return self


class Fitted(Classifier):
    """Its arguments are made in Python."""

    def __init__(self, scaler, weights, offsets, folder=Path("a")):
        super().__init__()
        self.save_hyperparameters()
        self.net, self.weights = nn.Linear(3, 3), weights
        self.shift = torch.from_numpy(scaler.mean + offsets).float()
        self.file = folder / "notes.txt"

    def forward(self, x):
        return self.net(x - self.shift)


def fitted():
    return Fitted(Scaler().fit(np.eye(3)), torch.tensor([1.0, 2, 3]), np.arange(3.0), Path("b"))


class FromArgparse(Classifier):
    def __init__(self, args):
        super().__init__()
        self.save_hyperparameters(args)
        self.net = nn.Linear(3, args.width)


class Finetuned(Classifier):
    def __init__(self):
        super().__init__()
        self.backbone, self.head = nn.Sequential(nn.Linear(3, 4), nn.Tanh()), nn.Linear(4, 3)

    def forward(self, x):
        return self.head(self.backbone(x))


class Thaws(Finetuned):
    """It unfreezes by itself, once."""

    def on_train_start(self):
        self.backbone.requires_grad_(False)

    def on_train_epoch_start(self):
        if self.current_epoch == 1:
            self.backbone.requires_grad_(True)


class Decays(Finetuned):
    """What it does at an epoch's end must be done once."""

    def on_train_epoch_end(self):
        self.head.weight.data *= 0.5

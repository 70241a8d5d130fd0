"""Ordinary Lightning code, as users bring it. It imports nothing of ours."""

import os
import random
import signal
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset
from torchmetrics import MeanAbsoluteError, R2Score


class Line(Dataset):
    """y = x · (1, 2, 3), under noise from each of the three global generators."""

    def __init__(self, count, noise=0.0, fresh_noise=False):
        self.x = torch.randn(count, 3, generator=torch.Generator().manual_seed(count))
        self.noise, self.fresh_noise = noise, fresh_noise

    def __len__(self):
        return len(self.x)

    def __getitem__(self, row):
        noise = random.random() + np.random.rand() + torch.rand(()).item() - 1.5
        noise += np.random.default_rng().random() if self.fresh_noise else 0
        return self.x[row] + self.noise * noise, self.x[row] @ torch.tensor([1.0, 2, 3])


class LineData(pl.LightningDataModule):
    def __init__(
        self,
        noise=0.1,
        shuffle=True,
        workers=0,
        persistent=False,
        own_generator=False,
        fresh_noise=False,
        root="",
    ):
        super().__init__()
        self.save_hyperparameters()

    def setup(self, stage):
        self.train_set, self.val_set = Line(24, self.hparams.noise, self.hparams.fresh_noise), Line(10)

    def train_dataloader(self):
        settings = self.hparams
        return DataLoader(
            self.train_set,
            4,
            shuffle=settings.shuffle,
            num_workers=settings.workers,
            persistent_workers=settings.persistent,
            generator=torch.Generator().manual_seed(1) if settings.own_generator else None,
        )

    def val_dataloader(self):
        return DataLoader(self.val_set, 4)

    test_dataloader = predict_dataloader = val_dataloader


class Regression(pl.LightningModule):
    def __init__(
        self, lr=0.05, dropout=0.2, scheduler=None, widths=(3, 8), activation=nn.Tanh, notes=Path("a")
    ):
        super().__init__()
        self.save_hyperparameters()
        assert isinstance(widths, tuple)
        self.net = nn.Sequential(
            nn.Linear(*widths), activation(), nn.Dropout(dropout), nn.Linear(widths[1], 1)
        )
        self.train_mae, self.explained = MeanAbsoluteError(), R2Score()
        self.register_buffer("mask", torch.full((2,), -torch.inf))

    def forward(self, x):
        return self.net(x).squeeze(1)

    def training_step(self, batch, batch_idx):
        x, y = batch
        said = self(x)
        loss = F.mse_loss(said, y)
        self.train_mae.update(said, y)
        self.log("train_loss", loss, on_epoch=True)
        self.log("train_mae", self.train_mae, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        self.explained.update(self(batch[0]), batch[1])
        self.log_dict({"val_loss": F.mse_loss(self(batch[0]), batch[1]), "explained": self.explained})

    def test_step(self, batch, batch_idx):
        self.log("held_out", F.mse_loss(self(batch[0]), batch[1]))

    def predict_step(self, batch, batch_idx):
        return {"y": self(batch[0])}

    def configure_optimizers(self):
        optimizer, kinds = torch.optim.Adam(self.parameters(), self.hparams.lr), torch.optim.lr_scheduler
        match self.hparams.scheduler:
            case "one_cycle":
                scheduler = kinds.OneCycleLR(optimizer, 0.1, self.trainer.estimated_stepping_batches)
                return [optimizer], [{"scheduler": scheduler, "interval": "step"}]
            case "plateau":
                scheduler = kinds.ReduceLROnPlateau(optimizer, patience=0, threshold=0.5)
                return [optimizer], [{"scheduler": scheduler, "monitor": "train_loss_epoch"}]
            case "epochs":
                return [optimizer], [kinds.MultiStepLR(optimizer, [1, 2])]
        return optimizer


class Gan(pl.LightningModule):
    """Two optimizers by hand, its own loader, and no validation."""

    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.generator = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))
        self.critic = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 1))

    def train_dataloader(self):
        return DataLoader(Line(24, 0.1), 4, True)

    def training_step(self, batch):
        real = batch[0]
        for name, optimizer in zip(("g_loss", "d_loss"), self.optimizers(), strict=True):
            with self.toggled_optimizer(optimizer):
                score = self.critic(self.generator(torch.randn(len(real), 2)))
                both = -score if name == "g_loss" else torch.cat([score, -self.critic(real)])
                loss = F.softplus(both).mean()
                optimizer.zero_grad()
                self.manual_backward(loss)
                optimizer.step()
            self.log(name, loss)

    def configure_optimizers(self):
        return [
            torch.optim.Adam(net.parameters(), lr)
            for net, lr in ((self.generator, 0.01), (self.critic, 0.02))
        ]


class Text(IterableDataset):
    """Windows of a cycle of tokens, from random places."""

    def __init__(self, windows, divides_itself=False):
        self.windows, self.divides_itself = windows, divides_itself

    def __iter__(self):
        rank = int(os.environ.get("RANK", 0)) if self.divides_itself else 0
        for number in range(self.windows + 4 * rank):
            yield {"tokens": (random.randrange(7) + torch.arange(5)) % 7, "number": 1000 * rank + number}


class LanguageModel(pl.LightningModule):
    def __init__(self, windows=24, divides_itself=False):
        super().__init__()
        self.text = Text(windows, divides_itself)
        self.embed, self.rnn, self.out = nn.Embedding(7, 8), nn.GRU(8, 8, batch_first=True), nn.Linear(8, 7)

    def train_dataloader(self):
        return DataLoader(self.text, 4)

    def val_dataloader(self):
        return [DataLoader(Text(4), 4), DataLoader(Text(8), 4)]

    def loss(self, tokens):
        return F.cross_entropy(self.out(self.rnn(self.embed(tokens[:, :-1]))[0]).mT, tokens[:, 1:])

    def training_step(self, batch, batch_idx):
        if Path("numbers").is_dir():
            with Path(f"numbers/{self.global_rank}").open("a") as file:
                print(*batch["number"].tolist(), file=file)
        self.log("loss", loss := self.loss(batch["tokens"]))
        return loss

    def validation_step(self, batch, batch_idx, dataloader_idx):
        self.log("valid/perplexity", self.loss(batch["tokens"]).exp())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)


class Stop(pl.Callback):
    """Sends SIGTERM where the variable STOP says, such as `train 5`, in batches since the run began."""

    def on_train_batch_start(self, trainer, *_, place="train"):
        if os.environ.get("STOP") == f"{place} {trainer.fit_loop.total_batch_idx + 1}":
            os.kill(os.getpid(), signal.SIGTERM)

    def on_validation_batch_start(self, trainer, *_):
        self.on_train_batch_start(trainer, place="val")


OPTIONS = "--trainer.accelerator cpu --trainer.max_epochs 3 --trainer.log_every_n_steps 2"
STOPPABLE = f"{OPTIONS} --trainer.logger false --trainer.callbacks+ tests.plain.Stop"
REGRESSION = "--model tests.plain.Regression --data tests.plain.LineData"
GAN = "--model tests.plain.Gan"
LANGUAGE = "--model tests.plain.LanguageModel"

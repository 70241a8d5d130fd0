"""Training as a script or a notebook does it: objects and a Trainer, without a config."""

import json
import os
from functools import partial
from pathlib import Path

import pytorch_lightning as pl
import torch

import project
from project.data import ImageData
from project.models import ImageClassifier
from tests.parts import Plain

TRAINERS = {"ours": project.Trainer, "stock": pl.Trainer}


class Names(pl.Callback):
    """Notes the samples that this process trains and validates on."""

    def __init__(self):
        self.seen = {"train": [], "val": []}

    def on_train_batch_start(self, trainer, model, batch, *_):
        self.seen["train"] += map(trainer.datamodule.index.name, batch["index"].tolist())

    def on_validation_batch_start(self, trainer, model, batch, *_):
        self.seen["val"] += map(trainer.datamodule.index.name, batch["index"].tolist())


def make_trainer(kind, *callbacks, **options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    options = {"accelerator": "cpu", "num_sanity_val_steps": 0, "max_epochs": 1, **quiet, **options}
    return TRAINERS[kind](callbacks=list(callbacks), enable_model_summary=False, **options)


def make_model(**options):
    pl.seed_everything(0, verbose=False)
    return ImageClassifier(backbone=Plain(), optimizer=partial(torch.optim.SGD, lr=0.5), **options)


def train_and_report(kind, root):
    """One epoch with a global batch of 6. Each process leaves what it saw, and its results."""
    processes, names = int(os.environ.get("WORLD_SIZE", 1)), Names()
    trainer = make_trainer(kind, names, devices=processes, strategy="ddp" if processes > 1 else "auto")
    model = make_model()
    pl.seed_everything(0, verbose=False)  # as DDP does, before the head is built
    trainer.fit(model, ImageData(8, root=root, batch_size=6 // processes))
    results = {"loss": trainer.callback_metrics["val/loss"].item(), "bias": model.classifier.bias.tolist()}
    Path(f"{trainer.global_rank}of{processes}.json").write_text(json.dumps(names.seen | results))

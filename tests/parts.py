"""Classes that the tests' configs name."""

import os
import signal
import time
from pathlib import Path

import pytorch_lightning as pl
import torch
from torch import nn

from project.data import ImageData


class Plain(nn.Sequential):
    """A backbone without BatchNorm."""

    def __init__(self, width: int = 4):
        super().__init__(nn.Conv2d(3, width, 3), nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten())


class Invert:
    def __call__(self, pixels):
        return 255 - pixels


class Trouble(pl.Callback):
    """Does what the variable TROUBLE says, such as `SIGTERM train 5`, so that the config stays the same."""

    def strike(self, trainer, place):
        what, where, step, *rank = os.environ.get("TROUBLE", "- - 0").split()
        if (where, int(step)) != (place, trainer.global_step) or int(*rank or "0") != trainer.global_rank:
            return
        if what == "crash":
            raise ZeroDivisionError
        if what == "nan":
            trainer.lightning_module.classifier.bias.data.fill_(torch.nan)
        elif what == "drift":
            trainer.lightning_module.classifier.bias.data += 1
        elif what == "job":  # as a scheduler does it; the test has given the run a process group of its own
            os.killpg(0, signal.SIGTERM)
            time.sleep(1)
        elif what == "memory":
            torch.empty(2**60, dtype=torch.uint8)
        else:
            for name in what.split("+"):
                os.kill(os.getpid(), signal.Signals[name])

    def on_train_batch_start(self, trainer, *_):
        self.strike(trainer, "train")

    def on_validation_batch_start(self, trainer, *_):
        self.strike(trainer, "val")


class Witness(pl.Callback):
    """Saves what each process has trained on, and the weights at the start of each epoch."""

    def __init__(self):
        self.seen = {"rows": [], "inputs": [], "weights": [], "decays": [], "fresh_optimizer": []}

    def on_train_epoch_start(self, trainer, model):
        self.seen["weights"].append({name: value.clone() for name, value in model.state_dict().items()})

    def on_train_batch_end(self, trainer, model, outputs, batch, batch_idx):
        self.seen["rows"].append(batch["index"].tolist())
        self.seen["inputs"].append(batch["input"])

    def on_before_optimizer_step(self, trainer, model, optimizer):
        self.seen["decays"].append(sorted({group["weight_decay"] for group in optimizer.param_groups}))
        self.seen["fresh_optimizer"].append(not optimizer.state)

    def on_train_end(self, trainer, model):
        torch.save(self.seen, Path(trainer.default_root_dir) / f"seen{trainer.global_rank}.pt")


def seen(run_dir, rank=0):
    return torch.load(Path(run_dir) / f"seen{rank}.pt")


class NoSharedMemory(ImageData):
    """Its workers die as they do in a container whose /dev/shm is full."""

    def load(self, row, training):
        if torch.utils.data.get_worker_info():
            raise RuntimeError("unable to write to file </torch_1_2_0>: No space left on device (28)")
        return super().load(row, training)

"""The range test: a short run in which the learning rate grows with every step.

Lightning's Tuner needs an `lr` attribute on the module, takes one optimizer, and gives all groups one rate.
"""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytorch_lightning as pl
from numpy.typing import NDArray
from pytorch_lightning.callbacks import Checkpoint, EarlyStopping, StochasticWeightAveraging
from pytorch_lightning.loggers.logger import DummyLogger

from project.callbacks.figures import new_figure, to_png
from project.callbacks.monitor import newest_metrics, words
from project.callbacks.schedule import Schedule
from project.core.errors import require
from project.core.progress import ends_step, global_batch_size
from project.core.protocols import callbacks_of
from project.engine.assemble import make_trainer
from project.engine.config import Config, flatten
from project.engine.parts import build_parts, prepare_for_training

RATES = np.geomspace(1e-6, 10, 106)  # fifteen steps for each factor of ten
SMOOTHING = 9  # steps
DIVERGED = 3  # the loss has risen above its least by this many times its first value
UNWANTED = (Checkpoint, EarlyStopping, Schedule, StochasticWeightAveraging)


class RangeTest(pl.Callback):
    """Sets the rates and notes the losses. All groups keep their ratio to the first optimizer's rate."""

    def __init__(self) -> None:
        self.losses: list[float] = []
        self._batches: list[float] = []

    def on_train_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        self.base = trainer.optimizers[0].defaults.get("lr")
        require(self.base, "lr_find needs an optimizer whose lr is above 0.")
        groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
        self._ratios = [(group, float(group.get("initial_lr", group["lr"]) / self.base)) for group in groups]
        if model.automatic_optimization:  # a scheduler may wait for a validation, or run out of steps
            trainer.strategy.lr_scheduler_configs = []

    def on_train_batch_start(self, trainer: pl.Trainer, model: object, batch: object, batch_idx: int) -> None:
        self.batch_size = global_batch_size(trainer, batch)
        for group, ratio in self._ratios:
            group["lr"] = float(RATES[len(self.losses)]) * ratio

    def on_train_batch_end(
        self, trainer: pl.Trainer, model: object, outputs: object, batch: object, batch_idx: int
    ) -> None:
        if isinstance(outputs, dict) and "loss" in outputs:  # Lightning has divided it by the batches
            self._batches.append(float(outputs["loss"].detach().mean()) * trainer.accumulate_grad_batches)
        elif not trainer.lightning_module.automatic_optimization:
            logged = [value for name, value in newest_metrics(trainer).items() if "loss" in words(name)]
            require(logged, "lr_find needs a training_step that returns its loss, or logs it as `loss`.")
            self._batches.append(sum(logged))
        if self._batches and ends_step(trainer, batch_idx):
            self.losses.append(loss := float(np.mean(self._batches)))
            self._batches = []
            worst = min(self.losses) + DIVERGED * np.abs(self.losses[:SMOOTHING]).max()
            trainer.should_stop = len(self.losses) == len(RATES) or not (np.isfinite(loss) and loss <= worst)


@dataclass(frozen=True)
class Finding:
    rates: NDArray[np.float64]  # in the config's terms
    losses: NDArray[np.float64]
    key: str | None  # the one that sets the rate

    def smoothed(self) -> NDArray[np.float64]:
        """Centred, since a running mean would lag behind, and so favour rates that are too high."""
        padded = np.pad(self.losses, SMOOTHING // 2, mode="edge")
        return np.convolve(padded, np.ones(SMOOTHING) / SMOOTHING, mode="valid")

    def suggestion(self) -> float | None:
        """A fifth of the rate with the least loss, at which training is about to break down."""
        losses, start = self.smoothed(), self.losses[: 2 * SMOOTHING]
        has_fallen = losses.argmin() > SMOOTHING and losses.min() < start.mean() - start.std()
        return float(f"{self.rates[losses.argmin()] / 5:.1g}") if has_fallen else None

    def draw(self) -> bytes:
        with new_figure(7, 4.2) as figure:
            axes = figure.add_subplot(xscale="log", xlabel=self.key or "learning rate", ylabel="loss")
            axes.xaxis.set_major_formatter("{x:g}")  # the usual labels are TeX, which stays text here
            axes.xaxis.set_minor_formatter("")
            axes.plot(self.rates, self.losses, ".", color="C0", alpha=0.35, label="each step")
            axes.plot(self.rates, self.smoothed(), color="C0", label="smoothed")
            if rate := self.suggestion():
                axes.axvline(rate, color="C1", label=f"suggested: {rate:g}")
            low, high = self.losses.min(), self.losses[: 2 * SMOOTHING].max()
            axes.set_ylim(low - 0.05 * (high - low), high + 0.3 * (high - low))  # without the divergence
            axes.grid(alpha=0.3)
            axes.legend(frameon=False)
            return to_png(figure)


def lr_find(config: Config) -> Finding:
    if (arguments := (config["model"] or {}).get("init_args", {})).get("unfreeze_at_epoch"):
        arguments["unfreeze_at_epoch"] = 1  # the rate must suit all that will ever train
    model, data = build_parts(config)
    callbacks = [*prepare_for_training(config, model, data), test := RangeTest()]
    unlimited = dict.fromkeys(("min_epochs", "min_steps", "max_time", "val_check_interval"))
    limits = {"max_epochs": len(RATES), "max_steps": -1, "limit_val_batches": 0, **unlimited}
    trainer = make_trainer(config, model, callbacks, True, **limits, logger=DummyLogger())
    require(trainer.world_size == 1, "lr_find runs on one process. Set --trainer.devices 1.")
    trainer.callbacks = [c for c in callbacks_of(trainer) if not isinstance(c, UNWANTED)]  # type: ignore[attr-defined]
    with TemporaryDirectory() as folder:
        trainer.use_folder(Path(folder), trainer.loggers)
        trainer.fit(model, datamodule=data)
    losses = np.array([loss for loss in test.losses if np.isfinite(loss)])
    require(len(losses) > 1, "The loss is not finite even at the lowest rate. Check the data and the model.")
    reference = flatten(config).get("schedule.reference_batch") or test.batch_size
    return Finding(RATES[: len(losses)] * reference / test.batch_size, losses, _rate_key(config, test.base))


def _rate_key(config: Config, rate: object) -> str | None:
    keys = (key for key, value in flatten(config["model"], "model").items() if value == rate)
    return next((key for key in keys if "lr" in words(key) or "learning_rate" in key), None)

"""Fitting a temperature, or a threshold for each tag, to the validation split.

Training never sees the result. A checkpoint holds it beside the weights, and it is folded into the class
layer when the checkpoint is loaded for use. So `predict`, `test` and ONNX need know nothing of it.
"""

import logging

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.types import STEP_OUTPUT
from torch import Tensor, nn

from project.callbacks.monitor import validated_in_training
from project.core import ranks
from project.core.errors import require
from project.core.protocols import Checkpoint
from project.models.steps import tensors_of
from project.spec import BLANK

log = logging.getLogger(__name__)
TEMPERATURES = torch.logspace(-1, 1, 101)
THRESHOLDS = torch.tensor(sorted(range(-60, 61), key=abs)) / 10  # logits; of equals, the nearest to 0 wins
PLACES = 1024  # of a sample's steps or pixels, at most
AT_ONCE = 2**16  # logits


class Calibration(pl.Callback):
    """Sums how well each candidate does, which takes the same memory for any number of samples."""

    def __init__(self, class_layer: str) -> None:
        self.class_layer = class_layer
        self.fitted: dict[str, float | list[float]] = {}
        self._sums: Tensor | None = None

    def on_fit_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        self._kind = model.data_spec.label_kind  # type: ignore[union-attr]
        require(self._kind != "none", "model.calibrate needs classes or tags. Set it to false.")
        layer = dict(model.named_modules()).get(self.class_layer)
        require(
            isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d) and layer.bias is not None,
            f"model.calibrate needs a linear layer with a bias, named {self.class_layer}. Set it to false.",
        )

    def on_validation_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        self._sums = None

    def on_validation_batch_end(
        self, trainer: pl.Trainer, model: object, outputs: STEP_OUTPUT, *args: object
    ) -> None:
        if (
            not (validated_in_training(trainer) and (scored := tensors_of(outputs)))
            or self._kind == "numbers"
        ):
            return
        logits, target = scored[0].movedim(1, -1), scored[1]
        stride = max(logits.shape[1:-1].numel() // PLACES, 1)
        logits = logits.flatten(0, -2)
        logits, target = logits[::stride].float(), target.reshape(len(logits), -1)[::stride]
        rows, count = max(AT_ONCE // logits.shape[1], 1), _tag_counts if self._kind == "tags" else _losses
        for part in map(count, logits.split(rows), target.split(rows)):
            self._sums = part if self._sums is None else self._sums + part

    def on_validation_epoch_end(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        if not validated_in_training(trainer):
            return
        own = None if self._sums is None else self._sums.cpu().double()
        if not (parts := [part for part in ranks.gather(own) if part is not None]):
            return
        sums = torch.stack(parts).sum(0)
        self.fitted = _best_thresholds(*sums) if self._kind == "tags" else _best_temperature(*sums)

    def on_train_end(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        if self.fitted:
            what = (
                "thresholds" if self._kind == "tags" else f"a temperature of {self.fitted['temperature']:.2f}"
            )
            log.info(f"Calibrated on the validation split: last.ckpt predicts with {what}.")

    def on_save_checkpoint(self, trainer: pl.Trainer, model: object, checkpoint: Checkpoint) -> None:
        checkpoint["calibration"] = self.fitted

    def on_load_checkpoint(self, trainer: pl.Trainer, model: object, checkpoint: Checkpoint) -> None:
        self.fitted = checkpoint.get("calibration", {})


def calibrated_weights(checkpoint: Checkpoint, class_layer: str) -> dict[str, Tensor]:
    weights = checkpoint["state_dict"].copy()
    if fitted := checkpoint.get("calibration"):
        weight, bias = f"{class_layer}.weight", f"{class_layer}.bias"
        temperature = fitted.get("temperature", 1)
        thresholds = weights[bias].new_tensor(fitted.get("thresholds", 0.0))
        weights[weight] = weights[weight] / temperature
        weights[bias] = weights[bias] / temperature - thresholds
    return weights


def _losses(logits: Tensor, target: Tensor) -> Tensor:
    """(3, temperatures): the summed loss of the labels, that of all classes alike, and the samples."""
    losses = -(logits / TEMPERATURES.to(logits.device)[:, None, None]).log_softmax(2)
    own = losses.take_along_dim(target.clamp(min=0).long()[None], 2)[..., 0]
    return (torch.stack([own, losses.mean(2), torch.ones_like(own)]) * (target.T != BLANK)).sum(2)


def _best_temperature(of_labels: Tensor, of_all: Tensor, samples: Tensor) -> dict[str, float | list[float]]:
    doubt = 1 / (samples + 2)  # Platt's: no number of right answers proves certainty
    losses = (1 - doubt) * of_labels + doubt * of_all
    return {"temperature": float(TEMPERATURES[losses.argmin()])} if losses.min() > 0 else {}


def _tag_counts(logits: Tensor, target: Tensor) -> Tensor:
    """(3, thresholds, K): how often each tag would be hit, true and predicted."""
    said = (logits > THRESHOLDS.to(logits.device)[:, None, None]) & (target != BLANK)
    true = (target > 0.5).expand_as(said)
    return torch.stack([said & true, true, said]).sum(2)


def _best_thresholds(hits: Tensor, true: Tensor, said: Tensor) -> dict[str, float | list[float]]:
    f1 = 2 * hits / (true + said).clamp(min=1)
    return {"thresholds": THRESHOLDS[f1.argmax(0)].tolist()}

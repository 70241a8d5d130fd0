"""What a model scores that gives every sample the same answer."""

import logging

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.types import STEP_OUTPUT
from torch import Tensor

from project.core import ranks
from project.models.steps import tensors_of
from project.models.tally import Tally
from project.models.task import Task
from project.spec import DataSpec

log = logging.getLogger(__name__)


class ConstantGuess(pl.Callback):
    """Scores the guess on the first evaluation that it sees, and warns of a run that has not beaten it.

    The scores join the task's `latest`, under names such as `guess/val/acc`.
    """

    def __init__(self) -> None:
        self._tally: Tally | None = None
        self._has_guessed = False

    def on_validation_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        is_due = not (self._has_guessed or trainer.sanity_checking)
        if is_due and isinstance(model, Task) and (guess := constant_output(model.data_spec)) is not None:
            self._guess, self._tally = guess.to(model.device), model.scorekeeper.new_tally()

    def on_validation_batch_end(
        self, trainer: pl.Trainer, model: object, outputs: STEP_OUTPUT, *args: object
    ) -> None:
        if self._tally and (scored := tensors_of(outputs)) and scored[0].shape[1:2] == self._guess.shape:
            logits = self._guess.expand_as(scored[0].movedim(1, -1)).movedim(-1, 1)
            self._tally.update_scores(list(self._tally.scores), logits.contiguous(), scored[1])
            self._has_guessed = True

    def on_validation_epoch_end(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        if self._tally and isinstance(model, Task) and ranks.anyone(self._has_guessed):
            split, self._has_guessed = "test" if trainer.testing else "val", True
            model.latest.update({f"guess/{split}/{name}": v for name, v in self._tally.take_scores().items()})
        self._tally = None

    on_test_start, on_test_epoch_end = on_validation_start, on_validation_epoch_end  # type: ignore[assignment]
    on_test_batch_end = on_validation_batch_end  # type: ignore[assignment]

    def on_train_end(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        if not isinstance(model, Task) or (guessed := model.latest.get(f"guess/{model.monitor}")) is None:
            return
        ours, higher = model.latest[model.monitor], model.higher_is_better(model.monitor)
        if higher is not None and (ours <= guessed if higher else ours >= guessed):
            log.warning(
                f"{model.monitor} is {ours:.4g}, no better than a constant guess ({guessed:.4g}). Run check "
                "and look at the samples; then try more epochs, another learning rate or another backbone."
            )


def constant_output(data: DataSpec) -> Tensor | None:
    """The mean of each number, or the logits of how often each class or tag occurs in training."""
    if data.label_kind == "numbers":
        return torch.tensor(data.label_mean) if data.label_mean else None
    if not data.class_counts or data.label_kind == "none":
        return None
    counts = torch.tensor(data.class_counts).float() + 0.5
    if data.label_kind == "tags":
        return (counts / (data.samples + 1)).logit(1e-6) if data.samples else None
    return counts.log()

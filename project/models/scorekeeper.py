from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import pytorch_lightning as pl
from torch import Tensor, nn
from torch.optim import Optimizer
from torchmetrics import Metric

from project.core import ranks
from project.core.progress import ends_row, log_row
from project.core.protocols import Checkpoint
from project.models.metrics import class_scores
from project.models.steps import Result
from project.models.tally import Tally, numbers


class Scorekeeper(pl.Callback):
    """Sums and logs a task's losses and metrics: for a row of the log, an epoch and an evaluation."""

    def __init__(self) -> None:
        self.latest: dict[str, float] = {}  # the newest value of every metric
        self.results: dict[str, Any] = {}  # all that the newest evaluation's metrics computed
        self.class_scores: dict[str, Tensor] | None = None  # there are these even where a matrix is too large

    def create_tallies(
        self, losses: Sequence[str], metrics: Callable[[bool], dict[str, Metric]]
    ) -> nn.Module:
        """The model must hold the result, so that it moves to the model's device."""
        self.row, self.epoch, self.evaluation = (Tally(losses, metrics(t)) for t in (True, True, False))
        return nn.ModuleList([self.row, self.epoch, self.evaluation])

    def new_tally(self) -> Tally:
        """An empty one on the model's device, with those of an evaluation's scores whose states add up."""
        tally = deepcopy(self.evaluation)
        tally.reset()
        for name in tally.unmergeable:
            del tally.scores[name]
        return tally

    def count(self, result: Result, training: bool) -> None:
        (self.row if training else self.evaluation).update(result)
        if training:
            self.epoch.update_scores(self.epoch.unmergeable, result["logits"], result["target"])

    def higher_is_better(self, name: str) -> bool | None:
        split, _, result = name.partition("/")
        if not hasattr(self, "row") or split not in ("train", "val", "test"):
            return None
        known = (self.row if split == "train" else self.evaluation).higher_is_better
        return known.get(result, known.get(result.removesuffix("_epoch")))

    def on_before_optimizer_step(self, trainer: pl.Trainer, model: object, optimizer: Optimizer) -> None:
        self._rate = optimizer.param_groups[0]["lr"]  # by the batch's end a scheduler has set the next

    def on_train_batch_end(
        self, trainer: pl.Trainer, model: pl.LightningModule, outputs: object, batch: object, batch_idx: int
    ) -> None:
        if not ends_row(trainer, batch_idx):
            return
        self.epoch.absorb(self.row)
        values = {"lr": self._rate} if hasattr(self, "_rate") else {}
        values |= {f"train/{name}": value for name, value in numbers(self.row.take()).items()}
        if trainer.is_last_batch:
            values |= {f"train/{name}_epoch": value for name, value in numbers(self.epoch.take()).items()}
        self.latest |= values
        log_row(trainer, values)

    def on_train_epoch_end(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        # For Lightning's own callbacks, such as EarlyStopping.
        model.log_dict({k: v for k, v in self.latest.items() if k.startswith("train/")}, logger=False)

    def on_validation_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        self.evaluation.reset()  # an interrupted one may have left its sums

    def on_validation_epoch_end(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        results = self.evaluation.take()
        if trainer.sanity_checking:
            return
        self.results, confusion = results, results.get("confusion")
        # torchmetrics has made a scalar of any that has one entry.
        each_class = {name: values.view(-1) for name, values in results.get("class_scores", {}).items()}
        self.class_scores = each_class or (None if confusion is None else class_scores(confusion))
        split = "test" if trainer.testing else "val"
        values = {f"{split}/{name}": value for name, value in numbers(results).items()}
        self.latest |= values
        model.log_dict(values)

    on_test_start, on_test_epoch_end = on_validation_start, on_validation_epoch_end  # type: ignore[assignment]

    def on_save_checkpoint(self, trainer: pl.Trainer, model: object, checkpoint: Checkpoint) -> None:
        checkpoint["metrics"] = dict(self.latest)
        checkpoint["running_metrics"] = ranks.gather({"row": self.row.state(), "epoch": self.epoch.state()})

    def on_load_checkpoint(self, trainer: pl.Trainer, model: object, checkpoint: Checkpoint) -> None:
        if trainer.state.fn == "fit":
            self.latest = dict(checkpoint["metrics"])
            # A slice, so that nothing is lost or doubled when the number of processes has changed.
            processes = checkpoint["running_metrics"][trainer.global_rank :: trainer.world_size]
            self.row.restore([states["row"] for states in processes])
            self.epoch.restore([states["epoch"] for states in processes])

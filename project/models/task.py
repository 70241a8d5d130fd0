"""What all tasks share: the steps, and the bookkeeping of their metrics."""

from typing import Any, ClassVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torchmetrics import Metric

from project.core import ranks
from project.core.errors import UnreadableError
from project.core.progress import ends_row, log_row
from project.models.metrics import Accuracy, Confusion, class_scores
from project.models.tally import Tally
from project.models.trainable import TrainableModule
from project.spec import Batch

Row = dict[str, Any]  # one line of a predictions file


def class_logits(logits: Tensor) -> Tensor:
    """A single logit z for two classes is the pair (0, z): its softmax is the sigmoid of z."""
    return torch.stack([torch.zeros_like(logits), logits], dim=1) if logits.ndim == 1 else logits


class Task(TrainableModule):
    """A task defines `build`, `forward` and `step`. It may replace `metrics` and `rows`."""

    monitor = "val/acc"  # what the best checkpoint is best at
    loss_names: tuple[str, ...] = ("loss",)  # the keys of `step`'s result that are logged as losses
    # Arguments that may change when a run is continued.
    adjustable: tuple[str, ...] = (
        "optimizer",
        "backbone_lr_scale",
        "pretrained",
        "dropout",
        "label_smoothing",
    )
    drawn_by = "Pictures"  # the callback that draws this task, unless the config names another
    predicts_pictures = False  # `rows` holds pictures, so predictions fill a folder
    free_axes: ClassVar = {0: "batch"}  # those of `forward`'s input that an exported model leaves open
    top_k = 1  # classes in a prediction

    def step(self, batch: Batch) -> dict[str, Any]:
        """Return the batch's mean `loss` and its `logits`: (B, K, ...), or (B) for two classes.

        Add `weight` where the loss is a mean over something other than the batch's samples, and `target`
        where the metrics should see another than the batch's.
        """
        raise NotImplementedError

    def metrics(self, training: bool) -> dict[str, Metric]:
        """Metrics that take `(logits, target)`. One that computes a dict logs each of its entries."""
        if training:
            return {"acc": Accuracy()}
        return {"confusion": Confusion(len(self.data_spec.classes)), "top5": Accuracy("acc_top5", top_k=5)}

    def infer(self, batch: Batch) -> Tensor:
        """The logits of a batch that may have no target."""
        return self(batch["input"])

    def rows(self, logits: Tensor, batch: Batch) -> list[list[Row]]:
        """How predictions are written: for each sample, its lines in the predictions file."""
        best = logits.float().softmax(1).topk(min(self.top_k, logits.shape[1]))
        rows = []
        for confidences, labels in zip(best.values.tolist(), best.indices.tolist(), strict=True):
            row: Row = {}
            for place, (label, confidence) in enumerate(zip(labels, confidences, strict=True), start=1):
                suffix = f"_{place}" if place > 1 else ""
                row |= {f"label{suffix}": self.data_spec.classes[label], f"confidence{suffix}": confidence}
            rows.append([row])
        return rows

    def example_input(self) -> Tensor | None:
        """An input for `forward`, to draw its graph and to export it."""
        return None

    def higher_is_better(self, name: str) -> bool | None:
        """For a logged name such as `val/mae`, what the metric that computes it says; None if unknown."""
        split, _, result = name.partition("/")
        if not self.built or split not in ("train", "val", "test"):
            return None
        known = self._tally("row" if split == "train" else "evaluation").higher_is_better
        return known.get(result, known.get(result.removesuffix("_epoch")))

    def on_built(self) -> None:
        super().on_built()
        self.latest: dict[str, float] = {}  # the newest value of every metric
        # Of the newest evaluation. With very many classes there are scores for each, but no matrix.
        self.confusion: Tensor | None = None
        self.class_scores: dict[str, Tensor] | None = None
        self.tallies = nn.ModuleList(Tally(self.loss_names, self.metrics(t)) for t in (True, True, False))

    def _tally(self, name: str) -> Tally:
        return self.tallies[("row", "epoch", "evaluation").index(name)]  # type: ignore[return-value]

    def _counted_step(self, batch: Batch, tally: str) -> dict[str, Any]:
        output = {"weight": len(batch["index"]), "target": batch["target"], **self.step(batch)}
        output["logits"] = class_logits(output["logits"].detach())
        self._tally(tally).update(output)
        return output

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        output, epoch = self._counted_step(batch, "row"), self._tally("epoch")
        epoch.update_scores(epoch.unmergeable, output["logits"], output["target"])
        if (processes := ranks.world_size()) > 1:
            # DDP averages the processes' means, which is the true mean only if they weigh the same.
            own = torch.as_tensor(output["weight"], dtype=torch.float32).to(self.device, non_blocking=True)
            total = own.clone()
            dist.all_reduce(total)
            output["loss"] = output["loss"] * (own * processes / total.where(total > 0, 1))
        return output

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Any] | None:
        # A process that has run out of samples gets empty batches, to stay in step with the others.
        try:
            return self._counted_step(batch, "evaluation") if len(batch["index"]) else None
        except UnreadableError as error:  # a sample that is decoded as a stream, and so is alone in its batch
            self.trainer.datamodule.note_unreadable(int(batch["index"]), str(error))  # type: ignore[attr-defined]
            return None

    def test_step(self, batch: Batch, batch_idx: int) -> dict[str, Any] | None:
        return self.validation_step(batch, batch_idx)

    def predict_step(self, batch: Batch, batch_idx: int = 0) -> list[list[Row]]:
        try:
            return self.rows(class_logits(self.infer(batch)), batch) if len(batch["index"]) else []
        except UnreadableError as error:
            return [[{"error": str(error)}]]

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        if not ends_row(self.trainer, batch_idx):
            return
        row, epoch = self._tally("row"), self._tally("epoch")
        epoch.absorb(row)
        values = {"lr": self.trainer.optimizers[0].param_groups[0]["lr"]}
        values |= {f"train/{name}": float(value) for name, value in row.take().items()}
        if self.trainer.is_last_batch:
            values |= {f"train/{name}_epoch": float(value) for name, value in epoch.take().items()}
        self.latest |= values
        log_row(self.trainer, values)

    def on_train_epoch_end(self) -> None:
        # For Lightning's own callbacks, such as EarlyStopping.
        self.log_dict({k: v for k, v in self.latest.items() if k.startswith("train/")}, logger=False)

    def on_validation_epoch_end(self) -> None:
        self._finish_evaluation("val")

    def on_test_epoch_end(self) -> None:
        self._finish_evaluation("test")

    def _finish_evaluation(self, split: str) -> None:
        results = self._tally("evaluation").take()
        if not self.trainer.sanity_checking:
            self.confusion = results.pop("confusion", None)
            self.class_scores = results.pop("class_scores", None)
            if self.class_scores is None and self.confusion is not None:  # a task's own matrix
                self.class_scores = class_scores(self.confusion)
            values = {f"{split}/{name}": float(value) for name, value in results.items()}
            self.latest |= values
            self.log_dict(values)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["metrics"] = dict(self.latest)
        checkpoint["running_metrics"] = ranks.gather({n: self._tally(n).state() for n in ("row", "epoch")})

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if self.trainer.state.fn == "fit":
            self.latest = dict(checkpoint["metrics"])
            # A slice, so that nothing is lost or doubled when the number of processes has changed.
            processes = checkpoint["running_metrics"][self.global_rank :: self.trainer.world_size]
            for name in ("row", "epoch"):
                self._tally(name).restore([states[name] for states in processes])

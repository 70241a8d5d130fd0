"""A LightningModule that builds its net from the data, and that a checkpoint alone can build again."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torchmetrics import Metric

from project import callbacks as exported
from project.core.construct import Recorded
from project.core.errors import UnreadableError, require, some
from project.core.protocols import Checkpoint, datamodule_of
from project.core.roles import Roles
from project.models import steps
from project.models.calibration import Calibration
from project.models.freezing import Freezing
from project.models.keeper import Data, Keeper, is_task_data, load_task
from project.models.objectives import Classes, Objective
from project.models.optimizer import OptimizerFactory, OptimizerSettings
from project.models.scorekeeper import Scorekeeper
from project.models.steps import Result, Row
from project.optim.usage import skips_no_weight
from project.spec import Batch, Blueprint, DataSpec, InputSpec


class Task(Recorded, pl.LightningModule):
    """A task defines `build`, `forward` and `step`. docs/reference/hooks.md lists what else it may replace.

    Args:
        optimizer: Any optimizer class, with its settings.
        no_decay: What weight decay skips: `norm`, `bias`, or shell patterns for parameter names.
        backbone_lr_scale: The backbone's learning rate, as a share of the head's.
        freeze: `true` freezes the backbone; a list freezes the parts of those names, such as `layer1`.
        unfreeze_at_epoch: The first epoch, counted from 1, in which the frozen parts train.
        classes: Their names or their number, for loaders that cannot tell them. A `DataModule` can.
        layer_decay: Each of the backbone's layers learns at this share of the rate of the one after it.
        calibrate: Fit a temperature, or for tags thresholds, at each validation, for use in prediction.
        familiarity: Keep up to 3 MB of training features in checkpoints, for `predict --unknown true`.
    """

    monitor = Classes.monitor  # what the best checkpoint is best at; unless you set it, the objective's
    loss_names: tuple[str, ...] = ("loss",)  # the keys of `step`'s result that are logged as losses
    argument_roles: ClassVar[Roles] = dict.fromkeys(
        ("optimizer", "backbone_lr_scale", "pretrained", "dropout", "label_smoothing"), ("adjustable",)
    ) | {"calibrate": ["adjustable"], "familiarity": ["adjustable", "training"]}
    adjustable: tuple[str, ...] = ()  # short for that role
    drawn_by: str | type[pl.Callback] = "Pictures"  # a `Pictures` class, or the name of one of ours
    class_layer = "classifier"  # the part whose outputs are the classes
    feature_layer: str | None = None  # the part whose input familiarity compares, if not the class layer
    predicts_pictures = False  # `rows` holds images, so predictions fill a folder
    free_axes: ClassVar = {0: "batch"}  # those of `forward`'s input that an exported model leaves open
    needs_training = True  # a net that comes with its own classes can predict without a checkpoint
    skip_download = False  # set before `build` if a checkpoint will supply the weights, or nobody needs them
    top_k = 1  # classes in a prediction
    # These exist once the net is built.
    data_spec: DataSpec
    input_spec: InputSpec
    target_kind: Objective  # `objective` if `build` sets one, or else the one that suits the data
    to_units: nn.Module  # from standardised numbers to their own units; other outputs pass unchanged

    def __init__(
        self,
        optimizer: OptimizerFactory = torch.optim.AdamW,
        no_decay: Sequence[str] = ("norm", "bias"),
        backbone_lr_scale: float = 1.0,
        freeze: bool | list[str] = False,
        unfreeze_at_epoch: int | None = None,
        classes: list[str] | int | None = None,
        layer_decay: float = 1.0,
        calibrate: bool = False,
        familiarity: bool = False,
    ) -> None:
        super().__init__()
        self.optimizer_settings = OptimizerSettings(optimizer, no_decay, backbone_lr_scale, layer_decay)
        self.freezing = Freezing(freeze, unfreeze_at_epoch)
        self.scorekeeper, self.blueprint, self._has_seen_pixels = Scorekeeper(), Blueprint(), False
        helpers = [self.freezing, self.optimizer_settings, self.scorekeeper]
        if calibrate:
            helpers.append(Calibration(self.class_layer))
        if familiarity and hasattr(exported, "Familiarity"):  # its file may have been deleted
            helpers.append(exported.Familiarity())
        self._keeper = Keeper(self, classes, helpers)

    # What a task defines, or may replace.

    def build(self, data: DataSpec) -> InputSpec | None:
        """Create the net, and perhaps `self.objective`. Return what it needs of the loaders, if anything."""
        raise NotImplementedError

    def step(self, batch: Batch) -> Result:
        """Return the batch's mean `loss`, in training and in evaluation. The other keys are optional.

        `logits`: for classes, tags or numbers, (B, K, ...); or (B) for two classes.
        `output`: in their place, any structure of tensors, such as a list with each image's boxes.
        `target`: what the metrics compare that with, if not the batch's `target`.
        `weight`: how many things the loss is the mean of, if not the batch's B samples.
        """
        raise NotImplementedError

    def metrics(self, training: bool) -> dict[str, Metric]:
        """New metrics. Each gets `(output, target)`, or `output` alone where there is no target.

        One that computes a dict logs each entry that is a single number.
        """
        return self.target_kind.metrics(training)

    def infer(self, batch: Batch) -> Any:
        """The logits, or any other output, of a batch that may have no target."""
        return self(batch["input"])

    def rows(self, logits: Any, batch: Batch) -> list[list[Row]]:
        """From that output to each of the B samples' lines in a predictions file: dicts, however many."""
        return [[row] for row in self.target_kind.rows(logits, self.top_k)]

    def example_input(self) -> Tensor | None:
        """An input for `forward` with B of at least 2, to draw its graph and to export it."""
        return None

    def frozen_encoder(self) -> nn.Module | None:
        """The part whose output, one tensor, can be worked out once for the whole run."""
        return None

    def uses_every_weight(self) -> bool:
        """Whether each step is sure to give all trainable weights a gradient, which spares DDP a search."""
        parts = set(self.modules()) - set(self.get_submodule("tallies").modules())
        return self.freezing.until_epoch is None and all(map(skips_no_weight, parts))

    def spec_for(self, classes: list[str]) -> DataSpec:
        """What ordinary loaders are taken to hold."""
        return DataSpec(classes, label_kind="class" if classes else "none")

    def as_batch(self, batch: Batch | Sequence[Tensor] | Tensor) -> Batch:
        """A `DataModule`'s batch, from an ordinary loader's: inputs, (inputs, targets), or a dict."""
        if not isinstance(batch, Mapping):
            parts = [batch] if isinstance(batch, Tensor) else batch
            batch = dict(zip(("input", "target"), parts, strict=False))
        if "index" in batch:
            return batch
        require("input" in batch, f"A batch needs the keys input and target. This has {some(list(batch))}.")
        if not self._has_seen_pixels and getattr(batch["input"], "ndim", 0) > 3 and not self.data_spec.mean:
            self._has_seen_pixels = True
            steps.warn_of_normalised(batch["input"])
        return {**batch, "index": torch.arange(len(batch["input"]))}

    def fit_callbacks(self, pictures: bool | pl.Callback | None, has_index: bool) -> list[pl.Callback]:
        """What `fit` adds. Our tasks' own `pictures` look samples up in a `DataModule`'s index."""
        if pictures is True:
            own = self.drawn_by
            pictures = (
                getattr(exported, own if has_index else "Pictures") if isinstance(own, str) else own
            )()
        names = ["ConstantGuess", "Twins", *(["Projector"] if pictures and has_index else [])]
        present = [getattr(exported, name)() for name in names if hasattr(exported, name)]  # each is optional
        return [*present, pictures] if isinstance(pictures, pl.Callback) else present

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: str | torch.device = "cpu",
        trust: Sequence[str] = (),
        **arguments: Any,
    ) -> Self:
        """The model in a checkpoint or run folder, in eval mode. `arguments` beat the stored ones."""
        return load_task(cls, checkpoint_path, trust, arguments).to(map_location).eval()

    # What a run asks; see core/protocols.py.

    def connect(self, data: Data = None) -> None:
        """Build the net unless that is done, and tell a `DataModule` what the net needs."""
        self._keeper.connect(data)

    def restore(self, checkpoint: Checkpoint, data: Data = None, training: bool = False) -> Self:
        """Become the checkpoint's net. A size or a frame rate that `data` asks for beats the stored one."""
        self._keeper.restore(checkpoint, data, training)
        return self

    def start_from(self, checkpoint: Checkpoint, data: Data) -> None:
        """Take another run's weights. The class layer stays fresh unless the classes are the same."""
        self._keeper.start_from(checkpoint, data)

    def use_pretrained(self, data: Data) -> bool:
        """Build a net that can predict without a checkpoint, if there is one."""
        return self._keeper.use_pretrained(data)

    @property
    def latest(self) -> dict[str, float]:
        return self.scorekeeper.latest

    @property
    def confusion(self) -> Tensor | None:
        return self.scorekeeper.results.get("confusion")

    def exact_metrics(self) -> dict[str, float]:
        return self.latest

    def higher_is_better(self, name: str) -> bool | None:
        return self.scorekeeper.higher_is_better(name)

    def start_lines(self) -> dict[str, str]:
        return {"Input": "×".join(map(str, self.input_spec.size))} if self.input_spec.size else {}

    # Lightning's side. The bookkeeping is in callbacks, so that a hook can be replaced without `super()`.

    @pl.LightningModule.trainer.setter  # type: ignore[attr-defined]
    def trainer(self, trainer: pl.Trainer | None) -> None:
        pl.LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]
        if trainer is not None and trainer.lightning_module is self:
            self._keeper.join(trainer)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for part in self.freezing.frozen_parts:
            part.eval()  # or BatchNorm would go on learning
        return self

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer_settings.create(self)

    def training_step(self, batch: Batch, batch_idx: int) -> Result:
        result = self._counted_step(self.as_batch(batch), training=True)
        return result | {"loss": steps.weighted_among_processes(result["loss"], result["weight"])}

    def validation_step(self, batch: Batch, batch_idx: int) -> Result | None:
        batch = self.as_batch(batch)
        try:  # a process that has run out of samples gets empty batches, to stay in step with the others
            return self._counted_step(batch, training=False) if len(batch["index"]) else None
        except UnreadableError as error:  # a sample that is decoded as a stream, and so is alone in its batch
            if not is_task_data(data := datamodule_of(self.trainer)):
                raise
            data.note_unreadable(int(batch["index"]), str(error))
            return None

    def test_step(self, batch: Batch, batch_idx: int) -> Result | None:
        return self.validation_step(batch, batch_idx)

    def predict_step(self, batch: Batch, batch_idx: int = 0) -> list[list[Row]]:
        if not len((batch := self.as_batch(batch))["index"]):
            return []
        try:
            output = steps.as_output(self.infer(batch), self.data_spec)
            return steps.checked_rows(self.rows(output, batch), batch)
        except UnreadableError as error:
            return [[{"error": str(error)}]]

    def _counted_step(self, batch: Batch, training: bool) -> Result:
        result = steps.completed(self.step(batch), batch, self.data_spec)
        self.scorekeeper.count(result, training)
        return result

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        # Lightning calls no callback when it saves the weights alone.
        self._keeper.on_save_checkpoint(self.trainer, self, checkpoint)

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._keeper.prepare_to_load(checkpoint)

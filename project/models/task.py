"""A LightningModule that builds its net from the data, and that a checkpoint alone can build again."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, TypeGuard

import pytorch_lightning as pl
import torch
import torch.distributed as dist
from torch import Tensor
from torch.optim import Optimizer
from torchmetrics import Metric

from project.core import ranks
from project.core.checkpoint import FORMAT_VERSION, data_state, load_weights, read_checkpoint
from project.core.construct import Recorded, construct, describe, is_node
from project.core.errors import UnreadableError, UserError, require, some
from project.core.protocols import Checkpoint, callbacks_of, datamodule_of
from project.core.renames import ReorderOptimizers, record_names, under_present_names
from project.core.roles import Roles
from project.core.sync_batchnorm import keep_activations_in_sync
from project.core.text import plain_label
from project.models.calibration import Calibration, calibrated_weights
from project.models.freezing import Freezing
from project.models.kinds import objective_for
from project.models.objectives import Classes, Objective, Row
from project.models.optimizer import OptimizerFactory, OptimizerSettings
from project.models.scorekeeper import Scorekeeper
from project.nets.precision import plain_tensors
from project.optim.usage import skips_no_weight
from project.spec import Batch, Blueprint, DataSpec, InputSpec

if TYPE_CHECKING:  # it imports timm
    from project.nets.backbone import Backbone

log = logging.getLogger(__name__)
NEW_RUN = "Name another run_dir; --init_from starts a new run from this one's weights."


class TaskData(Protocol):
    """What a task asks of a `DataModule`. With any other data, it must be told its `classes`."""

    @property
    def spec(self) -> DataSpec: ...
    def load_state_dict(self, state_dict: dict[str, Any]) -> None: ...
    def configured_spec(self) -> dict[str, Any]: ...
    def serve(self, model_spec: DataSpec, input_spec: InputSpec) -> None: ...
    def note_unreadable(self, row: int, reason: str) -> None: ...


def is_task_data(data: object) -> TypeGuard[TaskData]:
    return hasattr(data, "serve") and hasattr(data, "configured_spec")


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
    """

    monitor = Classes.monitor  # what the best checkpoint is best at
    loss_names: tuple[str, ...] = ("loss",)  # the keys of `step`'s result that are logged as losses
    argument_roles: ClassVar[Roles] = dict.fromkeys(
        ("optimizer", "backbone_lr_scale", "pretrained", "dropout", "label_smoothing", "calibrate"),
        ("adjustable",),
    )
    adjustable: tuple[str, ...] = ()  # short for that role
    drawn_by = "Pictures"  # the callback that draws this task, unless the config names another
    class_layer = "classifier"  # the part whose outputs are the classes
    predicts_pictures = False  # `rows` holds images, so predictions fill a folder
    free_axes: ClassVar = {0: "batch"}  # those of `forward`'s input that an exported model leaves open
    needs_training = True  # a net that comes with its own classes can predict without a checkpoint
    top_k = 1  # classes in a prediction
    data_spec: DataSpec
    input_spec: InputSpec
    target_kind: Objective  # `objective` if `build` sets one, or else the one that suits the data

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
    ) -> None:
        super().__init__()
        self.optimizer_settings = OptimizerSettings(optimizer, no_decay, backbone_lr_scale, layer_decay)
        self.freezing = Freezing(freeze, unfreeze_at_epoch)
        self.scorekeeper = Scorekeeper()
        self._helpers = [_Keeper(self), self.freezing, self.optimizer_settings, self.scorekeeper]
        self._helpers += [Calibration(self.class_layer)] if calibrate else []
        self._helpers.append(ReorderOptimizers())
        self._classes = [str(n) for n in range(classes)] if isinstance(classes, int) else classes
        self.blueprint = Blueprint()
        self.built = self._has_seen_a_batch = False
        self.skip_download = False  # a checkpoint will supply the weights, or nobody needs them

    # What a task defines, or may replace.

    def build(self, data: DataSpec) -> InputSpec | None:
        """Create the net, and perhaps `self.objective`. Return what it needs of the loaders, if anything."""
        raise NotImplementedError

    def step(self, batch: Batch) -> dict[str, Any]:
        """Return the batch's mean `loss` and its `logits`: (B, K, ...), or (B) for two classes.

        Add `weight` where the loss is a mean over something other than the batch's samples, and `target`
        where the metrics should see another than the batch's.
        """
        raise NotImplementedError

    def metrics(self, training: bool) -> dict[str, Metric]:
        """Metrics that take `(logits, target)`. One that computes a dict logs each of its entries."""
        return self.target_kind.metrics(training)

    def infer(self, batch: Batch) -> Tensor:
        """The logits of a batch that may have no target."""
        return self(batch["input"])

    def rows(self, logits: Tensor, batch: Batch) -> list[list[Row]]:
        """How predictions are written: for each sample, its lines in the predictions file."""
        return [[row] for row in self.target_kind.rows(logits, self.top_k)]

    def example_input(self) -> Tensor | None:
        """An input for `forward`, to draw its graph and to export it."""
        return None

    def frozen_encoder(self) -> "Backbone | None":
        """The backbone, if its output can be worked out once for the whole run."""
        return None

    def uses_every_weight(self) -> bool:
        """Whether each step is sure to give all trainable weights a gradient, which spares DDP a search."""
        parts = set(self.modules()) - set(self.tallies.modules())
        return self.freezing.until_epoch is None and all(map(skips_no_weight, parts))

    def use_pretrained(self, data: pl.LightningDataModule | None) -> bool:
        """Build a net that can predict without a checkpoint, if there is one."""
        if not self.needs_training:
            self.data_spec = DataSpec([], **(data.configured_spec() if is_task_data(data) else {}))
            self.connect()
        return not self.needs_training

    def spec_for(self, classes: list[str]) -> DataSpec:
        """What ordinary loaders are taken to hold."""
        return DataSpec(classes)

    def as_batch(self, batch: Batch | Sequence[Tensor] | Tensor) -> Batch:
        """A `DataModule`'s batch, from an ordinary loader's: inputs, (inputs, targets), or a dict."""
        if not isinstance(batch, Mapping):
            parts = [batch] if isinstance(batch, Tensor) else batch
            batch = dict(zip(("input", "target"), parts, strict=False))
        if "index" in batch:
            return batch
        require("input" in batch, f"A batch needs the keys input and target. This has {some(list(batch))}.")
        if not self._has_seen_a_batch and batch["input"].ndim > 3 and self.data_spec.mean is None:
            self._has_seen_a_batch, (low, high) = True, batch["input"].aminmax()
            if batch["input"].is_floating_point() and (low < 0 or high > 2):
                log.warning(
                    f"The pixels run from {low:.3g} to {high:.3g}. The model normalises them itself: give it "
                    "uint8, or floats from 0 to 1."
                )
        return {**batch, "index": torch.arange(len(batch["input"]))}

    # Building the net.

    def connect(self, data: pl.LightningDataModule | None = None) -> None:
        """Build the net unless that is done, and tell a `DataModule` what the net needs."""
        if not self.built:
            self._build(getattr(self, "data_spec", None) or self._first_spec(data))
        if is_task_data(data):
            with plain_tensors():
                data.serve(self.data_spec, self.input_spec)

    def _first_spec(self, data: pl.LightningDataModule | None) -> DataSpec:
        if not is_task_data(data):
            require(
                self._classes, f"{type(self).__name__} cannot ask this data its classes. Set model.classes."
            )
            return self.spec_for(list(self._classes or ()))
        spec = data.spec
        require(
            self._classes in (None, spec.classes), f"The data has {some(spec.classes)}: unset model.classes."
        )
        return spec

    @plain_tensors()  # on the CPU and in float32; the trainer moves and casts the net afterwards
    def _build(self, data_spec: DataSpec, input_spec: InputSpec | None = None) -> None:
        self.data_spec = data_spec
        asked = self.build(data_spec)
        self.input_spec = input_spec or asked or InputSpec()
        own = getattr(self, "objective", None)
        self.target_kind = own if isinstance(own, Objective) else objective_for(self.data_spec)
        self.to_units = self.target_kind.output_layer()
        if self.monitor == Classes.monitor:
            self.monitor = self.target_kind.monitor
        self.tallies = self.scorekeeper.create_tallies(self.loss_names, self.metrics)
        self.freezing.set_frozen(self, True)
        self.built = True

    def restore(
        self, checkpoint: Checkpoint, data: pl.LightningDataModule | None = None, training: bool = False
    ) -> Self:
        """Become the checkpoint's net. A size or a frame rate that `data` asks for beats the stored one."""
        self._take_shape(checkpoint, data, training)
        checkpoint = checkpoint | under_present_names(self, checkpoint)
        if not training:
            checkpoint = checkpoint | {"state_dict": self._weights_for_use(checkpoint)}
        load_weights(self, checkpoint)
        return self

    def _weights_for_use(self, checkpoint: Checkpoint) -> dict[str, Tensor]:
        wanted = self._arguments.get("calibrate")  # left out, the checkpoint decides
        if wanted and "calibration" not in checkpoint:
            log.warning("The run has fitted no calibration. Set model.calibrate when you train or extend it.")
        return (
            checkpoint["state_dict"] if wanted is False else calibrated_weights(checkpoint, self.class_layer)
        )

    def _take_shape(
        self, checkpoint: Checkpoint, data: pl.LightningDataModule | None, training: bool
    ) -> None:
        require("data_spec" in checkpoint, f"The checkpoint holds no {type(self).__name__}.")
        stored = DataSpec(**checkpoint["data_spec"])
        spec = DataSpec(**checkpoint["data_spec"] | data.configured_spec()) if is_task_data(data) else stored
        if training and is_task_data(data) and not stored.aliases:  # a pretrained head knows more
            now, then = (set(map(plain_label, s.classes)) for s in (data.spec, stored))
            require(
                now == then,
                f"The run cannot be continued with other classes: they differ in {some(sorted(now ^ then))}. "
                + NEW_RUN,
            )
        blueprint = _blueprint(checkpoint)
        if not self.built or (spec, blueprint.format_1) != (self.data_spec, self.blueprint.format_1):
            self.blueprint, self.skip_download = blueprint, True
            self._build(spec, InputSpec(**checkpoint["input_spec"]) if spec == stored else None)

    def start_from(self, checkpoint: Checkpoint, data: pl.LightningDataModule | None) -> None:
        """Take another run's weights. The class layer stays fresh unless the classes are the same."""
        self.blueprint, self.skip_download = replace(_blueprint(checkpoint), format_1=False), True
        self.connect(data)
        checkpoint = checkpoint | under_present_names(self, checkpoint)
        same_classes = checkpoint.get("data_spec", {}).get("classes") == self.data_spec.classes
        own, theirs = self.state_dict(), checkpoint["state_dict"]
        taken = {
            name: theirs[name]
            for name, value in own.items()
            if name in theirs and theirs[name].shape == value.shape
            if same_classes or not name.startswith(f"{self.class_layer}.")
        }
        fresh = [name for name in own if name not in taken]
        lacking = [n for n in fresh if n.startswith("backbone.") and not n.startswith(f"{self.class_layer}.")]
        require(
            taken and not lacking, f"init_from holds another network: it has no {some(lacking or fresh, 3)}."
        )
        self.load_state_dict(taken, strict=False)
        if fresh:
            reason = "" if same_classes else "the classes differ; "
            log.info(f"init_from: {reason}{some(fresh)} start afresh.")

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: str | torch.device = "cpu",
        trust: Sequence[str] = (),
        **arguments: Any,
    ) -> Self:
        """The model in a checkpoint or run folder, in eval mode. `arguments` beat the stored ones."""
        checkpoint = read_checkpoint(checkpoint_path)
        node = checkpoint.get("model", {})
        require(is_node(node), f"{checkpoint_path} does not say which model it holds.")
        stored = {name: value for name, value in node["init_args"].items() if name not in arguments}
        if node["class_path"] == describe(cls)["class_path"]:
            model = cls(**construct(stored, trust), **arguments)
        else:
            model = construct({**node, "init_args": stored | arguments}, trust)
        if not isinstance(model, cls):
            raise UserError(f"{checkpoint_path} holds a {node['class_path']}, not a {cls.__name__}.")
        return model.restore(checkpoint).to(map_location).eval()

    # What a run asks; see core/protocols.py.

    @property
    def latest(self) -> dict[str, float]:
        return self.scorekeeper.latest

    @property
    def confusion(self) -> Tensor | None:
        return self.scorekeeper.confusion

    def exact_metrics(self) -> dict[str, float]:
        return self.latest

    def higher_is_better(self, name: str) -> bool | None:
        """For a logged name such as `val/mae`, what the metric that computes it says; None if unknown."""
        return self.scorekeeper.higher_is_better(name)

    def start_lines(self) -> dict[str, str]:
        return {"Input": "×".join(map(str, self.input_spec.size))} if self.input_spec.size else {}

    # Lightning's side. The bookkeeping is in callbacks, so that a hook can be replaced without `super()`.

    @pl.LightningModule.trainer.setter  # type: ignore[attr-defined]
    def trainer(self, trainer: pl.Trainer | None) -> None:
        pl.LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]
        if trainer is not None and trainer.lightning_module is self:
            trainer.callbacks = self._helpers + _without_helpers(trainer)  # type: ignore[attr-defined]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for part in self.freezing.frozen_parts:
            part.eval()  # or BatchNorm would go on learning
        return self

    def configure_optimizers(self) -> Optimizer:
        return self.optimizer_settings.create(self)

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        output = self._counted_step(self.as_batch(batch), training=True)
        if (processes := ranks.world_size()) > 1:
            # DDP averages the processes' means, which is the true mean only if they weigh the same.
            own = torch.as_tensor(output["weight"], dtype=torch.float32).to(self.device, non_blocking=True)
            total = own.clone()
            dist.all_reduce(total)
            output["loss"] = output["loss"] * (own * processes / total.where(total > 0, 1))
        return output

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Any] | None:
        batch = self.as_batch(batch)
        try:  # a process that has run out of samples gets empty batches, to stay in step with the others
            return self._counted_step(batch, training=False) if len(batch["index"]) else None
        except UnreadableError as error:  # a sample that is decoded as a stream, and so is alone in its batch
            if not is_task_data(data := datamodule_of(self.trainer)):
                raise
            data.note_unreadable(int(batch["index"]), str(error))
            return None

    def test_step(self, batch: Batch, batch_idx: int) -> dict[str, Any] | None:
        return self.validation_step(batch, batch_idx)

    def predict_step(self, batch: Batch, batch_idx: int = 0) -> list[list[Row]]:
        batch = self.as_batch(batch)
        try:
            return self.rows(class_logits(self.infer(batch)), batch) if len(batch["index"]) else []
        except UnreadableError as error:
            return [[{"error": str(error)}]]

    def _counted_step(self, batch: Batch, training: bool) -> dict[str, Any]:
        output = {"weight": len(batch["index"]), "target": batch["target"], **self.step(batch)}
        output["logits"] = class_logits(output["logits"].detach())
        self.scorekeeper.count(output, training)
        return output

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        _describe_in(checkpoint, self)  # Lightning calls no callback when it saves the weights alone

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        # Lightning has built the net for today's data before it reads `ckpt_path`.
        data, training = datamodule_of(self.trainer), self.trainer.state.fn == "fit"
        if is_task_data(data):
            data.load_state_dict(data_state(checkpoint))
        self._take_shape(checkpoint, data, training)
        self.connect(data)
        checkpoint |= under_present_names(self, checkpoint)
        if training:
            self.freezing.prepare_for_training(self)
        else:
            checkpoint["state_dict"] = self._weights_for_use(checkpoint)


class _Keeper(pl.Callback):
    """Builds a task's net when a trainer starts, and describes it in checkpoints."""

    def __init__(self, task: Task) -> None:
        self.task = task

    def setup(self, trainer: pl.Trainer, model: pl.LightningModule, stage: str) -> None:
        if model is not self.task:  # the trainer has gone on to another module
            trainer.callbacks = _without_helpers(trainer)  # type: ignore[attr-defined]
            return
        keep_activations_in_sync(trainer)
        self.task.connect(datamodule_of(trainer))
        if stage == "fit":
            self.task.freezing.prepare_for_training(model)

    def on_save_checkpoint(self, trainer: pl.Trainer, model: object, checkpoint: Checkpoint) -> None:
        _describe_in(checkpoint, self.task)


def _without_helpers(trainer: pl.Trainer) -> list[pl.Callback]:
    callbacks = callbacks_of(trainer)
    helpers = [helper for kept in callbacks if isinstance(kept, _Keeper) for helper in kept.task._helpers]
    return [callback for callback in callbacks if callback not in helpers]


def _describe_in(checkpoint: Checkpoint, task: Task) -> None:
    # Lightning's own record of arguments may hold objects, and its loader imports whatever it names.
    for key in ("hyper_parameters", "datamodule_hyper_parameters"):
        checkpoint.pop(key, None)
    checkpoint["format_version"] = FORMAT_VERSION
    checkpoint["model"], checkpoint["data"] = describe(task), describe(datamodule_of(task.trainer))
    checkpoint |= {name: asdict(getattr(task, name)) for name in ("data_spec", "input_spec", "blueprint")}
    checkpoint |= record_names(task)


def _blueprint(checkpoint: Checkpoint) -> Blueprint:
    return Blueprint(**checkpoint.get("blueprint", {"format_1": True}))


def class_logits(logits: Tensor) -> Tensor:
    """A single logit z for two classes is the pair (0, z): its softmax is the sigmoid of z."""
    return torch.stack([torch.zeros_like(logits), logits], dim=1) if logits.ndim == 1 else logits

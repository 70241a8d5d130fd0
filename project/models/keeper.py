"""How a task's net comes to be: from the data, or from a checkpoint, which must hold all that this takes."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeGuard, TypeVar

import pytorch_lightning as pl
from torch import Tensor

from project.core.checkpoint import FORMAT_VERSION, data_state, load_weights, read_checkpoint, trusting
from project.core.construct import construct, describe, is_node
from project.core.errors import UserError, require, some
from project.core.exports import optional
from project.core.protocols import Checkpoint, callbacks_of, datamodule_of
from project.core.sync_batchnorm import keep_activations_in_sync
from project.core.text import plain_label
from project.models.calibration import calibrated_weights
from project.models.kinds import objective_for
from project.models.objectives import Objective
from project.nets.precision import plain_tensors
from project.spec import Blueprint, DataSpec, InputSpec

if TYPE_CHECKING:
    from project.models import Task

log = logging.getLogger(__name__)
T = TypeVar("T", bound="Task")
Data = pl.LightningDataModule | None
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


class Keeper(pl.Callback):
    """Builds a task's net, describes it in checkpoints, and brings its `helpers` to any trainer."""

    def __init__(self, task: "Task", classes: list[str] | int | None, helpers: list[pl.Callback]) -> None:
        self.task, self.helpers, self.built = task, [self, *helpers], False
        self.classes = [str(n) for n in range(classes)] if isinstance(classes, int) else classes
        with optional():
            from project.core.renames import ReorderOptimizers

            self.helpers.append(ReorderOptimizers())

    def join(self, trainer: pl.Trainer) -> None:
        trainer.callbacks = self.helpers + _without_helpers(trainer)  # type: ignore[attr-defined]

    def setup(self, trainer: pl.Trainer, model: pl.LightningModule, stage: str) -> None:
        if model is not self.task:  # the trainer has gone on to another module
            trainer.callbacks = _without_helpers(trainer)  # type: ignore[attr-defined]
            return
        keep_activations_in_sync(trainer)
        self.task.connect(datamodule_of(trainer))
        if stage == "fit":
            self.task.freezing.prepare_for_training(model)

    # From the data.

    def connect(self, data: Data = None) -> None:
        if not self.built:
            self._build(getattr(self.task, "data_spec", None) or self._first_spec(data))
        if is_task_data(data):
            with plain_tensors():
                data.serve(self.task.data_spec, self.task.input_spec)

    def use_pretrained(self, data: Data) -> bool:
        if not self.task.needs_training:
            self._build(DataSpec([], **_configured(data)))
        return not self.task.needs_training

    def _first_spec(self, data: Data) -> DataSpec:
        if not is_task_data(data):
            name = type(self.task).__name__
            require(
                self.classes is not None,
                f"{name} cannot ask this data its classes. Set model.classes, to 0 if there are none.",
            )
            return self.task.spec_for(list(self.classes or ()))
        spec = data.spec
        require(
            self.classes in (None, spec.classes), f"The data has {some(spec.classes)}: unset model.classes."
        )
        return spec

    @plain_tensors()  # on the CPU and in float32; the trainer moves and casts the net afterwards
    def _build(self, data_spec: DataSpec, input_spec: InputSpec | None = None) -> None:
        task = self.task
        task.data_spec = data_spec
        asked = task.build(data_spec)
        task.input_spec = input_spec or asked or InputSpec()
        own = getattr(task, "objective", None)
        task.target_kind = own if isinstance(own, Objective) else objective_for(task.data_spec)
        task.to_units = task.target_kind.output_layer()
        if sum("monitor" in vars(owner) for owner in (task, *type(task).__mro__)) == 1:  # only Task's default
            task.monitor = task.target_kind.monitor
        task.tallies = task.scorekeeper.create_tallies(task.loss_names, task.metrics)
        task.freezing.set_frozen(task, True)
        self.built = True

    # From a checkpoint.

    def restore(self, checkpoint: Checkpoint, data: Data, training: bool) -> None:
        self._take_shape(checkpoint, data, training)
        checkpoint = checkpoint | self._renamed(checkpoint)
        if not training:
            checkpoint = checkpoint | {"state_dict": self._weights_for_use(checkpoint)}
        load_weights(self.task, checkpoint)

    def prepare_to_load(self, checkpoint: Checkpoint) -> None:
        """Lightning has built the net for today's data before it reads `ckpt_path`. It loads the weights."""
        data, training = datamodule_of(self.task.trainer), self.task.trainer.state.fn == "fit"
        if is_task_data(data):
            data.load_state_dict(data_state(checkpoint))
        self._take_shape(checkpoint, data, training)
        self.task.connect(data)
        checkpoint |= self._renamed(checkpoint)
        if training:
            self.task.freezing.prepare_for_training(self.task)
        else:
            checkpoint["state_dict"] = self._weights_for_use(checkpoint)

    def start_from(self, checkpoint: Checkpoint, data: Data) -> None:
        task, class_layer = self.task, f"{self.task.class_layer}."
        task.blueprint, task.skip_download = replace(_blueprint(checkpoint), format_1=False), True
        task.connect(data)
        same_classes = checkpoint.get("data_spec", {}).get("classes") == task.data_spec.classes
        own, theirs = task.state_dict(), (checkpoint | self._renamed(checkpoint))["state_dict"]
        taken = {
            name: theirs[name]
            for name, value in own.items()
            if name in theirs and theirs[name].shape == value.shape
            if same_classes or not name.startswith(class_layer)
        }
        fresh = [name for name in own if name not in taken]
        lacking = [
            name for name in fresh if name.startswith("backbone.") and not name.startswith(class_layer)
        ]
        require(
            taken and not lacking, f"init_from holds another network: it has no {some(lacking or fresh, 3)}."
        )
        task.load_state_dict(taken, strict=False)
        if fresh:
            reason = "" if same_classes else "the classes differ; "
            log.info(f"init_from: {reason}{some(fresh)} start afresh.")

    def _take_shape(self, checkpoint: Checkpoint, data: Data, training: bool) -> None:
        task = self.task
        require("data_spec" in checkpoint, f"The checkpoint holds no {type(task).__name__}.")
        stored = DataSpec(**checkpoint["data_spec"])
        spec = replace(stored, **_configured(data))
        if training and is_task_data(data) and not stored.aliases:  # a pretrained head knows more
            now, then = (set(map(plain_label, s.classes)) for s in (data.spec, stored))
            require(
                now == then,
                f"The run cannot be continued with other classes: they differ in {some(sorted(now ^ then))}. "
                + NEW_RUN,
            )
        blueprint = _blueprint(checkpoint)
        if not self.built or (spec, blueprint.format_1) != (task.data_spec, task.blueprint.format_1):
            task.blueprint, task.skip_download = blueprint, True
            self._build(spec, InputSpec(**checkpoint["input_spec"]) if spec == stored else None)

    def _weights_for_use(self, checkpoint: Checkpoint) -> dict[str, Tensor]:
        wanted = self.task._arguments.get("calibrate")  # left out, the checkpoint decides
        if wanted is False:
            return checkpoint["state_dict"]
        if wanted and "calibration" not in checkpoint:
            log.warning("The run has fitted no calibration. Set model.calibrate when you train or extend it.")
        return calibrated_weights(checkpoint, self.task.class_layer)

    def _renamed(self, checkpoint: Checkpoint) -> Checkpoint:
        with optional():
            from project.core.renames import under_present_names

            return under_present_names(self.task, checkpoint)
        return {}

    # Into a checkpoint.

    def on_save_checkpoint(self, trainer: pl.Trainer, model: object, checkpoint: Checkpoint) -> None:
        # Lightning's own record of arguments may hold objects, and its loader imports whatever it names.
        for key in ("hyper_parameters", "datamodule_hyper_parameters"):
            checkpoint.pop(key, None)
        checkpoint["format_version"] = FORMAT_VERSION
        checkpoint["model"], checkpoint["data"] = describe(self.task), describe(datamodule_of(trainer))
        for name in ("data_spec", "input_spec", "blueprint"):
            checkpoint[name] = asdict(getattr(self.task, name))
        with optional():
            from project.core.renames import record_names

            checkpoint |= record_names(self.task)


def load_task(cls: type[T], path: str | Path, trust: Sequence[str], arguments: dict[str, Any]) -> T:
    with trusting(trust):
        checkpoint = read_checkpoint(path)
    node = checkpoint.get("model", {})
    require(is_node(node), f"{path} does not say which model it holds.")
    stored = {name: value for name, value in node["init_args"].items() if name not in arguments}
    if node["class_path"] == describe(cls)["class_path"]:
        model = cls(**construct(stored, trust), **arguments)
    else:
        model = construct({**node, "init_args": stored | arguments}, trust)
    if not isinstance(model, cls):
        raise UserError(f"{path} holds a {node['class_path']}, not a {cls.__name__}.")
    return model.restore(checkpoint)


def _configured(data: Data) -> dict[str, Any]:
    return data.configured_spec() if is_task_data(data) else {}


def _blueprint(checkpoint: Checkpoint) -> Blueprint:
    return Blueprint(**checkpoint.get("blueprint", {"format_1": True}))


def _without_helpers(trainer: pl.Trainer) -> list[pl.Callback]:
    callbacks = callbacks_of(trainer)
    helpers = [helper for kept in callbacks if isinstance(kept, Keeper) for helper in kept.helpers]
    return [callback for callback in callbacks if callback not in helpers]

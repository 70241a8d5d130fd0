"""The part of a task that makes a checkpoint enough: specs, arguments and weights."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import pytorch_lightning as pl
import torch

from project.core.checkpoint import FORMAT_VERSION, read_checkpoint
from project.core.construct import Recorded, construct, describe, is_node
from project.core.errors import UserError, require, some
from project.core.sync_batchnorm import keep_activations_in_sync
from project.nets.precision import plain_tensors
from project.spec import Blueprint, DataSpec, InputSpec

log = logging.getLogger(__name__)


class StoredModule(Recorded, pl.LightningModule):
    """A module that builds its net from a `DataSpec`, and that a checkpoint alone can build again."""

    class_layer = "classifier"  # the part whose outputs are the classes
    data_spec: DataSpec
    input_spec: InputSpec

    def __init__(self) -> None:
        super().__init__()
        self.built = False
        self.blueprint = Blueprint()
        self.skip_download = False  # a checkpoint will supply them, so `build` need download none

    def build(self, data: DataSpec) -> InputSpec | None:
        """Create the net. Return what it needs of the loaders, if anything."""
        raise NotImplementedError

    def configure_model(self) -> None:
        if self._trainer:
            keep_activations_in_sync(self.trainer)
        self.connect(self.trainer.datamodule if self._trainer else None)  # type: ignore[attr-defined]

    @plain_tensors()
    def connect(self, data: Any = None) -> None:
        """Build the net unless that is done, and tell the data module, if any, what the net needs.

        Both happen on the CPU and in float32. The trainer moves and casts the net afterwards.
        """
        if not self.built:
            if not hasattr(self, "data_spec"):
                require(data is not None, "The model needs a data module, to learn the classes from it.")
                self.data_spec = data.spec
            asked = self.build(self.data_spec) or InputSpec()
            self.input_spec = getattr(self, "input_spec", asked)
            self.built = True
            self.on_built()
        if data is not None:
            data.serve(self.data_spec, self.input_spec)

    def comes_trained(self) -> bool:
        """Whether the net can predict without a checkpoint."""
        return False

    def connect_untrained(self, data: Any) -> None:
        """Build a net that `comes_trained`, and so brings its own classes."""
        self.data_spec = DataSpec([], **data.configured_spec())
        self.connect()

    def on_built(self) -> None:
        """Called once, when the net exists."""

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # Lightning's own record of arguments may hold objects, and its loader imports whatever it names.
        for key in ("hyper_parameters", "datamodule_hyper_parameters"):
            checkpoint.pop(key, None)
        checkpoint["format_version"] = FORMAT_VERSION
        checkpoint["model"] = describe(self)
        checkpoint["data"] = describe(self.trainer.datamodule)  # type: ignore[attr-defined]
        checkpoint["data_spec"] = asdict(self.data_spec)
        checkpoint["input_spec"] = asdict(self.input_spec)
        checkpoint["blueprint"] = asdict(self.blueprint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # A trainer builds the net before it reads `ckpt_path`. If the weights had other preprocessing then,
        # build it again.
        stored, spec = _blueprint(checkpoint), checkpoint.get("input_spec")
        is_older = stored.format_1 and not self.blueprint.format_1
        if self.built and is_older and spec and InputSpec(**spec) != self.input_spec:
            self.blueprint, self.built, self.skip_download = stored, False, True
            del self.input_spec
            self.configure_model()

    def restore(self, checkpoint: dict[str, Any]) -> Self:
        """Build the net as the checkpoint describes it, with its weights."""
        self.data_spec = DataSpec(**checkpoint["data_spec"])
        if checkpoint["input_spec"] is not None:
            self.input_spec = InputSpec(**checkpoint["input_spec"])
        self.blueprint, self.skip_download = _blueprint(checkpoint), True
        self.connect()
        try:
            self.load_state_dict(checkpoint["state_dict"])
        except RuntimeError as error:
            reason = str(error).splitlines()[1].strip()[:300]
            raise UserError(f"The checkpoint's weights do not fit this model. {reason}") from error
        return self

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
        node: Any = checkpoint.get("model")
        if not is_node(node):
            raise UserError(f"{checkpoint_path} does not say which model it holds.")
        stored = {name: value for name, value in node["init_args"].items() if name not in arguments}
        if node["class_path"] == describe(cls)["class_path"]:
            model = cls(**construct(stored, trust), **arguments)
        else:
            model = construct({**node, "init_args": stored | arguments}, trust)
        require(
            isinstance(model, cls), f"{checkpoint_path} holds a {node['class_path']}, not a {cls.__name__}."
        )
        return model.restore(checkpoint).to(map_location).eval()

    def start_from(self, checkpoint: dict[str, Any], data: Any) -> None:
        """Take another run's weights. The class layer stays fresh unless the classes are the same."""
        self.blueprint, self.skip_download = Blueprint(_blueprint(checkpoint).timm_models), True
        self.connect(data)
        same_classes = checkpoint["data_spec"]["classes"] == self.data_spec.classes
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
            log.info(
                f"init_from: {'' if same_classes else 'the classes differ; '}{some(fresh)} start afresh."
            )


def _blueprint(checkpoint: dict[str, Any]) -> Blueprint:
    return Blueprint(**checkpoint.get("blueprint", {"format_1": True}))

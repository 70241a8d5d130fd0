"""From a model to an ONNX file that has been checked against it."""

import io
import json
import logging
import shutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from project.core.construct import describe
from project.core.errors import UserError, import_extra, require
from project.core.files import atomic, writing
from project.models.task import Task

log = logging.getLogger(__name__)
MAX_INLINE_BYTES = 2_000_000_000  # of weights; a protobuf file ends at 2 GiB, and the graph needs some room
TOLERANCE = 1e-3  # as a share of the largest logit
OPSET = 18


class WithFeatures(nn.Module):
    """A task's logits, and what goes into one of its layers."""

    def __init__(self, task: Task, layer: str) -> None:
        super().__init__()
        self.task, self.layer, self.free_axes = task, layer, task.free_axes

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        noted: list[Tensor] = []
        layer = self.task.get_submodule(self.layer)
        with layer.register_forward_pre_hook(lambda _, inputs: noted.append(inputs[0])):
            return {"logits": self.task(pixels), "features": noted[0]}


def export_onnx(
    model: Task,
    path: Path,
    data: pl.LightningDataModule | None = None,
    notes: Mapping[str, object] | None = None,
    feature_layer: str | None = None,
) -> float:
    """Write the model's `forward`, and return its largest difference from torch on inputs of other shapes.

    The metadata says how inputs are prepared. Part of that is known only to the run's `data`.
    `notes` join the metadata, and the input of a `feature_layer` becomes a second output, `features`.
    """
    _, _, onnxscript = (
        import_extra(name, "export", "Export") for name in ("onnx", "onnxruntime", "onnxscript")
    )
    example = model.cpu().eval().example_input()
    if example is None:
        raise UserError(f"{type(model).__name__} cannot be exported, because it defines no example_input.")
    net = WithFeatures(model, feature_layer).eval() if feature_layer else model
    graph, about = _convert(net, example), {**metadata(model, data), **(notes or {})}
    graph.metadata_props.update({key: json.dumps(value) for key, value in about.items()})
    for node in onnxscript.ir.traversal.RecursiveGraphIterator(graph.graph):
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    size = sum(weight.const_value.nbytes for weight in graph.graph.initializers.values())
    weights = f"{path.name}.data" if size > MAX_INLINE_BYTES else None
    with TemporaryDirectory() as folder, ExitStack() as outputs:
        draft = Path(folder, "draft")
        with writing(draft.parent):
            onnxscript.ir.save(graph, draft, format="protobuf", external_data=weights)
        worst = _compare(net, example, draft)
        # Neither file replaces an older one until both are whole.
        for written in draft.parent.iterdir():
            target = path if written == draft else path.with_name(written.name)
            with written.open("rb") as content:
                shutil.copyfileobj(content, outputs.enter_context(atomic(target)))
    if weights:
        log.info(f"The weights are too large for one ONNX file. Keep {weights} beside {path.name}.")
    return worst


def _compare(model: Task | WithFeatures, example: Tensor, file: Path) -> float:
    from onnxruntime import InferenceSession

    session = InferenceSession(file, providers=["CPUExecutionProvider"])
    worst = 0.0
    for trial in _other_shapes(example, list(model.free_axes)):
        expected = _outputs(model, trial)
        for said, wanted in zip(session.run(None, {"input": trial.numpy()}), expected.values(), strict=True):
            own = wanted.double().numpy()
            difference = float(abs(said - own).max(initial=0)) if said.shape == own.shape else float("inf")
            require(
                difference <= TOLERANCE * abs(own).max(initial=1),
                f"The ONNX model differs from torch by {difference:.3g} at shape {tuple(trial.shape)}. "
                "It was not written.",
            )
            worst = max(worst, difference)
    return worst


@torch.no_grad()
def _outputs(model: Task | WithFeatures, example: Tensor) -> dict[str, Tensor]:
    """By their names in the file: `logits`, or without labels `output`; and parts such as `output.boxes`."""
    if isinstance(model, WithFeatures):
        return model(example)
    return dict(_named(model(example), "output" if model.data_spec.label_kind == "none" else "logits"))


def _named(value: object, name: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, Mapping | list | tuple):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _named(part, f"{name}.{key}")
    else:
        raise UserError(f"For export, `forward` must return only tensors, not a {type(value).__name__}.")


def _convert(model: Task | WithFeatures, example: Tensor) -> Any:
    outputs = list(_outputs(model, example))
    require(
        all(
            list(_outputs(model, other)) == outputs for other in _other_shapes(example, list(model.free_axes))
        ),
        "An ONNX model has a fixed number of outputs. Let `forward` return tensors for the whole batch, and "
        "divide them by sample in `infer`.",
    )
    names: dict[str, Any] = {"input_names": ["input"], "output_names": outputs, "opset_version": OPSET}
    logging.disable(logging.WARNING)  # the exporter reports every operator that it does not need
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            program = torch.onnx.export(model, (example,), dynamic_shapes=(model.free_axes,), **names)
            return program.model  # type: ignore[union-attr]
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0][:300]
        raise UserError(f"This model cannot be written as ONNX: {reason}") from error
    finally:
        logging.disable(logging.NOTSET)


def metadata(model: Task, data: pl.LightningDataModule | None) -> dict[str, object]:
    """All that decides how a file becomes the input, and what the logits mean."""
    labels, inputs = model.data_spec, model.input_spec
    about = _settings(labels, "label_kind", "classes", "dense", "mask_values", "mask_colours")
    about |= {"input_size": inputs.size} | _settings(inputs, "crop", "crop_mode", "mean", "interpolation")
    about |= _settings(data, "white_level")
    if labels.window:
        about |= _settings(inputs, "fps", "clip_frames") | _settings(labels, "window", "background")
        about |= _settings(data, "frame_rate", "transposed")
    elif labels.dense:
        about |= _settings(model, "tile") | {"source": describe(getattr(data, "chosen_source", None))}
    return about


def _settings(owner: object, *names: str) -> dict[str, object]:
    return {name: getattr(owner, name, None) for name in names}


def _other_shapes(example: Tensor, axes: list[int]) -> list[Tensor]:
    """The example with every free axis shorter, and with every one longer."""
    shorter = longer = example
    for axis in axes:
        length = example.shape[axis]
        shorter = shorter.narrow(axis, 0, length // 2)
        longer = torch.cat([longer, longer.narrow(axis, 0, length // 3 + 1).flip(-1)], axis)
    return [shorter.contiguous(), longer]

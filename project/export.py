"""From a model to an ONNX file that has been checked against it."""

import io
import json
import logging
import warnings
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from project.core.errors import UserError, import_extra, require
from project.core.files import write_atomically
from project.models.base import Task

TOLERANCE = 1e-3  # as a share of the largest logit
OPSET = 18


def export_onnx(model: Task, path: Path) -> float:
    """Write the model's `forward`, and return its largest difference from torch on inputs of other shapes."""
    _, runtime, _ = (import_extra(name, "export", "Export") for name in ("onnx", "onnxruntime", "onnxscript"))
    example = model.cpu().eval().example_input()
    if example is None:
        raise UserError(f"{type(model).__name__} cannot be exported, because it defines no example_input.")
    graph = _convert(model, example)
    for key, value in _metadata(model).items():
        graph.metadata_props.add(key=key, value=json.dumps(value, ensure_ascii=False))
    content = graph.SerializeToString()
    session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    worst = 0.0
    for trial in _other_shapes(example, list(model.free_axes)):
        with torch.no_grad():
            expected = model(trial)
        found = torch.from_numpy(session.run(None, {"input": trial.numpy()})[0])
        difference = float((found - expected).abs().max()) if found.shape == expected.shape else float("inf")
        require(
            difference <= TOLERANCE * max(float(expected.abs().max()), 1),
            f"The ONNX model differs from torch by {difference:.3g} at shape {tuple(trial.shape)}. "
            "It was not written.",
        )
        worst = max(worst, difference)
    write_atomically(path, content)
    return worst


def _convert(model: Task, example: Tensor) -> Any:
    names: dict[str, Any] = {"input_names": ["input"], "output_names": ["logits"], "opset_version": OPSET}
    logging.disable(logging.WARNING)  # the exporter reports every operator that it does not need
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            program = torch.onnx.export(model, (example,), dynamic_shapes=(model.free_axes,), **names)
            return program.model_proto  # type: ignore[union-attr]
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0][:300]
        raise UserError(f"This model cannot be written as ONNX: {reason}") from error
    finally:
        logging.disable(logging.NOTSET)


def _metadata(model: Task) -> dict[str, Any]:
    data, inputs = model.data_spec, asdict(model.input_spec)
    values = {"classes": data.classes, "input_size": inputs["size"], "mask_values": data.mask_values}
    wanted = ("crop", "interpolation", *(("fps", "clip_frames") if data.window else ()))
    return values | {name: inputs[name] for name in wanted} | ({"window": data.window} if data.window else {})


def _other_shapes(example: Tensor, axes: list[int]) -> list[Tensor]:
    """The example with every free axis shorter, and with every one longer."""
    shorter = longer = example
    for axis in axes:
        length = example.shape[axis]
        shorter = shorter.narrow(axis, 0, length // 2)
        longer = torch.cat([longer, longer.narrow(axis, 0, length // 3 + 1).flip(-1)], axis)
    return [shorter.contiguous(), longer]

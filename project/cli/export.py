"""`export`: write a checkpoint as an ONNX model."""

import logging

from project.cli.arguments import Request
from project.core.files import expand
from project.engine.load import load
from project.tools.export import export_onnx

log = logging.getLogger(__name__)


def run(request: Request) -> None:
    _, model, _ = load(request)
    output = expand(request.output or "model.onnx")
    difference = export_onnx(model, output)
    log.info(f"Wrote {output}. In ONNX Runtime its logits differ from torch's by at most {difference:.1e}.")

"""`export`: write a checkpoint as an ONNX model."""

import logging

from project.cli.arguments import Request
from project.cli.inputs import load_for
from project.core.files import expand
from project.tools.export import export_onnx
from project.tools.needs import as_task

log = logging.getLogger(__name__)


def run(request: Request) -> None:
    model = as_task(load_for(request).model, "export")
    output = expand(request.output or "model.onnx")
    difference = export_onnx(model, output)
    log.info(f"Wrote {output}. In ONNX Runtime its logits differ from torch's by at most {difference:.1e}.")

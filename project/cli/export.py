"""`export`: write a checkpoint as an ONNX model."""

import logging

from project.cli.arguments import Request
from project.cli.inputs import load_for
from project.core.files import output_path
from project.tools.export import export_onnx
from project.tools.needs import as_task

log = logging.getLogger(__name__)


def run(request: Request) -> None:
    output = output_path(request.output or "model.onnx", ".onnx")
    loaded = load_for(request)
    difference = export_onnx(as_task(loaded.model, "export"), output, loaded.data)
    log.info(f"Wrote {output}. In ONNX Runtime its logits differ from torch's by at most {difference:.1e}.")

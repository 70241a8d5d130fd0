"""`export`: write a checkpoint as an ONNX model."""

import logging

from project.cli.arguments import Request
from project.cli.load import load
from project.core.checkpoint import find_checkpoint
from project.core.errors import require
from project.core.files import expand
from project.export import export_onnx

log = logging.getLogger(__name__)


def run(request: Request) -> None:
    _, model, _ = load(request)
    output = expand(request.output or "model.onnx")
    source = request.ckpt_path and find_checkpoint(request.ckpt_path).resolve()
    require(output.resolve() != source, f"The export would overwrite its checkpoint, {output}.")
    difference = export_onnx(model, output)
    log.info(f"Wrote {output}. In ONNX Runtime its logits differ from torch's by at most {difference:.1e}.")

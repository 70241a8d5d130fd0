"""Write a checkpoint as an ONNX model."""

import logging

from project.cli.arguments import ConfigParser, Request
from project.core.files import output_path

log = logging.getLogger(__name__)
parser = ConfigParser(__doc__)
parser.add_checkpoint()
parser.add_path("--output", "the model (default: model.onnx)")


def run(request: Request) -> None:
    from project.cli.inputs import load_for
    from project.tools.export import export_onnx
    from project.tools.needs import as_task

    output = output_path(request.output or "model.onnx", ".onnx")
    loaded = load_for(request)
    difference = export_onnx(as_task(loaded.model, "export"), output, loaded.data)
    log.info(f"Wrote {output}. In ONNX Runtime its logits differ from torch's by at most {difference:.1e}.")

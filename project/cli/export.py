"""Write a checkpoint as an ONNX model, or as a bundle to deploy."""

import logging

from project.cli.arguments import ConfigParser, Request
from project.core.errors import require
from project.core.files import expand, output_path

log = logging.getLogger(__name__)
parser = ConfigParser(__doc__)
parser.add_checkpoint()
parser.add_path("--output", "the model (default: model.onnx)")
parser.add_path("--bundle", "write the model with a script, a server and a model card", "FOLDER")


def run(request: Request) -> None:
    from project.cli.inputs import load_for
    from project.tools.export import export_onnx
    from project.tools.needs import as_task

    if request.bundle is not None:
        require(not request.output, "A bundle holds its own model.onnx. Leave out --output or --bundle.")
        _bundle(request)
        return
    output = output_path(request.output or "model.onnx", ".onnx")
    loaded = load_for(request)
    difference = export_onnx(as_task(loaded.model, "export"), output, loaded.data)
    log.info(f"Wrote {output}. In ONNX Runtime its logits differ from torch's by at most {difference:.1e}.")


def _bundle(request: Request) -> None:
    from project.cli.inputs import load_for
    from project.core.checkpoint import read_checkpoint, trusting
    from project.tools.bundle.folder import drafting
    from project.tools.bundle.write import write_bundle

    require(request.bundle, "--bundle needs the name of a folder.")
    with drafting(folder := expand(request.bundle)) as draft:
        loaded = load_for(request)
        with trusting(request.trust):
            checkpoint = read_checkpoint(request.ckpt_path) if request.ckpt_path else {}
        agreement = write_bundle(draft, loaded, checkpoint)
    log.info(f"{agreement}\nWrote {folder}. Its README.md says how to use it.")

"""Read all of the data, and report its problems."""

from project.cli.arguments import ConfigParser, Request
from project.core.files import output_path

parser = ConfigParser(__doc__)
parser.add_path("--output", "a picture of some samples (default: check.png)")


def run(request: Request) -> int:
    from project.cli.inputs import config_of
    from project.engine.parts import build_parts
    from project.tools.check import check
    from project.tools.needs import as_data_module

    output = output_path(request.output or "check.png", ".png")
    model, data = build_parts(config_of(request))
    return min(check(model, as_data_module(data, "check"), str(output)), 1)

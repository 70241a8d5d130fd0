from project.cli.arguments import Request
from project.cli.inputs import config_of
from project.core.files import output_path
from project.engine.parts import build_parts
from project.tools.check import check
from project.tools.needs import as_data_module


def run(request: Request) -> int:
    output = output_path(request.output or "check.png", ".png")
    model, data = build_parts(config_of(request))
    return min(check(model, as_data_module(data, "check"), str(output)), 1)

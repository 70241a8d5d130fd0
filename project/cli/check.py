from project.cli.arguments import Request
from project.cli.inputs import config_of
from project.engine.parts import build_parts
from project.tools.check import check
from project.tools.needs import as_data_module


def run(request: Request) -> int:
    model, data = build_parts(config_of(request))
    return min(check(model, as_data_module(data, "check"), request.output or "check.png"), 1)

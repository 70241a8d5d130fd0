import logging

from project.cli.arguments import Request
from project.cli.inputs import config_of
from project.core.files import output_path
from project.core.launch import is_first_process
from project.core.text import format_table
from project.engine.benchmark import benchmark
from project.engine.run_folder import write_json

log = logging.getLogger(__name__)


def run(request: Request) -> None:
    result = benchmark(config_of(request), request.mode == "train", request.steps, request.warmup)
    if is_first_process():
        write_json(output_path(request.output or "benchmark.json", ".json"), result)
        shown = [[name, f"{v:,.4g}" if isinstance(v, float) else str(v)] for name, v in result.items()]
        log.info(f"{format_table(shown[:-2])}\n\n{result['advice']}")

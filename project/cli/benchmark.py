"""Time a model's steps."""

import logging

from project.cli.arguments import ConfigParser, Request
from project.core.files import output_path
from project.core.launch import is_first_process
from project.core.text import format_table

log = logging.getLogger(__name__)
parser = ConfigParser(__doc__)
parser.add_argument("--mode", choices=["train", "inference"], default="train", help="(default: train)")
parser.add_argument("--steps", type=int, default=30, metavar="N", help="steps to time (default: 30)")
parser.add_argument("--warmup", type=int, default=5, metavar="N", help="steps to skip first (default: 5)")
parser.add_path("--output", "the figures (default: benchmark.json)")


def run(request: Request) -> None:
    from project.cli.inputs import config_of
    from project.engine.benchmark import benchmark
    from project.engine.run_folder import write_json

    result = benchmark(config_of(request), request.mode == "train", request.steps, request.warmup)
    if is_first_process():
        write_json(output_path(request.output or "benchmark.json", ".json"), result)
        shown = [[name, f"{v:,.4g}" if isinstance(v, float) else str(v)] for name, v in result.items()]
        log.info(f"{format_table(shown[:-2])}\n\n{result['advice']}")

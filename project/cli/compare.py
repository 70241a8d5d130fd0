import logging
from collections.abc import Sequence

from project.cli.arguments import Parser
from project.core import PROGRAM
from project.core.errors import require
from project.core.files import expand, require_apart, write_atomically
from project.core.tables import write_lines
from project.core.text import format_table, printable

log = logging.getLogger(__name__)


def run(words: Sequence[str]) -> None:
    parser = Parser(f"{PROGRAM} compare", description="Set runs side by side.", allow_abbrev=False)
    parser.add_argument("runs", nargs="+", type=expand, metavar="RUN", help="a run's folder")
    parser.add_argument(
        "--output", default="compare.png", metavar="FILE", help=".png for the curves, .csv for the table"
    )
    options = parser.parse_args(words)
    output = expand(options.output)
    require(output.suffix in (".png", ".csv"), f"--output must end in .png or .csv, and {output} does not.")
    require_apart(output, *(folder / "metrics.csv" for folder in options.runs))

    from project.studies.compare import curves, read_runs, table  # late, so that --help is quick

    runs = read_runs(options.runs)
    rows = table(runs)
    log.info(format_table([[_shown(value) for value in row] for row in rows]))
    if output.suffix == ".csv":
        write_lines(output, zip(*rows, strict=True))  # a row for each run, as data frames have it
    else:
        write_atomically(output, curves(runs))
    log.info(f"\nWrote {output}.")


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:.5g}"
    return "-" if value is None else printable(str(value))

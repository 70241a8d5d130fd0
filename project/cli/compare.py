import csv
import io
import logging
from collections.abc import Sequence

from project.cli.arguments import Parser
from project.core import PROGRAM
from project.core.errors import require
from project.core.files import expand, require_apart, to_utf8, write_atomically
from project.core.text import escape_cell, format_table, printable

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
    write_atomically(output, _as_csv(rows) if output.suffix == ".csv" else curves(runs))
    log.info(f"\nWrote {output}.")


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:.5g}"
    return "-" if value is None else printable(str(value))


def _as_csv(rows: list[list[object]]) -> bytes:
    """With a row for each run, as data frames have it."""
    text = io.StringIO()
    for run in zip(*rows, strict=True):
        csv.writer(text).writerow("" if value is None else escape_cell(str(value)) for value in run)
    return to_utf8(text.getvalue())

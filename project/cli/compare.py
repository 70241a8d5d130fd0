"""Set runs side by side."""

import logging

from project.cli.arguments import Parser, Request
from project.core.errors import require
from project.core.files import expand, require_apart, write_atomically
from project.core.tables import write_lines
from project.core.text import format_table, printable

log = logging.getLogger(__name__)
WIDEST = 60  # letters of a value on the console; a .csv file has them all
RECORDS = ("metrics.csv", "source/split.csv", "trials.csv", "out_of_fold.csv", "suspects.csv")
parser = Parser(__doc__)
parser.add_argument("runs", nargs="+", type=expand, metavar="RUN", help="a run, a sweep, or their folder")
parser.add_path("--output", ".png for the curves (default: compare.png), .csv for the table", "FILE")


def run(request: Request) -> None:
    output = expand(request.output or "compare.png")
    require(output.suffix in (".png", ".csv"), f"--output must end in .png or .csv, and {output} does not.")

    from project.studies.compare import curves, find_runs, read_runs, table, warn_of_unlike

    folders = find_runs(request.runs)
    require_apart(output, *(folder / name for folder in folders for name in RECORDS))
    runs = read_runs(folders)
    rows = table(runs)
    log.info(format_table([[_shown(value) for value in row] for row in rows]))
    warn_of_unlike(runs)
    if output.suffix == ".csv":
        write_lines(output, zip(*rows, strict=True))  # a row for each run, as data frames have it
    else:
        write_atomically(output, curves(runs))
    log.info(f"\nWrote {output}.")


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:.5g}"
    text = "-" if value is None else printable(str(value))
    return text if len(text) <= WIDEST else f"{text[: WIDEST // 2]}...{text[-WIDEST // 2 :]}"

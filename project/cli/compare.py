import logging
from collections.abc import Sequence

from project.cli.arguments import Parser
from project.core import PROGRAM
from project.core.errors import require
from project.core.files import expand, require_apart, write_atomically
from project.core.tables import write_lines
from project.core.text import format_table, printable

log = logging.getLogger(__name__)
WIDEST = 60  # letters of a value on the console; a .csv file has them all
RECORDS = ("metrics.csv", "source/split.csv", "trials.csv", "out_of_fold.csv", "suspects.csv")


def run(words: Sequence[str]) -> None:
    parser = Parser(f"{PROGRAM} compare", description="Set runs side by side.", allow_abbrev=False)
    parser.add_argument("runs", nargs="+", type=expand, metavar="RUN", help="a run, a sweep, or their folder")
    parser.add_argument(
        "--output", default="compare.png", metavar="FILE", help=".png for the curves, .csv for the table"
    )
    options = parser.parse_args(words)
    output = expand(options.output)
    require(output.suffix in (".png", ".csv"), f"--output must end in .png or .csv, and {output} does not.")

    # Late, so that --help is quick.
    from project.studies.compare import curves, find_runs, read_runs, table, warn_of_unlike

    folders = find_runs(options.runs)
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

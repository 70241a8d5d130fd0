"""The samples that a run lists in its folder, and whether two runs were judged on the same."""

import csv
import io
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from project.core.errors import some

log = logging.getLogger(__name__)
TABLE = "source/split.csv"


class Listed(NamedTuple):
    path: str
    label: str
    split: str


def parse_samples(table: bytes) -> list[Listed]:
    _, *rows = csv.reader(io.StringIO(table.decode(), newline=""))
    return [Listed(*row[:3]) for row in rows]


def samples_of(run: Path) -> list[Listed]:
    """A plain data module lists none."""
    return parse_samples((run / TABLE).read_bytes()) if (run / TABLE).exists() else []


def warn_of_other_validation(runs: Mapping[str, Sequence[Path]]) -> None:
    """Each name has one run, or the several whose mean is its score."""
    first, judged, others = "", set[Listed](), []
    for name, own_runs in runs.items():
        own = {sample for run in own_runs for sample in samples_of(run) if sample.split == "val"}
        if not judged:
            first, judged = name, own
        elif own and own != judged:
            others.append(f"{name} has {len(own & judged):,} of them among its {len(own):,}")
    if others:
        log.warning(
            f"These scores come from different validation sets. {first} has {len(judged):,} labelled samples "
            f"there; {some(others, 3)}. For a fair comparison, score each with test on the same --data.root."
        )

"""`check`: read all of a config's data, and report everything that is wrong with it at once."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytorch_lightning as pl
from torch.utils.data import Dataset

from project.callbacks.bars import counting
from project.callbacks.figures import caption, image_grid
from project.core.errors import UserError, collecting, some, summarise, together
from project.core.files import expand, write_atomically
from project.core.seeds import reseed
from project.core.text import format_table, printable
from project.data.index import SPLITS, Rows
from project.data.loader import make_loader
from project.data.module import DataModule
from project.models.task import Task

log = logging.getLogger(__name__)
SHEET_IMAGES, SHEET_COLUMNS = 32, 8
MAX_LISTED = 50  # sets of identical files
ROWS_PER_WORKER = 64  # fewer are read sooner than a worker starts


@dataclass
class Finding:
    row: int
    problem: str | None = None
    sizes: dict[str, float] | None = None
    digest: bytes | None = None
    picture: Any = None


class _Inspection(Dataset[list[Finding]]):
    def __init__(self, data: DataModule, pictured: set[int]) -> None:
        self.data, self.pictured = data, pictured

    def __getitem__(self, rows: Rows) -> list[Finding]:
        return [self._inspect(row) for row in rows.tolist()]

    def _inspect(self, row: int) -> Finding:
        reseed(row)
        try:
            sizes, picture = self.data.inspect(row)
            shown = picture.numpy() if picture is not None and row in self.pictured else None
            return Finding(row, None, sizes, self.data.digest(row), shown)
        except UserError as error:
            return Finding(row, str(error))


def check(model: pl.LightningModule, data: DataModule, output: str) -> int:
    """Report on the data, draw samples in `output`, and return the number of errors."""
    with collecting() as problems:
        data.setup("fit")
        if isinstance(model, Task):
            model.skip_download = True  # only its preprocessing matters here
            model.connect(data)
        data.serve_any_model()
        findings = _read_everything(data)
        _report_counts(data)
        _report_sizes(findings)
        _report_copies(data, findings)
        _write_sheet(data, findings, output)
        data.delivery.limit_batch_size()
    for error in (errors := summarise(problems)):
        log.error(error)
    log.info(f"Errors: {len(errors):,}." if errors else "No errors.")
    return len(errors)


def _read_everything(data: DataModule) -> list[Finding]:
    rows = np.setdiff1d(np.arange(len(data.index)), list(data.unreadable))
    by_class = rows[np.argsort(data.index.labels[rows], kind="stable")]
    pictured = set(by_class[np.linspace(0, len(rows) - 1, min(SHEET_IMAGES, len(rows))).astype(int)].tolist())
    slow = data.spec.window is not None  # a single video is worth a worker
    workers = data.delivery.idle_workers(len(rows) // (1 if slow else ROWS_PER_WORKER))
    draws = np.array_split(rows, max(len(rows) // (1 if slow else 16), 1))
    findings: list[Finding] = []
    with counting("Reading", len(rows)) as report:
        for found in make_loader(_Inspection(data, pictured), draws, workers):
            findings += found
            report(len(findings))
    with together():
        for finding in findings:
            if finding.problem:
                data.note_unreadable(finding.row, finding.problem)
    return [finding for finding in findings if not finding.problem]


def _report_counts(data: DataModule) -> None:
    splits = {split: rows for split in SPLITS if len(rows := data.index.rows(split))}
    if data.label_kind == "numbers" and data.index.values is not None:
        _report_ranges(dict(zip(map(printable, data.index.classes), data.index.values.T, strict=True)))
    counts = np.array([data.count_classes(rows) for rows in splits.values()])
    if data.spec.dense:
        cells = [[f"{share:.2%}" for share in row] for row in counts.T / counts.sum(1).clip(min=1)]
    else:
        cells = [[f"{count:,}" for count in row] for row in counts.T]
    body = [[printable(name), *row] for name, row in zip(data.index.classes, cells, strict=True)]
    body = (
        [] if data.label_kind == "none" else body
    )  # its names are of points or the like, and have no counts
    totals = ["samples", *(f"{len(rows):,}" for rows in splits.values())]
    log.info(f"\n{format_table([['class' if body else '', *splits], *body, totals])}\n")


def _report_sizes(findings: list[Finding]) -> None:
    values = defaultdict(list)
    for finding in findings:
        for name, value in (finding.sizes or {}).items():
            values[name].append(value)
    _report_ranges(values)


def _report_ranges(values: Mapping[str, Sequence[float]]) -> None:
    rows = [
        [name, *(f"{v:.6g}" for v in np.percentile(found, [0, 50, 100]))] for name, found in values.items()
    ]
    if rows:
        log.info(f"{format_table([['', 'least', 'median', 'most'], *rows])}\n")


def _report_copies(data: DataModule, findings: list[Finding]) -> None:
    index, copies = data.index, defaultdict(list)
    for finding in findings:
        if finding.digest:
            copies[finding.digest].append(finding.row)
    kinds: dict[str, Any] = {
        "Leaks, which flatter the scores": index.splits,
        "Copies with different labels": data.label_hashes(),
    }
    for kind, values in kinds.items():
        sets = [rows for rows in copies.values() if len(set(values[rows])) > 1]
        named = (
            [f"{index.shown(row)} ({SPLITS[index.splits[row]]})" for row in rows]
            for rows in sets[:MAX_LISTED]
        )
        if sets:
            log.warning(
                f"{kind}: {len(sets):,}." + "".join(f"\n  identical: {some(names)}" for names in named)
            )


def _write_sheet(data: DataModule, findings: list[Finding], output: str) -> None:
    def title(row: int) -> str:
        label = "" if data.spec.dense else data.index.label(row)
        named = f"{caption(label, 16)}\n" if label else ""
        return f"{named}{caption(data.index.path(row).name, 16)}"

    shown = sorted((f for f in findings if f.picture is not None), key=lambda f: data.index.labels[f.row])
    if shown:
        sheet = image_grid([f.picture for f in shown], [title(f.row) for f in shown], SHEET_COLUMNS)
        write_atomically(expand(output), sheet)
        log.info(f"Samples as the model will see them: {output}")

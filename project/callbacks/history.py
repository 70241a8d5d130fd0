import csv
import io
import logging
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pytorch_lightning.loggers import Logger
from pytorch_lightning.loggers.logger import DummyLogger
from pytorch_lightning.utilities import rank_zero_only

from project.callbacks.curves import draw_curves
from project.core.errors import UserError
from project.core.files import read_text, write_atomically, writing

log = logging.getLogger(__name__)
MAX_BYTES = 1 << 32
SECONDS_BETWEEN_DRAWINGS = 10


class History(Logger):
    """Writes `metrics.csv`, with one row for each logged step, and draws `curves.png` from it.

    Steps and epochs count from 1. Rows after `resume_step` are dropped, because they will be made again.
    """

    name = "history"
    version = ""

    def __init__(self, folder: Path, resume_step: int = 0) -> None:
        super().__init__()
        self.experiment = DummyLogger().experiment  # without TensorBoard, this is a module's `self.logger`
        self.path = folder / "metrics.csv"
        self.columns = ["step", "epoch", "lr"]
        self.rows: list[dict[str, str]] = []
        self._last_row_at: int | None = None  # its place in the file; None while the file is to be rewritten
        self._next_drawing = 0.0
        if resume_step and self.path.exists():
            self._read(resume_step)

    def _read(self, last_step: int) -> None:
        try:
            columns, rows = read_table(self.path)
            self.rows, self.columns = [row for row in rows if int(row["step"]) <= last_step], columns
        except (UserError, ValueError, csv.Error):
            kept = self.path.with_name(f"metrics_until_step{last_step:07}.csv")
            with writing(kept):
                self.path.replace(kept)
            log.warning(f"{self.path} is no longer a table of numbers. It is kept as {kept.name}.")

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        cells = {name: _number(value) for name, value in metrics.items()}
        if "epoch" in metrics:
            cells |= {"step": str((step or 0) + 1), "epoch": str(int(metrics["epoch"]) + 1)}
        elif self.rows:  # it counts other steps, such as validation batches, and joins the newest row
            cells |= {"step": self.rows[-1]["step"]}
        else:
            return
        if is_new := not self.rows or self.rows[-1]["step"] != cells["step"]:
            self.rows.append(cells)
        else:
            self.rows[-1] = self.rows[-1] | cells | {"epoch": self.rows[-1]["epoch"]}
        added = [name for name in cells if name not in self.columns]
        if added or self._last_row_at is None:
            self.columns = sorted(self.columns + added, key=lambda name: name.startswith("time/"))
            header: dict[str, str] = {name: name for name in self.columns}
            earlier = self._lines([header, *self.rows[:-1]])
            write_atomically(self.path, earlier + self._lines(self.rows[-1:]))
            self._last_row_at = len(earlier)
            return
        with writing(self.path), self.path.open("r+b") as file:
            self._last_row_at = file.seek(0, os.SEEK_END) if is_new else file.seek(self._last_row_at)
            file.write(self._lines(self.rows[-1:]))
            file.truncate()

    def _lines(self, rows: Iterable[Mapping[str, str]]) -> bytes:
        text = io.StringIO()
        csv.DictWriter(text, self.columns, lineterminator="\n").writerows(rows)
        return text.getvalue().encode()

    def sync(self) -> None:
        if self.path.exists():
            with writing(self.path), self.path.open("ab") as file:
                os.fsync(file.fileno())

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """They are in config.yaml."""

    def draw_unless_recent(self) -> None:
        if time.monotonic() > self._next_drawing:
            self.draw()
            self._next_drawing = time.monotonic() + SECONDS_BETWEEN_DRAWINGS

    def draw(self) -> None:
        if self.rows:
            write_atomically(self.path.with_name("curves.png"), draw_curves(self.columns, self.rows))


def read_table(path: Path) -> tuple[list[str], list[dict[str, str]]]:
    """The file as we wrote it, or as a spreadsheet has saved it again. Raises ValueError for any other."""
    text = read_text(path, MAX_BYTES)
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    columns, *lines = csv.reader(io.StringIO(text), delimiter=delimiter)
    if lines and len(lines[-1]) < len(columns) and not text.endswith("\n"):  # cut by a kill
        lines.pop()
    rows = [
        {name: cell.replace(",", ".") for name, cell in zip(columns, cells, strict=False)}
        for cells in lines
        if any(cells)
    ]
    if "step" not in columns:
        raise ValueError
    np.array([cell for row in rows for cell in row.values() if cell], float)
    return columns, rows


def _number(value: float) -> str:
    """The shortest text that loses nothing: 0.855 that went through float32 stays 0.855."""
    with np.errstate(over="ignore"):
        single = np.float32(value)
    return str(single) if float(single) == value else repr(float(value))

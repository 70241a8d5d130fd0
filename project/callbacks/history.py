import csv
import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only

from project.callbacks.curves import draw_curves
from project.core.files import write_atomically, writing


class History(Logger):
    """Writes `metrics.csv`, with one row for each logged step, and draws `curves.png` from it.

    Steps and epochs count from 1. Rows after `resume_step` are dropped, because they will be made again.
    """

    name = "history"
    version = ""

    def __init__(self, folder: Path, resume_step: int = 0) -> None:
        super().__init__()
        self.path = folder / "metrics.csv"
        self.columns = ["step", "epoch", "lr"]
        self.rows: list[dict[str, str]] = []
        self._last_row_at: int | None = None  # its place in the file; None while the file is to be rewritten
        if resume_step and self.path.exists():
            whole_lines = self.path.read_text(errors="replace").rpartition("\n")[0]
            rows = csv.DictReader(io.StringIO(whole_lines))
            self.columns = list(rows.fieldnames or self.columns)
            self.rows = [row for row in rows if row["step"].isdecimal() and int(row["step"]) <= resume_step]

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        cells = {name: _number(value) for name, value in metrics.items()}
        cells |= {"step": str((step or 0) + 1), "epoch": str(int(metrics.get("epoch", 0)) + 1)}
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

    def after_save_checkpoint(self, checkpoint_callback: Any) -> None:
        self.draw()

    def draw(self) -> None:
        if self.rows:
            write_atomically(self.path.with_name("curves.png"), draw_curves(self.rows))


def _number(value: float) -> str:
    """The shortest text that loses nothing: 0.855 that went through float32 stays 0.855."""
    with np.errstate(over="ignore"):
        single = np.float32(value)
    return str(single) if float(single) == value else repr(float(value))

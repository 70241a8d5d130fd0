import csv
import io
import os
from collections import Counter
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, TextIO

import pytorch_lightning as pl
from PIL import Image

from project.core import ranks
from project.core.errors import SharedError, require
from project.core.files import write_atomically, writing
from project.core.text import escape_cell

Row = dict[str, Any]


class PredictionWriter(pl.Callback):
    """Streams a task's rows to one CSV file, in input order, on any number of processes.

    A task whose rows hold pictures gets a folder: the pictures, and a `predictions.csv` that lists them.
    In evaluation, each sample's true label stands beside its prediction.
    """

    def __init__(self, output: Path) -> None:
        self.output = output
        self.failures = 0
        self._file: TextIO | None = None
        self._columns: list[str] = []
        self._waiting: list[Row] = []  # failures that came before any row could show the columns
        self._errors: dict[int, str] = {}  # by line of the table
        self._lines = 0

    def setup(self, trainer: Any, model: Any, stage: str) -> None:
        self.index = trainer.datamodule.index
        self.table = self.output / "predictions.csv" if model.predicts_pictures else self.output
        require(not self.table.is_dir(), f"{self.table} is a folder. Name a CSV file for the predictions.")
        inputs = [*self.index.roots, self.index.path(0)]
        require(
            not any(self.table.resolve() == path.resolve() for path in inputs),
            f"The predictions would overwrite their input, {self.table}. Name another output.",
        )
        if self.table != self.output:
            sources = {os.path.realpath(self.index.path(row)) for row in range(len(self.index))}
            existing = [path for name in self._picture_names if (path := self.output / name).exists()]
            earlier_output = self.table.exists() and sources.isdisjoint(map(os.path.realpath, existing))
            if ranks.largest(bool(existing) and not earlier_output):
                raise SharedError(
                    f"The masks would overwrite pictures in {self.output}. Name another output."
                )

    def on_predict_batch_end(self, trainer: Any, model: Any, outputs: Any, batch: Any, *args: Any) -> None:
        self._collect(trainer, outputs, batch)

    def on_validation_batch_end(self, trainer: Any, model: Any, outputs: Any, batch: Any, *args: Any) -> None:
        samples = model.rows(outputs["logits"], batch) if outputs else []
        if outputs and not model.data_spec.dense:
            for rows, target in zip(samples, batch["target"].tolist(), strict=True):
                truth = {"label": model.data_spec.classes[int(target)]}
                rows[:] = [truth | {"prediction": row.pop("label", "")} | row for row in rows]
        self._collect(trainer, samples, batch)

    on_test_batch_end = on_validation_batch_end  # type: ignore[assignment]

    def _collect(self, trainer: pl.Trainer, samples: list[list[Row]], batch: Any) -> None:
        by_sample = dict(zip(batch["index"].tolist(), samples, strict=False))
        by_sample |= {sample: [{"error": reason}] for sample, reason in batch["unreadable"].items()}
        own = [
            {"path": self.index.shown(sample)}
            | {name: self._cell(sample, value) for name, value in row.items()}
            for sample in sorted(by_sample)
            for row in by_sample[sample]
        ]
        rows = [row for part in ranks.gather(own) for row in part]
        self.failures += sum("error" in row for row in rows)
        if trainer.is_global_zero:
            self._waiting += rows
            self._columns = self._columns or next((list(row) for row in rows if "error" not in row), [])
            if self._columns:
                self._flush()

    def _cell(self, sample: int, value: Any) -> Any:
        if not isinstance(value, Image.Image):
            return f"{value:.6f}".rstrip("0").rstrip(".") if isinstance(value, float) else value
        png = io.BytesIO()
        value.save(png, "PNG")
        write_atomically(self.output / self._picture_names[sample], png.getbuffer())
        return self._picture_names[sample]

    @cached_property
    def _picture_names(self) -> list[str]:
        """A name inside the output folder for each input. Inputs that share a stem keep their suffixes."""
        paths = [PurePosixPath(self.index.name(row)) for row in range(len(self.index))]
        paths = [
            PurePosixPath(*[part for part in path.parts if part not in ("/", "..")] or "_") for path in paths
        ]
        stems = Counter(str(path.with_suffix("")).casefold() for path in paths)
        names: list[str] = []
        taken = set()
        for path in paths:
            name = str(path.with_suffix("") if stems[str(path.with_suffix("")).casefold()] == 1 else path)
            while name.casefold() in taken:
                name += f"_{len(names) + 1}"
            taken.add(name.casefold())
            names.append(f"{name}.png")
        return names

    def _flush(self) -> None:
        with writing(self.table):
            if self._file is None:
                self.table.parent.mkdir(parents=True, exist_ok=True)
                self._file = self.table.open("w", encoding="utf-8", errors="surrogateescape", newline="")
                csv.writer(self._file).writerow(self._columns)
            for row in self._waiting:
                self._lines += 1
                if "error" in row:
                    self._errors[self._lines] = row["error"]
                csv.writer(self._file).writerow(
                    [escape_cell(str(row.get(name, ""))) for name in self._columns]
                )
            self._waiting = []
            self._file.flush()

    def teardown(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        if not trainer.is_global_zero:
            return
        self._columns = self._columns or ["path", "label", "confidence"]
        self._flush()
        assert self._file is not None
        self._file.close()
        if self._errors:  # only now is it known that the table needs this column
            reasons, text = {0: "error", **self._errors}, io.StringIO()
            with self.table.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
                for line, cells in enumerate(csv.reader(file)):
                    csv.writer(text).writerow([*cells, escape_cell(reasons.get(line, ""))])
            write_atomically(self.table, text.getvalue())

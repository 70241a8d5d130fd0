import codecs
import csv
import io
import json
import math
import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pytorch_lightning as pl
from PIL import Image

from project.core import ranks
from project.core.errors import SharedError, require
from project.core.files import atomic, output_path, partial_path, require_apart, write_atomically, writing
from project.core.text import escape_cell
from project.data.module import DataModule
from project.models.objectives import Row
from project.models.task import Task
from project.spec import Batch


class PredictionWriter(pl.Callback):
    """Streams a task's rows to one CSV or JSON file, in input order, on any number of processes.

    A task whose rows hold images gets a folder: the images, and a `predictions.csv` that lists them.
    In evaluation, each sample's true label stands beside its prediction. All is drafted out of sight, and
    replaces an earlier output only once it is whole.
    """

    def __init__(self, output: Path, task: Task, data: DataModule) -> None:
        self.output, self.task, self.data = output, task, data
        self.failures = 0
        self._columns: list[str] = []
        self._rows: TextIO | None = None  # a JSON line each, since the columns are known only at the end

    def setup(self, trainer: pl.Trainer, model: pl.LightningModule, stage: str) -> None:
        self.index = self.data.index
        self.table = self.output / "predictions.csv" if self.task.predicts_pictures else self.output
        self._is_json = self.table.suffix.lower() in (".json", ".jsonl")
        require(not self.table.is_dir(), f"{self.table} is a folder. Name a CSV file for the predictions.")
        require_apart(self.table, *self.index.roots, self.index.path(0))
        if self.table != self.output:
            sources = {os.path.realpath(self.index.path(row)) for row in range(len(self.index))}
            existing = [path for name in self._mask_names if (path := self.output / name).exists()]
            earlier_output = self.table.exists() and sources.isdisjoint(map(os.path.realpath, existing))
            if ranks.anyone(existing and not earlier_output):
                raise SharedError(f"The masks would overwrite images in {self.output}. Name another output.")
            self._drafts = ranks.gather(partial_path(self.output / "masks"))[0]
        if trainer.is_global_zero:
            output_path(str(self.table), ".csv", ".json", ".jsonl")
            with writing(self.table):
                folder = self.table.parent if self.table.is_file() or not self.table.exists() else None
                self.table.parent.mkdir(parents=True, exist_ok=True)
                self._rows = tempfile.TemporaryFile("w+", dir=folder)  # noqa: SIM115

    def on_predict_batch_end(
        self, trainer: pl.Trainer, model: object, outputs: Any, batch: Batch, *args: int
    ) -> None:
        self._collect(outputs, batch)

    def on_validation_batch_end(
        self, trainer: pl.Trainer, model: object, outputs: Any, batch: Batch, *args: int
    ) -> None:
        samples = self.task.rows(outputs["logits"], batch) if outputs else []
        if outputs and not self.task.data_spec.dense:
            for rows, target in zip(samples, batch["target"].cpu(), strict=True):
                rows[:] = [self.task.target_kind.beside_truth(row, target) for row in rows]
        self._collect(samples, batch)

    on_test_batch_end = on_validation_batch_end  # type: ignore[assignment]

    def _collect(self, samples: list[list[Row]], batch: Batch) -> None:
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
        self._columns = self._columns or next((list(row) for row in rows if "error" not in row), [])
        if self._rows:
            with writing(self.table):
                self._rows.writelines(f"{json.dumps(row, default=str)}\n" for row in rows)

    def _cell(self, sample: int, value: Any) -> Any:
        if isinstance(value, float):
            # Tags and numbers keep all digits, since units may be of any size and ranks need them.
            is_class = self.task.data_spec.label_kind == "class"
            text = f"{value:.6f}".rstrip("0").rstrip(".") if is_class else str(np.float32(value))
            return (float(text) if math.isfinite(value) else None) if self._is_json else text
        if not isinstance(value, Image.Image):
            return value
        png = io.BytesIO()
        value.save(png, "PNG")
        write_atomically(self._drafts / self._mask_names[sample], png.getbuffer())
        return self._mask_names[sample]

    @cached_property
    def _mask_names(self) -> list[str]:
        return self.index.output_names(".png")

    def teardown(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        if not self._rows:
            return
        columns = self._columns or ["path", "label", "confidence"]
        columns = [*columns, "error"] if self.failures else columns
        try:
            with atomic(self.table) as file:
                self._rows.seek(0)
                text = codecs.getwriter("utf-8")(file, "backslashreplace")
                self._write(text, columns, map(json.loads, self._rows))
                file.flush()
                if self.task.predicts_pictures:
                    self._move_masks()
        finally:
            self.on_exception()

    def _write(self, text: codecs.StreamWriter, columns: list[str], rows: Iterable[Row]) -> None:
        if not self._is_json:
            table = csv.writer(text)
            table.writerow(map(escape_cell, columns))
            table.writerows([escape_cell(str(row.get(name, ""))) for name in columns] for row in rows)
            return
        lines = (json.dumps({name: row.get(name) for name in columns}, ensure_ascii=False) for row in rows)
        if self.table.suffix.lower() == ".jsonl":
            for line in lines:
                text.write(f"{line}\n")
            return
        text.write("[")
        for place, line in enumerate(lines):
            text.write(f"{',' if place else ''}\n{line}")
        text.write("\n]\n")

    def _move_masks(self) -> None:
        for name in self._mask_names:
            if (self._drafts / name).exists():
                (self.output / name).parent.mkdir(parents=True, exist_ok=True)
                (self._drafts / name).replace(self.output / name)

    def on_exception(self, *args: object) -> None:
        if self._rows:
            with suppress(OSError):
                self._rows.close()
            if self.table != self.output:
                shutil.rmtree(self._drafts, ignore_errors=True)

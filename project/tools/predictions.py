import codecs
import csv
import io
import json
import math
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pytorch_lightning as pl
from PIL import Image
from torch import Tensor

from project.core import ranks
from project.core.errors import SharedError, require
from project.core.files import atomic, output_path, partial_path, require_apart, write_atomically, writing
from project.core.text import escape_cell
from project.data.module import DataModule
from project.models.steps import Row, checked_rows, has_one_label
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
        self._columns: dict[str, None] = {}  # in the order in which they first occur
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
            self._taken = sources | {os.path.realpath(self.output / name) for name in self._mask_names}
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
        task, samples = self.task, []
        if outputs:
            output = task.infer(batch) if outputs["logits"] is None else outputs["logits"]
            samples = checked_rows(task.rows(output, batch), batch)
        if outputs and has_one_label(task.data_spec):
            for rows, target in zip(samples, batch["target"].cpu(), strict=True):
                rows[:] = [task.target_kind.beside_truth(row, target) for row in rows]
        self._collect(samples, batch)

    on_test_batch_end = on_validation_batch_end  # type: ignore[assignment]

    def _collect(self, samples: list[list[Row]], batch: Batch) -> None:
        by_sample = dict(zip(batch["index"].tolist(), samples, strict=False))
        by_sample |= {sample: [{"error": reason}] for sample, reason in batch["unreadable"].items()}
        own = []
        for sample in sorted(by_sample):
            names = self._picture_names(sample)
            for row in by_sample[sample]:
                cells = {column: self._cell(value, names) for column, value in row.items()}
                own.append({"path": self.index.shown(sample)} | cells)
        rows = [row for part in ranks.gather(own) for row in part]
        self.failures += sum("error" in row for row in rows)
        self._columns |= {column: None for row in rows if "error" not in row for column in row}
        if self._rows:
            with writing(self.table):
                self._rows.writelines(f"{json.dumps(row, default=str)}\n" for row in rows)

    def _cell(self, value: Any, picture_names: Iterator[str]) -> Any:
        if isinstance(value, Tensor | np.ndarray):
            value = value.tolist()
        if isinstance(value, float):
            # Tags and numbers keep all digits, since units may be of any size and ranks need them.
            is_class = self.task.data_spec.label_kind == "class"
            text = f"{value:.6f}".rstrip("0").rstrip(".") if is_class else str(np.float32(value))
            return (float(text) if math.isfinite(value) else None) if self._is_json else text
        if not isinstance(value, Image.Image):
            return value
        require(
            self.task.predicts_pictures, "`rows` gives an image: set predicts_pictures = True in the task."
        )
        png, name = io.BytesIO(), next(picture_names)
        value.save(png, "PNG")
        write_atomically(self._drafts / name, png.getbuffer())
        return name

    def _picture_names(self, sample: int) -> Iterator[str]:
        """`a.png`, and for any further ones `a.2.png` and so on, as far as that name is free."""
        yield (first := self._mask_names[sample])
        for name in (f"{first.removesuffix('.png')}.{number}.png" for number in count(2)):
            if os.path.realpath(self.output / name) not in self._taken:
                yield name

    @cached_property
    def _mask_names(self) -> list[str]:
        return self.index.output_names(".png")

    def teardown(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        if not self._rows:
            return
        usual = ["path"] if self.task.data_spec.label_kind == "none" else ["path", "label", "confidence"]
        columns = list(self._columns) or usual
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
        for draft in [path for path in self._drafts.rglob("*.png") if path.is_file()]:
            target = self.output / draft.relative_to(self._drafts)
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(target)

    def on_exception(self, *args: object) -> None:
        if self._rows:
            with suppress(OSError):
                self._rows.close()
            if self.table != self.output:
                shutil.rmtree(self._drafts, ignore_errors=True)

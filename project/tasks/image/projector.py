"""Validation images in TensorBoard's projector, each at the features that the classifier was given."""

import math
import time
from pathlib import Path
from typing import cast

import numpy as np
import pytorch_lightning as pl
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor, nn

from project.callbacks.tensorboard import find_board
from project.core.files import atomic, write_atomically
from project.core.protocols import datamodule_of, exact
from project.core.text import printable
from project.models.plots import Pictures
from project.models.task import Task
from project.spec import Batch
from project.tasks.image.data import ImageData
from project.tasks.image.drafts import draft

MAX_SAMPLES, SIDE, DECODING_SECONDS = 1000, 64, 5
# Its paths are relative, so that the run's folder can move.
CONFIG = f"""embeddings {{
  tensor_name: "validation"
  tensor_path: "projector/features.tsv"
  metadata_path: "projector/labels.tsv"
  sprite {{ image_path: "projector/thumbnails.jpg" single_image_dim: [{SIDE}, {SIDE}] }}
}}
"""


class Projector(Pictures):
    """Notes features during each validation, and writes those of the run's last one."""

    def __init__(self) -> None:
        self._features: dict[int, Tensor] = {}  # by row; they stay on the device
        self._newest: Tensor | None = None

    def on_validation_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        data, task = datamodule_of(trainer), cast(Task, model)
        self._features, self._chosen = {}, set()
        if isinstance(data, ImageData) and isinstance(head := getattr(task, task.class_layer, 0), nn.Module):
            rows = data.index.rows("val")
            self._chosen = set(np.random.default_rng(0).permutation(rows)[:MAX_SAMPLES].tolist())
            self._hook = head.register_forward_pre_hook(self._note)

    def _note(self, head: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self._newest = inputs[0]

    def on_validation_batch_end(
        self, trainer: pl.Trainer, model: object, outputs: object, batch: Batch, *args: int
    ) -> None:
        newest, self._newest, rows = self._newest, None, batch["index"].tolist()
        if newest is not None and newest.shape[:-1] == (len(rows),):
            pairs = zip(rows, newest.clone(), strict=True) if self._chosen.intersection(rows) else ()
            self._features |= {row: features for row, features in pairs if row in self._chosen}

    def on_validation_end(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        if self._chosen:
            self._hook.remove()

    def on_step_saved(self, trainer: pl.Trainer, model: Task) -> None:
        if exact(trainer).position.finished:
            own = [(row, features.float().cpu().numpy()) for row, features in self._features.items()]
            found = dict(self.from_all_processes(trainer, own))
            if found and (board := find_board(trainer)):
                with self.harmless():
                    _write(board.folder, cast(ImageData, datamodule_of(trainer)), found)


def _write(folder: Path, data: ImageData, features: dict[int, NDArray[np.float32]]) -> None:
    rows = sorted(features)
    with atomic(folder / "projector/features.tsv") as file:
        np.savetxt(file, [features[row] for row in rows], "%.6g", "\t")
    cells = [(data.index.label(row) or "no tags", data.sample_name(row)) for row in rows]
    lines = ["\t".join(printable(cell).replace("\n", " ") for cell in line) for line in cells]
    write_atomically(folder / "projector/labels.tsv", "\n".join(["label\tpath", *lines, ""]))
    with atomic(folder / "projector/thumbnails.jpg") as file:
        _thumbnails(data, rows).save(file, "JPEG", quality=90)
    write_atomically(folder / "projector_config.pbtxt", CONFIG)


def _thumbnails(data: ImageData, rows: list[int]) -> Image.Image:
    """A square sheet, filled line by line. Those for which there is no time stay grey."""
    across, deadline = math.ceil(math.sqrt(len(rows))), time.monotonic() + DECODING_SECONDS
    sheet = Image.new("RGB", (across * SIDE, across * SIDE), "grey")
    for place, row in enumerate(rows):
        if time.monotonic() > deadline:
            break
        with data.open(row) as opened:
            image = draft(opened, min(opened.height, opened.width) / SIDE, (0, 0, 1, 1))
        sheet.paste(ImageOps.fit(image, (SIDE, SIDE)), (place % across * SIDE, place // across * SIDE))
    return sheet

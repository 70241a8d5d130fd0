"""Each sample's prediction by the fold that never trained on it, and the labels that look wrong."""

import logging
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.types import STEP_OUTPUT
from torch import Tensor

from project.callbacks.figures import caption, image_grid
from project.core.checkpoint import read_checkpoint
from project.core.errors import UnreadableError
from project.core.files import write_atomically
from project.core.protocols import datamodule_of, is_indexed
from project.core.sweep import LAST
from project.core.tables import in_float32, write_rows
from project.data.index import SPLITS
from project.data.module import DataModule
from project.engine.config import read_layers
from project.engine.load import load
from project.engine.yaml_text import read_yaml
from project.models.kinds import objective_for
from project.models.objectives import Objective, unused
from project.models.steps import Row, has_one_label, tensors_of
from project.models.task import Task
from project.spec import Batch
from project.studies.trial import Trial

log = logging.getLogger(__name__)
PICTURES, COLUMNS, LETTERS = 24, 6, 19
Seen = tuple[list[tuple[int, str]], Tensor, Tensor]  # a batch's rows with their names, logits and targets


class HeldOut(pl.Callback):
    """Keeps the newest validation's outputs in the checkpoint, so that they need not be worked out again."""

    def __init__(self) -> None:
        self.batches: list[Seen] = []

    def on_validation_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        self.batches = []

    def on_validation_batch_end(
        self, trainer: pl.Trainer, model: pl.LightningModule, outputs: STEP_OUTPUT, batch: Batch, *args: int
    ) -> None:
        data, scored = datamodule_of(trainer), tensors_of(outputs)
        if scored and is_indexed(data) and isinstance(model, Task) and has_one_label(model.data_spec):
            samples = [(row, data.sample_name(row)) for row in batch["index"].tolist()]
            self.batches.append((samples, scored[0].float().cpu(), batch["target"].cpu()))

    def state_dict(self) -> dict[str, list[Seen]]:
        return {"batches": self.batches}

    def load_state_dict(self, state_dict: dict[str, list[Seen]]) -> None:
        self.batches = state_dict["batches"]


@dataclass
class Sample:
    path: str
    fold: int | None
    logits: Tensor
    target: Tensor

    def row(self, objective: Objective) -> Row:
        said = objective.beside_truth(objective.rows(self.logits[None], 1)[0], self.target)
        cells = in_float32(said)
        return {"path": self.path} | cells | {unused("fold", cells): self.fold}


def write_out_of_fold(folder: Path, trial: Trial) -> bool:
    """Return whether there is anything to write: a `Task` with a `DataModule`, and one label a sample."""
    seen = defaultdict(list)
    for run, (fold, _) in trial.runs.items():
        for samples, logits, targets in read_checkpoint(run / LAST)["callbacks"]["HeldOut"]["batches"]:
            for (row, path), own, target in zip(samples, logits, targets, strict=True):
                seen[row, path].append(Sample(path, fold, own, target))
    if not seen:
        return False
    loaded = load(read_layers([run / "config.yaml"]), run / LAST)
    task, data = cast(Task, loaded.model), cast(DataModule, loaded.data)
    plain = objective_for(task.data_spec)  # without smoothing or weights, the loss is -log p of the label
    objective = plain if type(plain) is type(task.target_kind) else task.target_kind
    samples = [seeds[0] for _, seeds in sorted(seen.items())]
    for sample, (_, seeds) in zip(samples, sorted(seen.items()), strict=True):
        sample.logits = objective.pool(torch.stack([seed.logits for seed in seeds]))
    rows = [sample.row(objective) for sample in samples]
    write_rows(folder / "out_of_fold.csv", rows)

    losses = [objective.loss(sample.logits[None], sample.target[None])["loss"].item() for sample in samples]
    order = sorted(range(len(samples)), key=lambda place: -losses[place])
    write_rows(
        folder / "suspects.csv", [rows[i] | {unused("loss", rows[i]): f"{losses[i]:.7g}"} for i in order]
    )
    data.setup("validate")
    if len(rows) < (pool := data.count("train") + data.count("val")):
        limited = read_yaml(run / "config.yaml")["trainer"]["limit_val_batches"] is not None
        cause = "trainer.limit_val_batches left the others out" if limited else "the others could not be read"
        log.warning(f"out_of_fold.csv and suspects.csv hold only {len(rows):,} of {pool:,} samples: {cause}.")
    task.connect(data)
    _draw(folder / "suspects.png", [samples[place] for place in order[:PICTURES]], data, objective)
    return True


def _draw(path: Path, suspects: list[Sample], data: DataModule, objective: Objective) -> None:
    data.index.splits[:] = SPLITS.index("val")  # so that none is shown augmented
    rows = {data.sample_name(row): row for row in range(len(data.index))}
    images, titles = [], []
    for place, sample in enumerate(suspects, start=1):
        with suppress(UnreadableError):  # the user may have removed a suspect since
            if sample.path in rows and (image := data.inspect(rows[sample.path])[1]) is not None:
                lines = [f"{place}: {objective.describe(sample.target)}", objective.verdict(sample.logits)]
                images.append(image)
                titles.append("\n".join(caption(line, LETTERS) for line in lines))
    write_atomically(path, image_grid(images, titles, COLUMNS, if_empty="The data has no images to show"))

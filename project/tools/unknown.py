"""Predictions that say how familiar each input is, and name no class for a strange one."""

import re
from collections.abc import Iterable
from contextlib import ExitStack

import torch
from torch import Tensor

from project.core.errors import require
from project.core.protocols import Checkpoint
from project.models.objectives import unused
from project.models.steps import Row
from project.models.task import Task
from project.spec import Batch, DataSpec
from project.tools.familiarity import Tap, nearest, unit
from project.tools.needs import as_task, members_of

LEAST_FAMILIAR = 0.05  # the share of ordinary inputs that lose their label too


def stored_familiarity(checkpoint: Checkpoint) -> dict[str, Tensor]:
    """The checkpoint's `references` and `distances`, or else an error that says how to get them."""
    spec, stored = checkpoint["data_spec"], checkpoint.get("familiarity")
    require(spec.get("window") or not spec.get("dense"), "Masks have no familiarity. Leave out unknown.")
    require(
        stored is not None or checkpoint["model"]["init_args"].get("familiarity"),
        "This run has not kept the training features that unknown needs. Train it again with "
        "--model.familiarity true and a new run_dir.",
    )
    require(
        stored,
        "This checkpoint has no training features for unknown. Name best.ckpt, or let the run finish. If it "
        "has finished, its log says why model.familiarity had no effect.",
    )
    require(
        len(checkpoint["familiarity"]["distances"]),
        "Familiarity needs validation samples, or training samples that differ and are of different groups. "
        "Train again with more data.",
    )
    return checkpoint["familiarity"]


class Judge:
    """Scores the features of one trained task."""

    def __init__(self, task: Task, checkpoint: Checkpoint) -> None:
        stored = stored_familiarity(checkpoint)
        trained, now = DataSpec(**checkpoint["data_spec"]), task.data_spec
        require(
            (trained.size, trained.whole_picture, trained.fps) == (now.size, now.whole_picture, now.fps),
            "Familiarity holds only for the preprocessing that the run was trained with. Leave out unknown, "
            "or data.image_size, data.whole_picture and data.fps.",
        )
        self.references, self.distances = unit(stored["references"]), stored["distances"]
        self.tap = Tap(task)

    def familiarity(self, noted: list[Tensor], samples: int) -> Tensor:
        """For each sample, the share of the usual distances that are greater than its own."""
        features = self.tap.features(noted, samples)
        assert features is not None  # or training would have stored nothing
        return (self.distances > nearest(features, self.references)[:, None]).double().mean(1)


def mark_unknown(model: Task, checkpoints: Iterable[Checkpoint]) -> None:
    """From now on, the model's rows have a `familiarity`. A sweep's is the mean of its runs'."""
    pairs = zip(members_of(model), checkpoints, strict=True)
    judges = [Judge(as_task(member, "unknown"), checkpoint) for member, checkpoint in pairs]
    plain_step = model.predict_step

    def predict_step(batch: Batch, batch_idx: int = 0) -> list[list[Row]]:
        with ExitStack() as stack:
            noted = [stack.enter_context(judge.tap.listening()) for judge in judges]
            samples = plain_step(batch, batch_idx)
        if not samples or any("error" in row for rows in samples for row in rows):
            return samples
        shares = [judge.familiarity(own, len(samples)) for judge, own in zip(judges, noted, strict=True)]
        return [
            [_marked(row, share, model.data_spec) for row in rows]
            for rows, share in zip(samples, torch.stack(shares).mean(0).tolist(), strict=True)
        ]

    model.predict_step = predict_step  # type: ignore[method-assign]


def _marked(row: Row, familiarity: float, spec: DataSpec) -> Row:
    # Tags and numbers have columns of their own names, which may be any.
    labels = {"class": r"label(_\d+)?", "numbers": None}.get(spec.label_kind, "label")
    if labels and familiarity < LEAST_FAMILIAR:
        row = {name: "" if re.fullmatch(labels, name) else value for name, value in row.items()}
    return row | {unused("familiarity", row): familiarity}

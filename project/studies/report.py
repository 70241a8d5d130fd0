"""A sweep's scores as tables: in files, on the console and in TensorBoard's HParams tab."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import pytorch_lightning as pl
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from project.callbacks.tensorboard import Overview
from project.core.files import atomic_folder
from project.core.protocols import callbacks_of
from project.core.tables import write_rows
from project.core.text import format_table, printable
from project.studies.trial import Goal, Trial


def write_trials(path: Path, trials: list[Trial]) -> None:
    rows = [{"trial": t.number, **t.values, **t.scores(), "error": t.error} for t in trials]
    write_rows(path, rows)


def as_table(ranked: list[Trial], goal: Goal) -> str:
    rows = [["trial", *ranked[0].values, goal.monitor, "deviation"]]
    for trial in ranked:
        scores = [trial.scores().get(f"{kind}/{goal.monitor}") for kind in ("mean", "std")]
        cells = ["failed" if score is None else f"{score:#.4g}" for score in scores]
        rows.append([trial.name, *trial.values.values(), *cells])
    return format_table(rows if len(ranked[0].runs) > 1 else [row[:-1] for row in rows])


def write_hparams(folder: Path, trials: list[Trial], goal: Goal) -> None:
    """A session for each trial. Each names the same columns, since TensorBoard reads those of any one."""
    scores = {trial.name: trial.scores() for trial in trials}
    first = [f"mean/{goal.monitor}", f"std/{goal.monitor}"]
    columns = dict.fromkeys([*first, *(n for own in scores.values() for n in own if "mean/val" in n)], 0.0)
    settings = {key: _one_type([trial.values[key] for trial in trials]) for key in trials[0].values}
    choices = {key: sorted(set(own)) for key, own in settings.items() if isinstance(own[0], str)}
    shutil.rmtree(folder, ignore_errors=True)
    with atomic_folder(folder) as draft:
        for place, trial in enumerate(trials):
            own = {"trial": trial.number} | {key: values[place] for key, values in settings.items()}
            with SummaryWriter(str(draft / trial.name)) as writer:
                for summary in hparams(own, columns, choices):
                    writer.file_writer.add_summary(summary)
                for name in columns.keys() & scores[trial.name].keys():
                    writer.add_scalar(name, scores[trial.name][name])


def _one_type(values: list[str]) -> Sequence[float | str]:
    try:
        return [float(value) for value in values]
    except ValueError:
        return [printable(value) for value in values]


class WithoutOverview(pl.Callback):
    """Keeps a run's own settings out of HParams, where they would hide the sweep's. It saves a trace, too."""

    def setup(self, trainer: pl.Trainer, model: pl.LightningModule, stage: str) -> None:
        others = [callback for callback in callbacks_of(trainer) if not isinstance(callback, Overview)]
        trainer.callbacks = others  # type: ignore[attr-defined]

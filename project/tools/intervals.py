"""95% intervals: how far a score would move on other samples of the same kind."""

import numpy as np
import pytorch_lightning as pl
import torch
from numpy.typing import NDArray
from pytorch_lightning.utilities.types import STEP_OUTPUT
from scipy import stats

from project.core import ranks
from project.data.module import DataModule
from project.models.steps import has_one_label, select
from project.models.task import Task
from project.spec import Batch

PARTS = 20


class Intervals(pl.Callback):
    """A jackknife: scores all but one part of the samples, for each part. A `group` stays in one part.

    It suits any metric whose states add up, and counts a video or a mask once, not by its steps or pixels.
    The ends join the task's `latest`, under names such as `low/val/acc` and `high/val/acc`.
    """

    def __init__(self, task: Task, data: DataModule, split: str) -> None:
        self.task, self.split = task, split
        rows = data.index.rows(split)
        named = data.index.groups[rows]
        _, groups = np.unique(named, return_inverse=True)
        _, units = np.unique(np.where(named != b"", groups, -1 - rows), return_inverse=True)
        self.part_of = np.zeros(len(data.index), np.int64)
        self.part_of[rows] = np.random.default_rng(0).permutation(len(np.unique(units)))[units] % PARTS
        self.are_independent = len(np.unique(units)) == len(rows) and has_one_label(task.data_spec)

    def on_validation_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        self._tallies = [self.task.scorekeeper.new_tally() for _ in range(PARTS)]
        self._counts, self._is_undivided = np.zeros(PARTS, np.int64), False

    def on_validation_batch_end(
        self, trainer: pl.Trainer, model: object, outputs: STEP_OUTPUT, batch: Batch, *args: int
    ) -> None:
        if not isinstance(outputs, dict):
            return
        parts = self.part_of[batch["index"].numpy()]
        for part in np.unique(parts):
            tally, own = self._tallies[part], torch.from_numpy(parts == part)
            try:
                output, target = select((outputs["logits"], outputs["target"]), own)
            except ValueError:
                self._is_undivided = True
                return
            tally.update_scores(list(tally.scores), output, target)
            self._counts[part] += int(own.sum())

    def on_validation_epoch_end(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        if ranks.anyone(self._is_undivided):
            return
        counts = np.sum(ranks.gather(self._counts), axis=0)
        parts = counts.nonzero()[0]
        without = [self._scores_of(np.setdiff1d(parts, part)) for part in parts] if len(parts) > 1 else []
        for name in without[0] if without else ():
            key, others = f"{self.split}/{name}", np.array([own.get(name, np.nan) for own in without])
            if ends := self._interval(key, others, int(counts.sum())):
                self.task.latest.update({f"low/{key}": float(ends[0]), f"high/{key}": float(ends[1])})

    on_test_start, on_test_epoch_end = on_validation_start, on_validation_epoch_end  # type: ignore[assignment]
    on_test_batch_end = on_validation_batch_end  # type: ignore[assignment]

    def _scores_of(self, parts: NDArray[np.intp]) -> dict[str, float]:
        joined = self.task.scorekeeper.new_tally()
        for part in parts:
            joined.absorb(self._tallies[part])
        return joined.take_scores()

    def _interval(self, key: str, others: NDArray[np.float64], samples: int) -> tuple[float, float] | None:
        score = self.task.latest[key]
        if key.endswith(("/acc", "/acc_top5")) and self.are_independent and 0 <= score <= 1:
            # Wilson's, which holds even for a perfect score.
            return stats.binomtest(round(score * samples), samples).proportion_ci(method="wilson")
        if not (error := others.std() * np.sqrt(len(others) - 1)) > 1e-9:
            return None
        low, high = stats.t.interval(0.95, len(others) - 1, score, error)
        least = 0 if others.min() >= 0 and not key.endswith("/r2") else -np.inf
        most = 1 if others.max() <= 1 and self.task.higher_is_better(key) else np.inf
        return max(low, least), min(high, most)

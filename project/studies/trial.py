"""One choice of values, with its runs and their scores."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from project.core.checkpoint import read_checkpoint
from project.core.sweep import LAST
from project.engine.config import Config
from project.engine.summary import read_summary
from project.studies.space import Values


@dataclass(frozen=True)
class Goal:
    monitor: str
    sign: float  # 1 where more is better, -1 where less is

    @classmethod
    def of(cls, run: Path) -> "Goal | None":
        """What the run has judged its validations by, if anything."""
        if not (best := read_checkpoint(run / LAST)["callbacks"]["Checkpoints"]["best"]):
            return None
        return cls(best["monitor"], math.copysign(1, best["rank"][0] * best["value"]))


@dataclass
class Trial:
    number: int
    values: Values
    runs: dict[Path, tuple[int | None, int]] = field(default_factory=dict)  # each one's fold and seed
    error: str = ""
    config: Config = field(default_factory=dict)  # of its first run

    @property
    def name(self) -> str:
        return f"trial_{self.number:03}"

    def scores(self) -> dict[str, float]:
        """The mean and the sample deviation of each final value. Empty unless all runs have ended well."""
        if self.error or not all(map(has_ended, self.runs)):
            return {}
        summaries, scores = [read_summary(run) for run in self.runs], {}
        for name in summaries[0]:
            values = [summary[name] for summary in summaries if summary.get(name) is not None]
            if len(values) == len(summaries) and not name.startswith(("best/", "guess/", "time/")):
                scores[f"mean/{name}"] = float(np.mean(values))
                scores[f"std/{name}"] = float(np.std(values, ddof=1)) if len(values) > 1 else 0.0
        return scores

    def merit(self, goal: Goal | None) -> float:
        """Higher is better, and a trial without a score is the worst."""
        score = self.scores().get(f"mean/{goal.monitor}") if goal else None
        return goal.sign * score if goal and score is not None else -math.inf


def has_ended(run: Path) -> bool:
    return (run / "summary.json").exists()

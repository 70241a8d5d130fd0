"""Kills runs with SIGKILL at random moments, continues them, and compares them with unbroken ones.

python -m benchmarks.kill_resume [--kills 4] [--seed 0]
"""

import argparse
import csv
import os
import random
import signal
import sys
import tempfile
import threading
from collections import Counter
from dataclasses import dataclass
from itertools import count, product
from pathlib import Path
from typing import Any

import torch

from tests.ranks import run_ranks

SHARED = (
    "--model.backbone ConvNet --model.backbone.widths [4] --model.pretrained false --data.image_size 12 "
    "--model.dropout 0.2 --config trainer/ema --trainer.accelerator cpu --pictures false "
    "--trainer.log_every_n_steps 2 --trainer.val_check_interval 5 --checkpoint.every_n_steps 4 "
    "--trainer.max_epochs null --trainer.max_steps 22"
)
TASKS = {
    "image": "--config image --data.batch_size 48 --data.val_fraction 0.05 --trainer.limit_train_batches 7",
    "video": "--config video --data.batch_size 2 --data.window 24 --model.head Recurrent"
    " --model.head.hidden 8",
}
# How many times each place is passed before the kill, at most. Low enough for all kills to fit in one run.
PLACES = {"training": 7, "validation": 2, "checkpoint write": 3}


@dataclass(frozen=True)
class Scenario:
    task: str
    workers: int
    accumulation: int
    ranks: int

    def command(self, folder: Path) -> str:
        return (
            f"fit {TASKS[self.task]} {SHARED} --data.num_workers {self.workers} "
            f"--trainer.accumulate_grad_batches {self.accumulation} --run_dir {folder}"
        )


@dataclass(frozen=True)
class Tripwire:
    """Kills one rank, `delay` seconds after it passes a place for the `after`th time."""

    place: str
    after: int
    delay: float
    rank: int

    def __call__(self, rank: int) -> None:
        from project.models import Task

        owner, name = {"training": (Task, "training_step"), "validation": (Task, "validation_step")}.get(
            self.place, (Path, "replace")
        )
        original, passes = getattr(owner, name), count(1)

        def tripped(*args: Any, **kwargs: Any) -> Any:
            counts = owner is Task or Path(args[1]).suffix == ".ckpt"
            if counts and next(passes) == self.after:
                if owner is Path:  # the new file is half written, and has not replaced the old one
                    os.truncate(args[0], args[0].stat().st_size // 2)
                    os.kill(os.getpid(), signal.SIGKILL)
                threading.Timer(self.delay, os.kill, (os.getpid(), signal.SIGKILL)).start()
            return original(*args, **kwargs)

        if rank == self.rank:
            setattr(owner, name, tripped)


def survives(
    scenario: Scenario, kills: int, generator: random.Random, folder: Path
) -> tuple[bool, Counter[str]]:
    """Whether the killed run ends like the unbroken one, and how often it was killed in each place."""
    landed: Counter[str] = Counter()
    places = generator.sample([*PLACES] * kills, kills)
    for place in places:
        rank = 0 if place == "checkpoint write" else generator.randrange(scenario.ranks)
        wire = Tripwire(place, generator.randint(1, PLACES[place]), generator.uniform(0, 0.01), rank)
        ended = run_ranks(scenario.command(folder / "killed"), scenario.ranks, prepare=wire)
        if None in ended.statuses or "Traceback" in ended.out:
            raise RuntimeError(f"After {wire}, the ranks ended with {ended.statuses}:\n{ended.out}")
        landed[place] += -signal.SIGKILL in ended.statuses
    for name in ("killed", "unbroken"):
        ended = run_ranks(scenario.command(folder / name), scenario.ranks)
        if any(status != 0 for status in ended.statuses):
            raise RuntimeError(ended.out)
    return _outcome(folder / "killed") == _outcome(folder / "unbroken"), landed


def _outcome(run: Path) -> list[Any]:
    with (run / "metrics.csv").open() as file:
        outcome: list[Any] = [
            {k: v for k, v in row.items() if not k.startswith("time/")} for row in csv.DictReader(file)
        ]
    for name, weights in product(("last", "best"), ("state_dict", "current_model_state")):
        saved = torch.load(run / "checkpoints" / f"{name}.ckpt", weights_only=True)[weights]
        outcome.append({key: value.contiguous().numpy().tobytes() for key, value in saved.items()})
    return outcome


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=4, help="in each of the 16 runs")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    generator, failures = random.Random(arguments.seed), 0
    for task in TASKS:
        total: Counter[str] = Counter()
        for settings in product((0, 2), (1, 3), (1, 2)):
            with tempfile.TemporaryDirectory() as folder:
                same, landed = survives(Scenario(task, *settings), arguments.kills, generator, Path(folder))
            print(
                f"{Scenario(task, *settings)}: {landed.total()} kills,",
                "identical" if same else "DIFFERENT",
                flush=True,
            )
            total, failures = total + landed, failures + (not same)
        print(f"{task}: {total.total()} kills, {dict(total)}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())

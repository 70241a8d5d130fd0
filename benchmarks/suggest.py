"""What suggested labels are worth on the flowers, against random ones. The true labels stand in for a user.

python -m benchmarks.suggest [--seeds 5] [--rounds 10 10 10 10 10]
"""

import argparse
import csv
import io
import random
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean

from benchmarks.measure import real_data
from project.cli import main as command
from project.core.tables import write_lines
from project.engine.fit import fit

# These leave the weights as they are.
QUICK = {"checkpoint": None, "pictures": False, "curves": False, "trainer.logger": False}
QUICK |= {"trainer.check_val_every_n_epoch": 20}


def read(table: Path) -> list[dict[str, str]]:
    with table.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write(table: Path, paths: list[str], truth: dict[str, str]) -> Path:
    write_lines(table, [["path", "label"], *([path, truth[path]] for path in paths)])
    return table


def accuracy(table: Path, flowers: Path, seed: int) -> float:
    """Of the last epoch, so that the val rows choose nothing."""
    keys = {"data.root": str(table), "data.val_root": str(flowers), "seed_everything": seed}
    return fit("strong", keys | QUICK, run_dir=tempfile.mkdtemp(dir=table.parent)).summary["val/acc"]


def trial(folder: Path, flowers: Path, rounds: list[int], seed: int) -> dict[str, float]:
    truth = {
        str(flowers.parent / row["path"]): row["label"] for row in read(flowers) if row["split"] == "train"
    }
    pool, table, scores = write(folder / "pool.csv", list(truth), truth), folder / "labels.csv", {}
    for number, count in enumerate(rounds, start=1):
        options = ["--input", pool, "--count", count, "--output", table, "--seed_everything", seed]
        assert command(["suggest", "--config", "strong", *map(str, options)]) == 0
        paths = [row["path"] for row in read(table)]
        write(table, paths, truth)
        if number in (1, len(rounds)):
            drawn = write(folder / "random.csv", random.Random(seed).sample(list(truth), len(paths)), truth)
            scores[f"{len(paths)} suggested"] = accuracy(table, flowers, seed)
            scores[f"{len(paths)} random"] = accuracy(drawn, flowers, seed)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--rounds", type=int, nargs="+", default=[10] * 5)
    options, trials = parser.parse_args(), []
    flowers = real_data().absolute() / "flowers.csv"
    for seed in range(options.seeds):
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
            trials.append(trial(Path(folder), flowers, options.rounds, seed))
    for name in trials[0]:
        each = [own[name] for own in trials]
        print(f"{name:<14}{fmean(each):.3f}   {' '.join(f'{score:.3f}' for score in each)}")


if __name__ == "__main__":
    main()

"""Prints the table of docs/speed.md."""

import argparse
import importlib
import tempfile
from pathlib import Path

import torch

from benchmarks.measure import HEADER
from project.engine.benchmark import hardware

PRESENT = {file.stem for file in Path(__file__).parent.glob("*.py")}  # a task's benchmarks go with it
QUICK = [name for name in ("loaders", "caches", "features", "decoding", "training") if name in PRESENT]
SLOW = [
    name for name in ("cold_cache", "fashion", "segmenters") if name in PRESENT
]  # their peers take half an hour


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slow", action="store_true", help="add the rows whose peers are very slow")
    parser.add_argument("--only", nargs="+", choices=QUICK + SLOW, help="just these")
    parser.add_argument("--peer-epochs", type=int, help="cut the slow peers short")
    arguments = parser.parse_args()
    print(", ".join(f"{name}: {value}" for name, value in hardware(torch.device("cpu")).items()), end="\n\n")
    print(HEADER)
    for name in arguments.only or QUICK + SLOW * arguments.slow:
        shorter = [arguments.peer_epochs] if arguments.peer_epochs and name in SLOW else []
        with tempfile.TemporaryDirectory() as scratch:
            for row in importlib.import_module(f"benchmarks.{name}").run(Path(scratch), *shorter):
                print(row, flush=True)


if __name__ == "__main__":
    main()

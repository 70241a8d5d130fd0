"""Start-up time, and a worker's memory over an epoch, at 100,000 and 1,000,000 manifest rows. Linux only."""

import multiprocessing
import re
import tempfile
from functools import partial
from pathlib import Path

from PIL import Image

from benchmarks.measure import command, medians, timed
from project.data import ImageData
from project.spec import InputSpec

FILES = 1000  # a folder of these is linked under many names


def write_manifest(folder: Path, rows: int) -> Path:
    (folder / "pictures").mkdir(parents=True)
    for number in range(FILES):
        Image.new("RGB", (8, 8), number).save(folder / "pictures" / f"{number}.bmp")
    for link in range(rows // FILES):
        (folder / f"batch{link}").symlink_to("pictures")
    lines = (f"batch{row // FILES}/{row % FILES}.bmp,class{row % 100}\n" for row in range(rows))
    (folder / "list.csv").write_text("path,label\n" + "".join(lines))
    return folder / "list.csv"


def private_megabytes(pid: int | None) -> float:
    """What a process does not share with its parent."""
    return int(re.findall(r"Private_Dirty:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[0]) / 1000


def worker_memory(table: Path) -> list[float]:
    """After each tenth of an epoch."""
    data = ImageData(root=str(table), num_workers=2, batch_size=500, val_fraction=0)
    data.setup("fit")
    data.serve(data.spec, InputSpec((8, 8)))
    loader = data.train_dataloader()
    return [
        max(private_megabytes(worker.pid) for worker in multiprocessing.active_children())
        for number, _ in enumerate(loader, start=1)
        if number % (len(loader) // 10) == 0
    ]


def one_step(table: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        command(
            f"fit --config image --data.root {table} --trainer.max_steps 1 --trainer.limit_val_batches 1 "
            f"--pictures false --run_dir {scratch}/run"
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        tables = {
            f"{rows:,}": write_manifest(Path(scratch, str(rows)), rows) for rows in (100_000, 1_000_000)
        }
        seconds = medians({rows: timed(partial(one_step, table)) for rows, table in tables.items()})
        for rows, table in tables.items():
            memory = " ".join(f"{megabytes:.0f}" for megabytes in worker_memory(table))
            print(f"{rows} rows: a one-step fit takes {seconds[rows]:.1f} s")
            print(f"  a worker's own MB after each tenth of an epoch: {memory}", flush=True)


if __name__ == "__main__":
    main()

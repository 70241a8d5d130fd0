"""How the time to split and record a table grows with its groups and classes, and with its tags."""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measure import HEADER, Row, listing, medians, timed
from project.data import DataModule, Index


class Listed(DataModule):
    """Rows that have no files, so that only the work on the index is timed."""

    def __init__(self, labels: list[str], groups: list[str] | None = None, tags: bool = False) -> None:
        super().__init__(root=".")
        self.labels, self.groups, self.label_kind = labels, groups, "tags" if tags else "class"

    def read(self, root: Path) -> Index:
        names, texts = list(map(str, range(len(self.labels)))), list(dict.fromkeys(self.labels))
        return Index.of(root, names, self.labels, groups=self.groups, classes=texts)


def start_run(labels: list[str], groups: list[str] | None = None, tags: bool = False) -> None:
    """What `fit` does with an index before its first step."""
    data = Listed(labels, groups, tags)
    data.setup("fit")
    data.catalogue.split_table(), data.state_dict()


def grouped(rows: int) -> partial[None]:
    """Ten rows in a class, and two in a group."""
    return partial(
        start_run, [f"c{row // 10}" for row in range(rows)], [f"g{row // 2}" for row in range(rows)]
    )


def tagged(tags: int, rows: int = 200_000) -> partial[None]:
    drawn = np.random.default_rng(0).integers(tags, size=(rows, 3)).tolist()
    return partial(start_run, [" ".join(f"t{tag}" for tag in own) for own in drawn], tags=True)


def main() -> None:
    print(HEADER)
    for work, make, unit, sizes, target in [
        ("Ten times the rows, groups and classes", grouped, "rows", (2_500, 25_000), 12),
        ("Ten times again", grouped, "rows", (25_000, 250_000), 12),
        ("Ten times the rows, of 2,000 tags", partial(tagged, 2000), "rows", (20_000, 200_000), 12),
        ("200,000 rows with 100 times the tags", tagged, "tags", (20, 2000), 2),
    ]:
        trials = {f"{size:,} {unit}": make(size) for size in sizes}
        seconds = medians({name: timed(trial) for name, trial in trials.items()}, rounds=3)
        small, large = seconds.values()
        print(Row(work, listing(seconds, "s", 2), large / small, target, at_most=True), flush=True)


if __name__ == "__main__":
    main()

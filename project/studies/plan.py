"""What a sweep's folder was made for, so that a later command continues or extends that very sweep."""

import json
from pathlib import Path

from project.core.errors import require, some
from project.core.files import to_utf8
from project.core.protocols import is_indexed
from project.engine.config import Config, build, flatten
from project.engine.fit import resolve_config
from project.engine.run_folder import BYSTANDERS, write_json
from project.studies.space import Values
from project.studies.workers import silenced

PLAN = "sweep.json"
CHECKPOINTS = "trial_*/*/checkpoints/*.ckpt"
MAY_CHANGE = {"trainer.devices", "trainer.accelerator", "data.num_workers", "data.cache_dir"}


def require_own(folder: Path) -> None:
    require(folder.is_dir() or not folder.exists(), f"run_dir: {folder} is a file, not a folder.")
    if not (folder / PLAN).exists():
        others = sorted(path.name for path in folder.glob("*") if not BYSTANDERS.fullmatch(path.name))
        require(not others, f"run_dir: {folder} is no sweep's folder; it holds {some(others)}. Name another.")


def terms_of(config: Config, options: dict[str, object]) -> dict[str, object]:
    """All that must stay as it is for scores to be compared."""
    return options | {key: value for key, value in flatten(config).items() if key not in MAY_CHANGE}


def write_plan(folder: Path, terms: dict[str, object], trials: list[Values]) -> None:
    write_json(folder / PLAN, {"trials": trials, "terms": terms})


def read_plan(folder: Path) -> tuple[dict[str, object], list[Values]]:
    """Nothing binds until a run has saved something, so that a first mistake can be mended in place."""
    if not any(folder.glob(CHECKPOINTS)):
        return {}, []
    plan = json.loads((folder / PLAN).read_bytes())
    return plan["terms"], plan["trials"]


def require_same(folder: Path, then: dict[str, object], now: dict[str, object]) -> None:
    now = json.loads(json.dumps(now))
    changes = [f"{key} was {then[key]}, not {now[key]}" for key in now if then.get(key, now[key]) != now[key]]
    require(
        not changes,
        f"{folder} holds another sweep: {some(changes, 3)}. Name another run_dir. This one can only be "
        "extended, by more --seeds, --trials or values of a grid.",
    )


def require_same_samples(folder: Path) -> None:
    """The first run's data must list what it did then, since the runs that have ended are not repeated."""
    run = min(folder.glob(CHECKPOINTS)).parents[1]
    if not (table := run / "source/split.csv").exists():  # a plain data module lists nothing
        return
    with silenced():
        if not is_indexed(data := build(resolve_config(run / "config.yaml", ())["data"])):
            return
        data.setup("fit")
    require(
        set(to_utf8(data.split_table()).splitlines()) == set(table.read_bytes().splitlines()),
        f"The samples or labels are no longer those in {table}, so this sweep's scores do not hold for them. "
        "Name another run_dir.",
    )

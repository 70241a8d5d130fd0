"""What a sweep's folder was made for, so that a later command continues or extends that very sweep."""

import json
from collections.abc import Collection
from pathlib import Path

from project.core.errors import require, some
from project.core.sweep import PLAN
from project.engine.config import Config, flatten
from project.engine.fit import resolve_config
from project.engine.run_folder import BYSTANDERS, write_json
from project.engine.yaml_text import read_yaml
from project.studies.space import Values
from project.studies.trial import has_ended

Settings = dict[str, object]  # by their keys
MAY_CHANGE = {
    "run_dir",
    "trainer.devices",
    "trainer.strategy",
    "trainer.accelerator",
    "data.num_workers",
    "data.cache_dir",
}


def require_own(folder: Path) -> None:
    require(folder.is_dir() or not folder.exists(), f"run_dir: {folder} is a file, not a folder.")
    if not (folder / PLAN).exists():
        others = sorted(path.name for path in folder.glob("*") if not BYSTANDERS.fullmatch(path.name))
        require(not others, f"run_dir: {folder} is no sweep's folder; it holds {some(others)}. Name another.")


def begun_runs(folder: Path, trial: str = "trial_*") -> list[Path]:
    """Nothing binds until a run has saved something, so that a first mistake can be mended in place."""
    runs = sorted(folder.glob(f"{trial}/*/"))
    return [run for run in runs if has_ended(run) or any(run.glob("checkpoints/*.ckpt"))]


def write_plan(folder: Path, terms: Settings, trials: list[Values], unfinished: bool) -> None:
    write_json(folder / PLAN, {"trials": trials, "terms": terms, "unfinished": unfinished})


def read_plan(folder: Path) -> tuple[Settings, list[Values]]:
    if not begun_runs(folder):
        return {}, []
    plan = json.loads((folder / PLAN).read_bytes())
    return plan["terms"], plan["trials"]


def require_same_terms(folder: Path, then: Settings, now: Settings) -> None:
    _refuse(folder, _changes({key: then[key] for key in now}, now))


def require_same_config(run: Path, config: Config, own: Collection[str]) -> None:
    """`own` are the keys in which the runs of one trial differ."""
    saved, now, free = run / "config.yaml", flatten(config), {*MAY_CHANGE, *own}
    # The second reading is slower. It fills in the keys that were added since the run was written.
    if _changes(flatten(read_yaml(saved)), now, free):
        changes = _changes(flatten(resolve_config(saved, ())), now, free)
        _refuse(run.parents[1], changes, f"in {run.parent.name}, ")


def _changes(then: Settings, now: Settings, free: Collection[str] = ()) -> list[str]:
    keys = [key for key in now | then if key not in free and then.get(key) != now.get(key)]
    return [f"{key} was {then.get(key)}, not {now.get(key)}" for key in keys]


def _refuse(folder: Path, changes: list[str], where: str = "") -> None:
    require(
        not changes,
        f"{folder} holds another sweep: {where}{some(changes, 3)}. Name another run_dir. This one can only "
        "be extended, by more --seeds, --trials or values of a grid.",
    )

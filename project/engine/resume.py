"""Where a run goes on, and whether its config still allows that."""

import logging
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytorch_lightning as pl

from project.core.checkpoint import (
    CUT_SHORT,
    DamagedCheckpointError,
    copy_checkpoint,
    find_checkpoint,
    periodic_checkpoints,
    read_checkpoint,
    step_in_name,
)
from project.core.construct import is_node, is_plain
from project.core.errors import UserError, require
from project.core.files import expand, writing
from project.core.launch import is_first_process
from project.core.progress import Position
from project.core.roles import arguments_with
from project.engine.config import SECTIONS, Config
from project.engine.loops import saved_position
from project.engine.merge import plain_defaults
from project.engine.watchers import early_stops, has_more_patience

log = logging.getLogger(__name__)
LENGTHS = ("max_epochs", "max_steps", "max_time")
OPTIMIZING = ("optimizer", "lr_scheduler")  # a checkpoint would undo any change to these


@dataclass
class Resume:
    path: Path
    checkpoint: dict[str, Any]
    position: Position

    @classmethod
    def at(cls, path: Path) -> "Resume":
        checkpoint = read_checkpoint(path)
        if (position := saved_position(checkpoint)) is None:
            raise UserError(f"{path} holds no run to continue. Start from its weights with --init_from.")
        return cls(path, checkpoint, position)

    def is_in(self, folder: Path) -> bool:
        return self.path.resolve().parent == (folder / "checkpoints").resolve()

    def make_last(self, folder: Path) -> None:
        """Make this the checkpoint that the folder's run continues from."""
        copy_checkpoint(self.path, folder / "checkpoints" / "last.ckpt")

    @property
    def training_path(self) -> Path:
        """A run that ended within an epoch goes on from before that epoch's last hooks."""
        earlier = _load(self.path.with_name(CUT_SHORT)) if self.position.finished else None
        return earlier.path if earlier and earlier.order == self.order else self.path

    @property
    def order(self) -> tuple[int, bool]:
        return self.position.step, not self.position.validation_due


def starting_point(folder: Path | None, configured: str | None) -> str | None:
    """A config's `ckpt_path` only starts a run, or the same command would go back there at each resume."""
    has_begun = folder is not None and _checkpoint_files(folder)
    return None if has_begun or configured in ("last", "hpc") else configured  # Lightning's words for that


def find(folder: Path | None, named: str | Path | None) -> Resume | None:
    """Where to go on: from the `named` checkpoint or run, or else from the newest in the run's folder."""
    if named:
        newest = newest_checkpoint(expand(named)) if expand(named).is_dir() else None
        return newest or Resume.at(find_checkpoint(named))
    resume = newest_checkpoint(folder) if folder else None
    if folder and resume and is_first_process():
        mend_damaged(folder, resume)
    return resume


def newest_checkpoint(folder: Path) -> Resume | None:
    """The latest checkpoint of a run that loads, or None if the run has written none."""
    files = _checkpoint_files(folder)
    newest = None
    for path in files:
        if newest is None or (step := step_in_name(path)) is None or step > newest.position.step:
            try:
                found = Resume.at(path)
            except DamagedCheckpointError as error:
                log.warning(f"{error} It is passed over.")
            else:
                newest = found if newest is None or found.order > newest.order else newest
    require(newest or not files, f"No checkpoint in {folder} loads. Restore one, or name another run_dir.")
    return newest


def mend_damaged(folder: Path, resume: Resume) -> None:
    """Replace a damaged last.ckpt or best.ckpt from the checkpoints that are left, or say that it is lost."""
    last, best = folder / "checkpoints" / "last.ckpt", folder / "checkpoints" / "best.ckpt"
    if resume.path != last and last.exists() and not _load(last):
        resume.make_last(folder)
    record = resume.checkpoint["callbacks"].get("Checkpoints", {}).get("best")
    if not record or _load(best):
        return
    for path in _checkpoint_files(folder):
        found = _load(path) if step_in_name(path) in (None, record["step"]) else None
        if found and found.order == (record["step"], True):
            copy_checkpoint(path, best)
            log.info(f"best.ckpt is restored from {path.name}, which holds the same step.")
            return
    with writing(best), suppress(FileNotFoundError):
        best.replace(best.with_suffix(".damaged"))
    log.warning(
        f"The best checkpoint, of step {record['step']}, is lost. Until a later validation writes best.ckpt, "
        "the run folder stands for last.ckpt."
    )


def _load(path: Path) -> Resume | None:
    with suppress(DamagedCheckpointError):
        return Resume.at(path) if path.exists() else None
    return None


def _checkpoint_files(folder: Path) -> list[Path]:
    named = [path for name in ("last", "best") if (path := folder / f"checkpoints/{name}.ckpt").exists()]
    return named + periodic_checkpoints(folder / "checkpoints")


def set_aside_later(folder: Path, resume: Resume) -> None:
    """Going back to an earlier checkpoint starts another history. The old one is kept, out of the way."""
    own = resume.is_in(folder)
    later = []
    for path in _checkpoint_files(folder):
        with suppress(DamagedCheckpointError):
            if not own or (step_in_name(path) or Resume.at(path).position.step) > resume.position.step:
                later.append(path)
    if later:
        attic = folder / "superseded" / f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{time.time_ns() % 10**6}"
        with writing(attic):
            attic.mkdir(parents=True)
            for name in ("config.yaml", "metrics.csv", "summary.json"):
                if (folder / name).exists():
                    shutil.copy(folder / name, attic)
            for path in later:
                path.rename(attic / path.name)
        log.info(f"The checkpoints that came after step {resume.position.step} are now in {attic}.")


def changes(resume: Resume, config: Config) -> dict[str, tuple[Any, Any]]:
    """The keys that differ from the checkpoint's, each with its old and its new value."""
    stored = {name: resume.checkpoint[name] for name in resume.checkpoint.keys() & {"model", "data"}}
    old = dict.fromkeys(OPTIMIZING) | resume.checkpoint["config"] if "config" in resume.checkpoint else stored
    return dict(found for key in config if key in old for found in _differences(old[key], config[key], key))


def _differences(old: Any, new: Any, key: str) -> Iterator[tuple[str, tuple[Any, Any]]]:
    if is_node(old) and is_node(new) and old["class_path"] == new["class_path"]:
        # A key that one side lacks has its default there: a later release may have added it.
        defaults = plain_defaults(new)
        old, new = defaults | old["init_args"], defaults | new["init_args"]
    elif _are_like_lists(old, new):
        for place, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(*pair, f"{key}.{place}")
        return
    elif not (key in SECTIONS and isinstance(old, dict) and isinstance(new, dict)):
        is_known = is_plain([old, new]) or (is_node(old) and is_node(new))
        if is_known and _with_text_keys(old) != _with_text_keys(new):
            yield key, tuple(side["class_path"] if is_node(side) else side for side in (old, new))
        return
    for name in new | old:
        if key not in SECTIONS or (name in old and name in new):
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}")


def _with_text_keys(value: object) -> object:
    """As YAML gives a mapping back."""
    return {str(key): _with_text_keys(v) for key, v in value.items()} if isinstance(value, dict) else value


def _are_like_lists(old: object, new: object) -> bool:
    return isinstance(old, list) and isinstance(new, list) and len(old) == len(new) and any(map(is_node, new))


def review(resume: Resume, config: Config, model: pl.LightningModule, data: object) -> None:
    """Show the differences, and refuse those with which this would be another run."""
    adjustable, fixed = arguments_with("adjustable", type(model)), arguments_with("fixed", type(data))

    def is_fixed(key: str) -> bool:
        section, name, *_ = *key.split("."), ""
        if section == "model":
            return name not in adjustable or key == "model.optimizer"
        return (
            key in ("seed_everything", "data")
            or section in OPTIMIZING
            or (section == "data" and name in fixed)
        )

    lines = {key: f"\n  {key}: {old} -> {new}" for key, (old, new) in changes(resume, config).items()}
    if refused := [line for key, line in lines.items() if is_fixed(key)]:
        raise UserError(
            f"The run cannot be continued with these changes:{''.join(refused)}\n"
            "Name another run_dir; --init_from starts a new run from this one's weights."
        )
    if lines:
        log.info(f"The config differs from the checkpoint's:{''.join(lines.values())}")
    warn_of_other_arguments(resume.checkpoint, model)
    if not is_plain([config["model"], config["data"]]):
        log.warning("Arguments that save_hyperparameters has not kept cannot be compared with the run's.")


def warn_of_other_arguments(checkpoint: dict[str, Any], model: pl.LightningModule) -> None:
    """Another Trainer's checkpoint has no config to compare, but it may have hyperparameters."""
    saved = {} if "model" in checkpoint else checkpoint.get("hyper_parameters", {})
    shared = [name for name in model.hparams if name in saved] if isinstance(saved, dict) else []
    simple = [
        name
        for name in shared
        if all(isinstance(v, int | float | str) for v in (saved[name], model.hparams[name]))
    ]
    if other := [f"--model.{name} {saved[name]}" for name in simple if saved[name] != model.hparams[name]]:
        log.warning(f"The checkpoint was trained with other arguments than the config's: {' '.join(other)}")


def is_at_limit(resume: Resume, config: Config) -> bool:
    at, (epochs, steps) = resume.position, (config["trainer"][name] for name in LENGTHS[:2])
    reached = (epochs is not None and 0 <= epochs <= at.epoch) or 0 <= steps <= resume.checkpoint[
        "global_step"
    ]
    return reached and not at.validation_due


def is_finished(resume: Resume, config: Config, callbacks: Sequence[pl.Callback]) -> bool:
    """Whether there is nothing to do. A run that stopped early goes on once its rule for stopping changes."""
    lengthened = any(f"trainer.{name}" in changes(resume, config) for name in LENGTHS)
    other_rule = _stoppers(resume.checkpoint.get("config", config)) != _stoppers(config)
    released = bool(early_stops(resume.checkpoint)) and (
        other_rule or has_more_patience(resume.checkpoint, callbacks)
    )
    return is_at_limit(resume, config) or (resume.position.finished and not (lengthened or released))


def _stoppers(config: Config) -> list[object]:
    nodes = config["trainer"]["callbacks"]
    listed = nodes if isinstance(nodes, list) else [nodes]
    return [node["init_args"] for node in listed if is_node(node) and "patience" in node["init_args"]]

"""What a run that has ended leaves behind, and says."""

import json
import logging
import shlex
from pathlib import Path
from typing import Any

from pytorch_lightning.callbacks import EarlyStopping

from project.callbacks.history import History
from project.callbacks.monitor import newest_metrics
from project.core import PROGRAM
from project.core.files import write_atomically
from project.core.progress import Position
from project.core.protocols import callbacks_of, datamodule_of, indexed, is_indexed
from project.core.text import format_duration
from project.core.trust import trust_options
from project.engine.run_folder import write_json
from project.engine.trainer import Trainer

log = logging.getLogger(__name__)
Summary = dict[str, float]


def summarise(metrics: dict[str, float], at: Position, states: dict[str, Any]) -> Summary:
    """`states` are the callbacks', as a checkpoint holds them."""
    seconds = round(states.get("Console", {}).get("seconds", 0), 2)
    summary = metrics | {"epochs": at.epochs_begun, "steps": at.step, "seconds": seconds}
    if best := states.get("Checkpoints", {}).get("best"):
        summary[f"best/{best['monitor']}"] = best["value"]
        summary |= {"best/epoch": best["epoch"], "best/step": best["step"]}
    return summary


def read_summary(folder: Path) -> Summary:
    return json.loads((folder / "summary.json").read_bytes())


def write_summary(folder: Path, summary: Summary, curves: bool = True) -> None:
    if curves or (folder / "curves.png").exists():  # which would lag behind
        History(folder, int(summary["steps"])).draw()
    write_json(folder / "summary.json", summary)


def conclude(trainer: Trainer, folder: Path, trust: list[str], curves: bool) -> Summary:
    """All processes must call this together. `trust` is what commands need to load the run's classes."""
    data = datamodule_of(trainer)
    skipped = indexed(data).catalogue.skipped()
    states = {callback.state_key: callback.state_dict() for callback in callbacks_of(trainer)}
    summary = summarise(newest_metrics(trainer), trainer.position, states)
    if not trainer.is_global_zero or trainer.fast_dev_run:  # type: ignore[attr-defined]
        return summary
    if skipped:
        write_atomically(folder / "unreadable.txt", "".join(f"{reason}\n" for reason in skipped))
        log.warning(f"Skipped {len(skipped)} unreadable samples. They are listed in {folder}/unreadable.txt.")
    write_summary(folder, summary, curves)
    for callback in callbacks_of(trainer):
        if isinstance(callback, EarlyStopping) and callback.stopping_reason_message:
            log.info(
                f"EarlyStopping ended the run. {callback.stopping_reason_message.split(' Signaling')[0]}"
            )
    best, place = states.get("Checkpoints", {}).get("best"), shlex.quote(str(folder))
    result = f" Best {best['monitor']}: {best['value']:.4f}, in epoch {best['epoch']}." if best else ""
    log.info(f"Finished {summary['steps']:,} steps in {format_duration(summary['seconds'])}.{result}")
    log.info(f"The run is in {folder}. Next:\n  tensorboard --logdir {place}")
    if "Checkpoints" in states and "__main__" not in trust:  # a command cannot import a notebook's classes
        options = f"--ckpt_path {place} {trust_options(dict.fromkeys(trust))}".strip()
        if is_indexed(data):
            log.info(f"  {PROGRAM} {'test' if data.count('test') else 'validate'} {options}")
            log.info(f"  {PROGRAM} predict {options} --input FILE_OR_FOLDER")
        elif trainer.enable_validation:
            log.info(f"  {PROGRAM} validate {options}")
    return summary

"""What a run that has ended leaves behind, and says."""

import logging
import shlex
from pathlib import Path
from typing import Any

from project.callbacks.history import History
from project.cli.arguments import PROGRAM
from project.core.files import write_atomically
from project.core.text import format_duration
from project.engine.run_folder import write_json
from project.engine.trainer import Position

log = logging.getLogger(__name__)


def write_summary(
    folder: Path, metrics: dict[str, float], at: Position, states: dict[str, Any]
) -> dict[str, Any]:
    """`states` are the callbacks', as a checkpoint holds them."""
    seconds = round(states.get("Console", {}).get("seconds", 0), 2)
    summary = metrics | {"epochs": at.epochs_begun, "steps": at.step, "seconds": seconds}
    if best := states.get("Checkpoints", {}).get("best"):
        summary |= {
            f"best/{best['monitor']}": best["value"],
            "best/epoch": best["epoch"],
            "best/step": best["step"],
        }
    History(folder, at.step).draw()
    write_json(folder / "summary.json", summary)
    return summary


def conclude(trainer: Any, folder: Path) -> None:
    """All processes must call this together."""
    skipped = trainer.datamodule.skipped()
    if not trainer.is_global_zero or trainer.fast_dev_run:
        return
    if skipped:
        write_atomically(folder / "unreadable.txt", "".join(f"{reason}\n" for reason in skipped))
        log.warning(f"Skipped {len(skipped)} unreadable samples. They are listed in {folder}/unreadable.txt.")
    states = {callback.state_key: callback.state_dict() for callback in trainer.callbacks}
    summary = write_summary(folder, trainer.lightning_module.latest, trainer.position, states)
    best, place = states.get("Checkpoints", {}).get("best"), shlex.quote(str(folder))
    result = f" Best {best['monitor']}: {best['value']:.4f}, in epoch {best['epoch']}." if best else ""
    log.info(f"Finished {summary['steps']:,} steps in {format_duration(summary['seconds'])}.{result}")
    log.info(f"The run is in {folder}. Next:\n  tensorboard --logdir {place}")
    if trainer.checkpoint_callback:
        scoring = "test" if len(trainer.datamodule.index.rows("test")) else "validate"
        log.info(f"  {PROGRAM} {scoring} --ckpt_path {place}")
        log.info(f"  {PROGRAM} predict --ckpt_path {place} --input FILE_OR_FOLDER")

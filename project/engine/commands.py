"""The commands that a run tells its user: to continue it, or to start anew on data that has changed."""

import logging
import shlex
from collections.abc import Sequence
from pathlib import Path

import pytorch_lightning as pl

from project.core import PROGRAM
from project.core.checkpoint import modules_to_trust
from project.core.protocols import indexed
from project.engine.config import Config
from project.engine.parts import Data

log = logging.getLogger(__name__)


class Continuation(pl.Callback):
    """Says how the run is continued, and says it anew if its checkpoints turn out to need trust."""

    def __init__(self, trust: Sequence[str], from_python: bool) -> None:
        self.trust, self.from_python, self._has_looked = list(trust), from_python, False

    def words(self, folder: Path) -> str:
        if self.from_python:
            return f"the same call, with run_dir={str(folder)!r}" + (
                f", trust={self.trust}" if self.trust else ""
            )
        words = ["--config", str(folder / "config.yaml"), "--run_dir", str(folder)]
        words += [word for module in self.trust for word in ("--trust", module)]
        return f"{PROGRAM} fit {shlex.join(words)}"

    def look_at_checkpoint(self, folder: Path) -> bool:
        """Return whether it needs more trust than was known."""
        last = folder / "checkpoints" / "last.ckpt"
        self._has_looked = last.exists()
        more = (
            [module for module in modules_to_trust(last) if module not in self.trust]
            if self._has_looked
            else []
        )
        self.trust += more
        return bool(more)

    def on_step_saved(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        folder = Path(trainer.default_root_dir)
        if not self._has_looked and trainer.is_global_zero and self.look_at_checkpoint(folder):
            log.info(f"The checkpoints hold Python objects, so continue with: {self.words(folder)}")


def offer_new_run(data: Data, config: Config, folder: Path) -> None:
    if indexed(data).catalogue.differs_from_run:
        words = ["--config", str(folder / "config.yaml"), "--init_from", str(folder)]
        root = config["data"]["init_args"].get("root")  # a finished run's config is not written again
        words += ["--data.root", root] if root else []
        log.info(f"To train on the data as it is now, start a new run:\n  {PROGRAM} fit {shlex.join(words)}")

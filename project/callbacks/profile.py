import logging
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytorch_lightning as pl
import torch

from project.core.errors import require_range
from project.core.files import write_atomically, writing
from project.core.progress import step_taken, steps_before

log = logging.getLogger(__name__)


class Profile(pl.Callback):
    """Records a range of optimizer steps, each divided into data, forward, backward and optimizer.

    On CUDA these are NVTX ranges too, and the CUDA profiler runs for just these steps.

    Args:
        first_step: The first step that is recorded, counted from 1.
        steps: How many are recorded.
        trace: Write a Chrome trace to the run's folder. Turn it off under Nsight: only one can trace a GPU.
    """

    def __init__(self, first_step: int = 10, steps: int = 5, trace: bool = True) -> None:
        require_range("Profile's first_step and steps", min(first_step, steps), 1)
        self.steps, self.trace = range(first_step, first_step + steps), trace
        self._recording: ExitStack | None = None
        self._phase = ExitStack()

    def _follow(self, trainer: pl.Trainer) -> None:
        """Start or stop, by whether the coming step is in the range."""
        if self._done + 1 not in self.steps:
            self._stop()
        elif self._recording is None:
            self._recording, self._on_cuda = ExitStack(), trainer.strategy.root_device.type == "cuda"
            if self.trace:
                profiler = torch.profiler.profile(record_shapes=True, acc_events=True)
                path = self._folder / f"trace_rank{trainer.global_rank}.json"
                self._recording.callback(_save, profiler, path)
                self._recording.enter_context(profiler)
            if self._on_cuda:
                self._recording.enter_context(torch.cuda.profiler.profile())
        self._enter("data")

    def _enter(self, phase: str) -> None:
        self._phase.close()
        if self._recording is not None:
            self._phase.enter_context(torch.profiler.record_function(phase))
            if self._on_cuda:
                self._phase.enter_context(torch.cuda.nvtx.range(phase))

    def _stop(self) -> None:
        self._phase.close()
        if self._recording is not None:
            self._recording.close()
        self._recording = None

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._folder, self._done = Path(trainer.default_root_dir), steps_before(trainer)
        self._follow(trainer)

    def on_train_batch_start(self, *args: object) -> None:
        self._enter("forward")

    def on_before_backward(self, *args: object) -> None:
        self._enter("backward")

    def on_before_optimizer_step(self, *args: object) -> None:
        self._enter("optimizer")

    def on_train_batch_end(self, trainer: pl.Trainer, *args: object) -> None:
        self._done = step_taken(trainer)
        self._follow(trainer)

    def on_validation_start(self, *args: object) -> None:
        self._enter("validation")

    def on_validation_end(self, *args: object) -> None:
        self._enter("data")

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._stop()
        if self._done < self.steps.start:
            log.warning(f"Nothing was profiled: the run ended before step {self.steps.start}.")

    def on_exception(self, *args: object) -> None:
        self._stop()


def _save(profiler: torch.profiler.profile, path: Path) -> None:
    with writing(path), tempfile.TemporaryDirectory() as scratch:  # torch does not report a full disk
        profiler.export_chrome_trace(f"{scratch}/trace.json")
        write_atomically(path, Path(scratch, "trace.json").read_bytes())
    log.info(f"The profile is in {path}. Open it in Perfetto or chrome://tracing.")

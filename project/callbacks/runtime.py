from typing import Literal

import pytorch_lightning as pl
import torch

from project.core.errors import require_range

CUDA_GRAPH_MODES = ("reduce-overhead", "max-autotune")


class Runtime(pl.Callback):
    """How a run uses its machine.

    Args:
        threads: Threads that torch computes with, in each process. Unset, the cores are shared out.
        gpu_memory_fraction: The share of a GPU's memory that a process may take.
        tf32: Let recent GPUs multiply float32 numbers at reduced precision.
        compile: Compile the network for training, with `true` or one of `torch.compile`'s modes.
    """

    def __init__(
        self,
        threads: int | None = None,
        gpu_memory_fraction: float | None = None,
        tf32: bool = True,
        compile: bool | Literal["default", "reduce-overhead", "max-autotune"] = False,
    ) -> None:
        require_range("runtime.threads", threads, 1, 4096)
        require_range("runtime.gpu_memory_fraction", gpu_memory_fraction, 0.01, 1)
        self.threads, self.gpu_memory_fraction = threads, gpu_memory_fraction
        self.tf32, self.compile = tf32, compile
        self._has_graphs = False

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        if self.threads:
            torch.set_num_threads(self.threads)
        if (device := trainer.strategy.root_device).type == "cuda":
            torch.set_float32_matmul_precision("high" if self.tf32 else "highest")
            torch.backends.cudnn.allow_tf32 = self.tf32
            if self.gpu_memory_fraction:
                torch.cuda.set_per_process_memory_fraction(float(self.gpu_memory_fraction), device)

    def on_train_batch_start(
        self, trainer: pl.Trainer, model: pl.LightningModule, batch: object, batch_idx: int
    ) -> None:
        # Not sooner: the model's graph is traced for TensorBoard when training starts.
        if self.compile:
            mode, self.compile = self.compile if isinstance(self.compile, str) else None, False
            for part in model.children():
                if any(weight.requires_grad for weight in part.parameters()):
                    part.compile(mode=mode)  # in place, so that a checkpoint's keys stay plain
            self._has_graphs = mode in CUDA_GRAPH_MODES
        if (
            batch_idx % trainer.accumulate_grad_batches == 0
        ):  # gradients are outputs too, and must last a step
            self._mark_step()

    def _mark_step(self, *args: object) -> None:
        """CUDA graphs reuse their outputs' memory in a new step. Unmarked, each part would begin one."""
        if self._has_graphs:
            torch.compiler.cudagraph_mark_step_begin()

    on_validation_batch_start = _mark_step  # type: ignore[assignment]

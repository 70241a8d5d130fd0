"""Checks that stop a run before a bad state can replace a good checkpoint."""

import logging
import socket
from collections import Counter
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor

from project.core import ranks
from project.core.errors import SharedError, some
from project.core.progress import ends_row

log = logging.getLogger(__name__)


class FiniteLoss(pl.Callback):
    """Stops at a NaN or infinite loss, and names its step and samples.

    Reading a loss makes the host wait for the GPU. So losses are kept, and read when the log is written
    and before anything is validated or saved. A step that fp16 skips has a finite loss, and passes.
    """

    def __init__(self) -> None:
        self._unread: list[tuple[int, Tensor, Tensor]] = []
        self._step = 0

    def on_train_batch_start(self, trainer: pl.Trainer, *args: Any) -> None:
        self._step = trainer.global_step + 1

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._unread.append((self._step, outputs["loss"], batch["index"]))
        if ends_row(trainer, batch_idx):
            self._check_losses(trainer)

    def on_validation_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._check_losses(trainer)

    def on_save_checkpoint(self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: Any) -> None:
        self._check_losses(trainer)
        # The last step's gradient can spoil the weights though its loss was finite.
        weights = [value for value in pl_module.state_dict().values() if value.is_floating_point()]
        if ranks.maximum(
            not torch.stack([value.sum(dtype=torch.float32) for value in weights]).isfinite().all()
        ):
            raise _failure(f"The weights are no longer finite after step {trainer.global_step}.")

    def _check_losses(self, trainer: Any) -> None:
        unread, self._unread = self._unread, []
        finite = torch.stack([loss for _, loss, _ in unread]).isfinite().tolist() if unread else []
        if not ranks.maximum(not all(finite)):
            return
        own = []
        if not all(finite):
            step, loss, rows = unread[finite.index(False)]
            names = some([trainer.datamodule.index.shown(row) for row in rows.tolist()], 64)
            own.append((step, f"The loss is {loss.item()} at step {step}, on these samples: {names}."))
        raise _failure(min(found for part in ranks.gather(own) for found in part)[1])


def _failure(what: str) -> SharedError:
    return SharedError(
        f"{what} Earlier checkpoints are untouched. Check the data, lower model.optimizer.lr, "
        "or set trainer.gradient_clip_val."
    )


class ReplicaCheck(pl.Callback):
    """Reports the shape of a run on several processes, and checks that their weights agree."""

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if trainer.world_size == 1:
            return
        hosts, steps = zip(*ranks.gather((socket.gethostname(), trainer.global_step)), strict=True)
        places = ", ".join(f"{count} on {host}" for host, count in Counter(hosts).items())
        backend = torch.distributed.get_backend()
        log.info(
            f"World: {trainer.world_size} processes, {trainer.num_nodes} node(s), over {backend}: {places}."
        )
        if len(set(steps)) > 1:
            raise SharedError(
                f"The processes resumed at different steps, {steps}. All must see the same run_dir."
            )

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if trainer.world_size == 1:
            return
        # Sums of the bits are exact, whatever order a device adds in.
        named = [(name, weight) for name, weight in pl_module.named_parameters() if weight.requires_grad]
        sums = [weight.detach().float().view(torch.int32).sum(dtype=torch.int64) for _, weight in named]
        by_weight = zip(*ranks.gather(torch.stack(sums).tolist()), strict=True)
        if differing := [
            name for (name, _), found in zip(named, by_weight, strict=True) if len(set(found)) > 1
        ]:
            raise SharedError(
                f"After step {trainer.global_step} the processes disagree on {some(differing)}. "
                "Something changes weights or gradients on one process only."
            )

"""Checks that stop a run before a bad state can replace a good checkpoint."""

import logging
import socket
from collections import Counter

import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from project.core import ranks
from project.core.batches import rows_of
from project.core.errors import SharedError, some
from project.core.progress import ends_row, steps_before
from project.core.protocols import datamodule_of, indexed

log = logging.getLogger(__name__)


class FiniteLoss(pl.Callback):
    """Stops at a NaN or infinite loss, and names its step and samples.

    Reading a loss makes the host wait for the GPU. So losses are kept, and read when the log is written
    and before anything is validated or saved. A step that fp16 skips has a finite loss, and passes.
    """

    def __init__(self) -> None:
        self._unread: list[tuple[int, Tensor, Tensor | None]] = []
        self._step = 0
        self._masks: set[str] = set()

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        # An attention mask, or a forbidden transition, is infinite on purpose.
        self._masks = {name for name, weight in _floats(pl_module).items() if weight.isinf().any()}

    def on_train_batch_start(self, trainer: pl.Trainer, *args: object) -> None:
        self._step = steps_before(trainer) + 1

    def on_train_batch_end(
        self,
        trainer: pl.Trainer,
        pl_module: pl.LightningModule,
        outputs: object,
        batch: object,
        batch_idx: int,
    ) -> None:
        loss = outputs.get("loss") if isinstance(outputs, dict) else outputs
        if isinstance(loss, Tensor):
            self._unread.append((self._step, loss.sum() if loss.ndim else loss, rows_of(batch)))
        if ends_row(trainer, batch_idx):
            self._check_losses(trainer)
            if not pl_module.automatic_optimization:  # it need not return its losses
                self._check_weights(pl_module)

    def on_validation_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._check_losses(trainer)

    def on_save_checkpoint(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: object
    ) -> None:
        self._check_losses(trainer)
        self._check_weights(pl_module)  # the last step's gradient can spoil them though its loss was finite

    def _check_weights(self, model: pl.LightningModule) -> None:
        sums = [w.sum(dtype=torch.float32) for name, w in _floats(model).items() if name not in self._masks]
        if ranks.anyone(sums and not torch.stack(sums).isfinite().all()):
            raise _failure(f"The weights are no longer finite after step {self._step}.")

    def _check_losses(self, trainer: pl.Trainer) -> None:
        unread, self._unread = self._unread, []
        finite = torch.stack([loss for _, loss, _ in unread]).isfinite().tolist() if unread else []
        if not ranks.anyone(not all(finite)):
            return
        own = []
        if not all(finite):
            (step, loss, rows), samples = unread[finite.index(False)], ""
            if rows is not None:
                names = list(map(indexed(datamodule_of(trainer)).sample_name, rows.tolist()))
                samples = f", on these samples: {some(names, 64)}"
            own.append((step, f"The loss is {loss.item()} at step {step}{samples}."))
        raise _failure(min(found for part in ranks.gather(own) for found in part)[1])


def _floats(model: pl.LightningModule) -> dict[str, Tensor]:
    tensors = {name: value for name, value in model.state_dict().items() if isinstance(value, Tensor)}
    return {
        name: value for name, value in tensors.items() if not is_lazy(value) and value.is_floating_point()
    }


def _failure(what: str) -> SharedError:
    return SharedError(
        f"{what} Earlier checkpoints are untouched. Check the data, lower the learning rate, or clip the "
        "gradients (trainer.gradient_clip_val)."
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
        by_weight = zip(*ranks.gather(torch.stack(sums).tolist() if sums else []), strict=True)
        if differing := [
            name for (name, _), found in zip(named, by_weight, strict=True) if len(set(found)) > 1
        ]:
            raise SharedError(
                f"After step {trainer.global_step} the processes disagree on {some(differing)}. "
                "Something changes weights or gradients on one process only."
            )

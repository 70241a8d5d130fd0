import atexit
import logging
import os
import threading
from collections.abc import Sequence

import pytorch_lightning as pl
import torch.distributed as dist
from pytorch_lightning.strategies import DDPStrategy
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from project.core.errors import UserError
from project.core.protocols import FullyUsed
from project.optim.usage import skips_no_weight

log = logging.getLogger(__name__)
PATIENCE = 30  # seconds; the others may still be importing
BUCKETS = [1, 25]  # MiB in the first and in the others, as DDP has them when it looks for unused weights


class ExactDDP(DDPStrategy):
    """DDP that resumes bit for bit, says what it waits for, and closes its connections."""

    def __init__(self, users_callbacks: Sequence[pl.Callback] = ()) -> None:
        super().__init__()
        self.may_freeze = not all(map(skips_no_weight, users_callbacks))

    def _setup_model(self, model: nn.Module) -> DistributedDataParallel:
        # Lightning's does this on a side stream, where gradients would then be accumulated in every step.
        search = self.may_freeze or not (isinstance(model, FullyUsed) and model.uses_every_weight())
        self._left_out = [weight for weight in model.parameters() if not weight.requires_grad]
        return DistributedDataParallel(
            model,
            self.determine_ddp_device_ids(),
            find_unused_parameters=search,
            bucket_cap_mb_list=None if search else BUCKETS,
        )

    def on_train_batch_start(self, batch: object, batch_idx: int) -> None:
        """DDP averages only the weights that trained when it was made. Once others thaw, it is made anew."""
        if isinstance(self.model, DistributedDataParallel) and any(w.requires_grad for w in self._left_out):
            module, left_out = self.model.module, set(self._left_out)
            resting = nn.ParameterList(
                w for w in module.parameters() if not (w.requires_grad or w in left_out)
            )
            self.model._remove_autograd_hooks()
            resting.requires_grad_(True)  # they keep their place, in case they take turns
            self.model = self._setup_model(module)
            resting.requires_grad_(False)

    def post_backward(self, closure_loss: Tensor) -> None:
        if isinstance(self.model, DistributedDataParallel) and not self.model.find_unused_parameters:
            try:
                self.model.reducer._check_reducer_finalized()
            except RuntimeError as error:
                raise UserError(
                    "Some weights got no gradient. Give the model a uses_every_weight() that returns False."
                ) from error
            # Or DDP would reorder its buckets after a first step, and a resume would round differently.
            self.model.reducer._reset_state()

    def setup_distributed(self) -> None:
        reminder = threading.Timer(PATIENCE, self._say_what_is_awaited)
        reminder.daemon = True
        reminder.start()
        try:
            super().setup_distributed()
        finally:
            reminder.cancel()
        atexit.register(_disconnect)  # Lightning does this for NCCL only

    def _say_what_is_awaited(self) -> None:
        log.warning(
            f"Process {self.global_rank} of {self.world_size} is waiting for the others to meet it at "
            f"{os.environ.get('MASTER_ADDR')}:{os.environ.get('MASTER_PORT')}. If one has ended, as "
            "process 0 does when it refuses the run folder, its own output says why: stop this one too.",
            extra={"every_process": True},
        )


def _disconnect() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()

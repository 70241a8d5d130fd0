import atexit
import logging
import os
import threading

import torch.distributed as dist
from pytorch_lightning.strategies import DDPStrategy

log = logging.getLogger(__name__)
PATIENCE = 30  # seconds; the others may still be importing


class ExactDDP(DDPStrategy):
    """DDP that resumes bit for bit, says what it waits for, and closes its connections."""

    def __init__(self) -> None:
        # Frozen parts get no gradient. This also keeps DDP from reordering its buckets after the first step,
        # which would make a resumed run round differently.
        super().__init__(find_unused_parameters=True)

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

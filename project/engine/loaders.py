"""Making anyone's loaders fit for stop signals and for several processes."""

import logging
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from lightning_fabric.utilities.data import _auto_add_worker_init_fn
from pytorch_lightning.trainer.connectors.data_connector import _DataConnector
from pytorch_lightning.trainer.states import RunningStage
from torch.utils.data import DataLoader, IterableDataset

from project.core import ranks
from project.core.batches import fingerprint
from project.core.signals import WorkerShield, worker_start_method

log = logging.getLogger(__name__)


class LoaderConnector(_DataConnector):
    def _prepare_dataloader(self, dataloader: object, shuffle: bool, mode: RunningStage) -> object:
        trainer, given = self.trainer, dataloader
        if type(given) is DataLoader:
            # Lightning may build it again, which fails from its record of a call like `DataLoader(data, 32)`.
            for name in [name for name in vars(given) if name.startswith("__pl_saved_")]:
                del vars(given)[name]
        loader = super()._prepare_dataloader(given, shuffle, mode)
        if isinstance(loader, DataLoader) and loader.num_workers:
            _auto_add_worker_init_fn(loader, trainer.global_rank)
            if not isinstance(loader.worker_init_fn, WorkerShield):
                loader.worker_init_fn = WorkerShield(loader.worker_init_fn)
                loader.multiprocessing_context = loader.multiprocessing_context or worker_start_method()
        if trainer.world_size == 1 or not trainer._accelerator_connector.use_distributed_sampler:
            return loader
        if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
            return Divided(loader, trainer.global_rank) if mode == RunningStage.TRAINING else loader  # type: ignore[arg-type]
        is_padded = loader is not given and mode not in (RunningStage.TRAINING, RunningStage.PREDICTING)
        if is_padded and (extra := -len(loader.dataset) % trainer.world_size):  # type: ignore[arg-type]
            log.info(
                f"To give all processes equal shares, {extra} {mode.dataloader_prefix} samples count twice."
            )
        return loader


class Divided:
    """A stream of batches that ends on all processes together.

    If they all get the same stream, they take its batches in turn. Otherwise it has divided itself.
    """

    def __init__(self, loader: Iterable[object], rank: int) -> None:
        self.loader, self.rank = loader, rank

    def __iter__(self) -> Iterator[object]:
        stream = iter(self.loader)
        first = list(islice(stream, 1))
        checksums = ranks.gather(fingerprint(first, values=1 << 16))
        is_shared = len(set(checksums)) == 1 and checksums[0] != 0
        stream, turn = chain(first, stream), len(checksums) if is_shared else 1
        while not ranks.anyone(len(batches := list(islice(stream, turn))) < turn):
            yield batches[self.rank % turn]

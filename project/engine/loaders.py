"""Making anyone's loaders fit for stop signals and for several processes."""

import logging
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from lightning_fabric.utilities.data import _auto_add_worker_init_fn, sized_len
from pytorch_lightning.trainer.connectors.data_connector import _DataConnector
from pytorch_lightning.trainer.states import RunningStage
from torch.utils.data import DataLoader, IterableDataset

from project.core import ranks
from project.core.batches import fingerprint
from project.core.seeds import reseed
from project.core.signals import WorkerContext, WorkerShield

log = logging.getLogger(__name__)


class LoaderConnector(_DataConnector):
    setup_seed: int | None = None

    def prepare_data(self) -> None:
        super().prepare_data()
        if self.setup_seed is not None:  # a `random_split` in `setup` must be the same in every command
            reseed(self.setup_seed)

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
                own = loader.multiprocessing_context
                loader.multiprocessing_context = WorkerContext(own.get_start_method() if own else None)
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
        self.loader, self.rank, self.length = loader, rank, sized_len(loader)
        if self.length is not None:  # then it can be read more than once
            self.length = min(ranks.gather(self.length)) // self._turn(list(islice(loader, 1)))

    def _turn(self, first: list[object]) -> int:
        """How many batches are read for each that this process takes."""
        checksums = ranks.gather(fingerprint(first, values=1 << 16))
        if first and not any(checksums):
            log.warning("The processes' batches cannot be compared, so the stream must divide itself.")
        return len(checksums) if len(set(checksums)) == 1 and any(checksums) else 1

    def __iter__(self) -> Iterator[object]:
        stream = iter(self.loader)
        first = list(islice(stream, 1))
        stream, turn = chain(first, stream), self._turn(first)
        while not ranks.anyone(len(batches := list(islice(stream, turn))) < turn):
            yield batches[self.rank % turn]

    def __len__(self) -> int:
        if self.length is None:
            raise TypeError("This stream has no length.")
        return self.length

    def __getattr__(self, name: str) -> object:
        return getattr(vars(self).get("loader"), name)

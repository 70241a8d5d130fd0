"""What `self.log` sums up over an epoch: pooled over processes, and carried over a resume."""

from typing import Any

import pytorch_lightning as pl
import torch
from lightning_fabric.utilities import move_data_to_device
from pytorch_lightning.trainer.connectors.logger_connector.result import _ResultCollection
from torch import Tensor
from torchmetrics import Metric

from project.core import ranks
from project.core.protocols import Scored


def pool_means(results: _ResultCollection) -> None:
    """Make each mean that of all processes' samples, which `sync_dist` does only roughly."""
    if ranks.world_size() == 1:
        return
    items = results.valid_items()
    means = {key: m for key, m in items if m.is_tensor and m.meta.on_epoch and m.meta.is_mean_reduction}
    parts = ranks.gather({key: (m.value.item(), m.cumulated_batch_size.item()) for key, m in means.items()})
    for key, mean in means.items():
        total, count = map(sum, zip(*(part[key] for part in parts if key in part), strict=True))
        mean.value = torch.full_like(mean.value, total)
        mean.cumulated_batch_size = torch.full_like(mean.cumulated_batch_size, count)
        mean._computed = None


class EpochSums:
    """Lightning creates a name's sums when it is first logged, so those from before a resume wait here."""

    def __init__(self, trainer: pl.Trainer, results: _ResultCollection) -> None:
        self.trainer, self.results = trainer, results
        self._waiting: dict[str, dict[str, Tensor]] = {}

    def _metrics(self) -> dict[str, Metric]:
        model = self.trainer.lightning_module
        modules = () if isinstance(model, Scored) else model.named_modules()  # a task saves its own
        return {name: module for name, module in modules if isinstance(module, Metric)}

    def state(self) -> dict[str, Any]:
        sums = {
            key: m.metric_state for key, m in self.results.valid_items() if m.is_tensor and m.meta.on_epoch
        }
        metrics = {
            name: metric.metric_state for name, metric in self._metrics().items() if metric.update_called
        }
        return move_data_to_device({"sums": self._waiting | sums, "metrics": metrics}, "cpu")

    def restore(self, state: dict[str, Any]) -> None:
        self._waiting, metrics = state.get("sums", {}), self._metrics()
        for name, own in state.get("metrics", {}).items():
            vars(metrics[name]).update(move_data_to_device(own, metrics[name].device), _update_count=1)

    def add_earlier(self) -> None:
        """Call this after each batch. Added this early, the sums round as those of an unbroken run do."""
        for key in self._waiting.keys() & self.results.keys():
            logged = self.results[key]
            meta = logged.meta
            join = meta.reduce_fx if meta.is_max_reduction or meta.is_min_reduction else torch.add
            for name, earlier in self._waiting.pop(key).items():
                now = getattr(logged, name)
                setattr(logged, name, join(now, earlier.to(now.device)))

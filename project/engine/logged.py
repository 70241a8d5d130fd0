"""What `self.log` sums up over an epoch: pooled over processes, and carried over a resume."""

from typing import Any

import pytorch_lightning as pl
import torch
from lightning_fabric.utilities import move_data_to_device
from pytorch_lightning.trainer.connectors.logger_connector.result import _ResultCollection, _ResultMetric

from project.core import ranks

Entry = dict[str, Any]  # one logged name: its sum and count, or the state of its torchmetrics object


def _means(results: _ResultCollection) -> dict[str, _ResultMetric]:
    items = results.valid_items()
    return {key: m for key, m in items if m.is_tensor and m.meta.on_epoch and m.meta.is_mean_reduction}


def pool_means(results: _ResultCollection) -> None:
    """Make each mean that of all processes' samples, which `sync_dist` does only roughly."""
    if ranks.world_size() == 1:
        return
    means = _means(results)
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
        self._waiting: list[Entry] = []

    def state(self) -> list[Entry]:
        entries = list(self._waiting)
        means = _means(self.results)
        for key, logged in self.results.valid_items():
            entry = {"key": key, "name": logged.meta.name, "shown": logged.meta.forked_name(on_step=False)}
            if key in means:
                entries.append(
                    entry | {"sum": logged.value.item(), "count": int(logged.cumulated_batch_size)}
                )
            elif logged.meta.on_epoch and logged.meta.metric_attribute:
                state = move_data_to_device(logged.value.metric_state, "cpu")
                entries.append(entry | {"attribute": logged.meta.metric_attribute, "state": state})
        return entries

    def restore(self, processes: list[list[Entry]]) -> None:
        """With another number of processes, the epoch's means miss some samples."""
        rank = self.trainer.global_rank
        self._waiting = processes[rank] if rank < len(processes) else []
        for entry in self._waiting:
            if "state" in entry:
                metric = self.trainer.lightning_module.get_submodule(entry["attribute"])
                vars(metric).update(move_data_to_device(entry["state"], metric.device), _update_count=1)  # type: ignore[arg-type]

    def add_earlier(self) -> None:
        """Call this after each batch. Added this early, the sums round as those of an unbroken run do."""
        for entry in self._waiting:
            if "sum" in entry and entry["key"] in self.results:
                self.results[entry["key"]].value += entry["sum"]
                self.results[entry["key"]].cumulated_batch_size += entry["count"]
        self._waiting = [entry for entry in self._waiting if entry["key"] not in self.results]

    def finish(self) -> None:
        """Call this before the epoch's values are computed. It logs what no batch has since the resume."""
        for entry in self._waiting:
            model = self.trainer.lightning_module
            is_mean = "sum" in entry
            value = (
                torch.tensor(entry["sum"] / entry["count"])
                if is_mean
                else model.get_submodule(entry["attribute"])
            )
            for name in {entry["name"], entry["shown"]}:
                self.results.log(
                    "resumed", name, value, logger=name == entry["shown"], batch_size=entry.get("count", 1)
                )
        self._waiting = []
        pool_means(self.results)

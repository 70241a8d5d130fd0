"""`benchmark`: time a config's training or inference, and say what holds it back."""

import platform
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities import CombinedLoader
from pytorch_lightning.utilities.model_helpers import is_overridden
from torch.utils.flop_counter import FlopCounterMode

from project.callbacks.throughput import loading_remedy
from project.core.batches import count_samples
from project.core.errors import require, require_range
from project.core.machine import available_cores, peak_memory, synchronize
from project.core.progress import ends_step
from project.core.protocols import SelfBuilding, exact, is_indexed
from project.engine.assemble import make_trainer
from project.engine.config import Config
from project.engine.parts import Data, build_parts, prepare_for_training
from project.engine.trainer import Trainer

DATA_BOUND = 0.15  # the share of the time spent waiting, above which the data is the limit


class Stopwatch(pl.Callback):
    """Notes the time, the wait for data and the samples so far after each step. Then it counts one's FLOPs.

    Those are of convolutions, matrix products and attention; a multiplication and an addition count as two.
    """

    def __init__(self, steps: int) -> None:
        self.steps, self.laps = steps, list[tuple[float, float, int]]()
        self.samples, self.waited, self.flops = 0, 0.0, FlopCounterMode(display=False)
        self._counting = ExitStack()

    def _lap(self, trainer: pl.Trainer, device: torch.device) -> None:
        synchronize(device)
        if len(self.laps) >= self.steps:
            self._counting.close()
            trainer.should_stop = True
            return
        self.laps.append((time.perf_counter(), self.waited, self.samples))
        if len(self.laps) == self.steps:
            self.memory = peak_memory(device)
            self._counting.enter_context(torch.compiler.set_stance("force_eager"))
            self._counting.enter_context(self.flops)

    def on_train_batch_end(
        self, trainer: pl.Trainer, model: pl.LightningModule, outputs: object, batch: object, batch_idx: int
    ) -> None:
        self.samples += count_samples(batch) * trainer.world_size
        self.waited = exact(trainer).data_wait
        if ends_step(trainer, batch_idx):
            self._lap(trainer, model.device)

    def on_validation_batch_end(
        self, trainer: pl.Trainer, model: pl.LightningModule, outputs: object, batch: object, *args: int
    ) -> None:
        self.samples += count_samples(batch)
        self._lap(trainer, model.device)

    def on_exception(self, *args: object) -> None:
        self._counting.close()

    def timed(self, loader: Iterable[object]) -> Iterator[object]:
        """The loader's batches, again and again."""
        while True:
            asked, is_empty = time.perf_counter(), True
            for batch in loader:
                self.waited += time.perf_counter() - asked
                yield batch
                asked, is_empty = time.perf_counter(), False
            require(not is_empty, "The loader has run out of batches. Lower --steps.")


def benchmark(config: Config, training: bool, steps: int, warmup: int) -> dict[str, Any]:
    require_range("--steps", steps, 1)
    require_range("--warmup", warmup, 1)
    watch, count = Stopwatch(warmup + steps), warmup + steps + 1
    if "epoch_batches" in (arguments := (config["data"] or {}).get("init_args", {})):
        arguments["epoch_batches"] = count * config["trainer"]["accumulate_grad_batches"]  # no epoch ends
    model, data = build_parts(config)
    callbacks = [*prepare_for_training(config, model, data), watch]
    unlimited = dict.fromkeys(
        ("min_epochs", "min_steps", "max_time", "limit_train_batches", "val_check_interval")
    )
    limits = {"max_epochs": -1, "max_steps": -1, "num_sanity_val_steps": 0, **unlimited}
    trainer = make_trainer(
        config, model, callbacks, training, **limits, limit_val_batches=0 if training else count
    )
    if training:
        trainer.fit(model, datamodule=data)
        loaders = CombinedLoader(trainer.train_dataloader, "max_size_cycle").flattened
    else:
        loaders = _infer(trainer, model, data, watch)

    seconds, waits, samples = np.diff(watch.laps[warmup - 1 :], axis=0).T
    flops, device = watch.flops.get_total_flops() * trainer.world_size, trainer.strategy.root_device
    result = {
        "mode": "train" if training else "inference",
        "steps": steps,
        "samples_per_second": samples.sum() / seconds.sum(),
        "step_seconds_mean": seconds.mean(),
        "step_seconds_median": np.median(seconds),
        "step_seconds_p95": np.percentile(seconds, 95),
        "data_wait_share": waits.sum() / seconds.sum(),
        "loader_samples_per_second": _loader_rate(loaders[0], warmup, steps) * trainer.world_size,
        "flops_per_step": flops,
        "flops_per_second": flops / seconds.mean(),
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "trainable_parameters": sum(weight.numel() for weight in model.parameters() if weight.requires_grad),
        "peak_memory_bytes": watch.memory,
        "global_batch": round(samples.max()),
        "precision": trainer.precision,
        "processes": trainer.world_size,
        "workers": getattr(loaders[0], "num_workers", 0),
        **hardware(device),
    }
    result["bound_by"] = "data" if result["data_wait_share"] > DATA_BOUND else "compute"
    result["advice"] = _advice(result, device, is_indexed(data), loading_remedy(trainer))
    return result


def _infer(
    trainer: Trainer, model: pl.LightningModule, data: Data, watch: Stopwatch
) -> list[Iterable[object]]:
    """Time a task's `infer`, or another module's `validation_step`. Return the loaders that were used."""
    require(trainer.world_size == 1, "Inference is timed on one process. Set --trainer.devices 1.")
    source = model if data is None else data
    source.trainer = trainer
    if not is_indexed(data):
        trainer.datamodule = data  # type: ignore[attr-defined]
        source.prepare_data()
        source.setup("fit")
    if isinstance(model, SelfBuilding):
        model.validation_step = lambda batch, *_: model.infer(model.as_batch(batch))  # type: ignore
    found = source.val_dataloader() if is_overridden("val_dataloader", source) else []
    loaders = CombinedLoader(source.train_dataloader() if found == [] else found).flattened
    trainer.validate(model, [watch.timed(loader) for loader in loaders], verbose=False)
    return loaders


def _loader_rate(loader: Iterable[object], warmup: int, steps: int) -> float:
    """The samples a second that the loader gives when nothing else runs."""
    batches = Stopwatch(steps).timed(loader)
    list(islice(batches, warmup))
    started = time.perf_counter()
    return sum(map(count_samples, islice(batches, steps))) / (time.perf_counter() - started)


def hardware(device: torch.device) -> dict[str, Any]:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "processor": processor,
        "cores": available_cores(),
        "threads": torch.get_num_threads(),
        "torch": str(torch.__version__),
    }


def _advice(result: dict[str, Any], device: torch.device, has_our_keys: bool, for_loading: str) -> str:
    waiting = f"{result['data_wait_share']:.0%} of the time is spent waiting for data"
    if result["bound_by"] == "data":
        return f"Bound by data: {waiting}; try {for_loading or 'a machine with more cores'}."
    if not has_our_keys:
        return f"Bound by compute: {waiting}; try mixed precision."
    remedy = "a GPU" if device.type == "cpu" else "a larger data.batch_size"
    if result["mode"] == "train":
        remedy += "" if device.type == "cpu" else ", runtime.compile"
        frozen = result["trainable_parameters"] < result["parameters"]
        remedy += ", data.cache_features if it is off" if frozen else ", model.freeze"
    return f"Bound by compute: only {waiting}; try {remedy}, or a smaller data.image_size."

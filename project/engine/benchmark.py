"""`benchmark`: time a config's training or inference, and say what holds it back."""

import logging
import platform
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch.utils.flop_counter import FlopCounterMode

from project.cli.arguments import Request
from project.core.errors import require, require_range
from project.core.files import expand
from project.core.machine import available_cores, peak_memory, synchronize
from project.core.text import format_table
from project.data.fill import FillCaches
from project.engine.assemble import make_trainer
from project.engine.config import build, read_config
from project.engine.run_folder import write_json

log = logging.getLogger(__name__)
DATA_BOUND = 0.15  # the share of the time spent waiting, above which the data is the limit


class Stopwatch(pl.Callback):
    """Notes the time, the wait for data and the samples so far, at the end of every step."""

    def __init__(self) -> None:
        self.laps: list[tuple[float, float, int]] = []
        self.samples = 0

    def lap(self, device: torch.device, waited: float) -> None:
        synchronize(device)
        self.laps.append((time.perf_counter(), waited, self.samples))

    def on_train_batch_end(self, trainer: Any, model: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.samples += len(batch["index"]) * trainer.world_size
        if (batch_idx + 1) % trainer.accumulate_grad_batches == 0:
            self.lap(model.device, trainer.data_wait)


def run(request: Request) -> None:
    require_range("--steps", request.steps, 1)
    require_range("--warmup", request.warmup, 1)
    config, training, watch = read_config(request), request.mode == "train", Stopwatch()
    pl.seed_everything(config["seed_everything"], verbose=False)
    model, data = build(config["model"]), build(config["data"])
    data.setup("fit")
    model.connect(data)
    steps = request.warmup + request.steps
    limits = {"max_epochs": 1, "max_steps": steps, "max_time": None, "limit_train_batches": None}
    no_validation = {"limit_val_batches": 0, "val_check_interval": None, "num_sanity_val_steps": 0}
    trainer = make_trainer(config, [FillCaches(), watch], training, **limits, **no_validation)
    accumulated = trainer.accumulate_grad_batches if training else 1
    data.epoch_batches, data.trainer = steps * accumulated, trainer
    device = trainer.strategy.root_device
    if training:
        trainer.fit(model, datamodule=data)
    else:
        require(trainer.world_size == 1, "Inference is timed on one process. Set --trainer.devices 1.")
        _infer(trainer, model, data, watch, steps)

    memory = peak_memory(device)
    seconds, waits, samples = np.diff(watch.laps[request.warmup - 1 :], axis=0).T
    loader_rate, batch = _time_loader(data, training, request.warmup, request.steps)
    flops = _count_flops(model.to(device), data.transfer_batch_to_device(batch, device, 0), training)
    flops *= accumulated * trainer.world_size
    result = {
        "mode": request.mode,
        "steps": request.steps,
        "samples_per_second": samples.sum() / seconds.sum(),
        "step_seconds_mean": seconds.mean(),
        "step_seconds_median": np.median(seconds),
        "step_seconds_p95": np.percentile(seconds, 95),
        "data_wait_share": waits.sum() / seconds.sum(),
        "loader_samples_per_second": loader_rate * trainer.world_size,
        "flops_per_step": flops,
        "flops_per_second": flops / seconds.mean(),
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "trainable_parameters": sum(weight.numel() for weight in model.parameters() if weight.requires_grad),
        "peak_memory_bytes": memory,
        "global_batch": round(samples.max()),
        "precision": trainer.precision,
        "processes": trainer.world_size,
        "workers": data.train_dataloader().num_workers,
        **hardware(device),
    }
    result["bound_by"] = "data" if result["data_wait_share"] > DATA_BOUND else "compute"
    result["advice"] = _advice(result, device)
    if trainer.is_global_zero:
        write_json(expand(request.output or "benchmark.json"), result)
        shown = [[name, f"{v:,.4g}" if isinstance(v, float) else str(v)] for name, v in result.items()]
        log.info(f"{format_table(shown[:-2])}\n\n{result['advice']}")


def _batches(data: Any, training: bool) -> Iterator[Any]:
    split = "val" if len(data.index.rows("val")) else "train"
    loader = data.train_dataloader() if training else data.eval_loader(split)
    while True:
        yield from loader


def _infer(trainer: pl.Trainer, model: Any, data: Any, watch: Stopwatch, steps: int) -> None:
    device, waited = trainer.strategy.root_device, 0.0
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        callback.setup(trainer, model, "predict")
    model.to(device).eval().on_predict_start()
    batches = _batches(data, training=False)
    with torch.no_grad(), trainer.precision_plugin.forward_context():
        for _ in range(steps):
            asked = time.perf_counter()
            batch = next(batches)
            waited += time.perf_counter() - asked
            model.infer(data.transfer_batch_to_device(batch, device, 0))
            watch.samples += len(batch["index"])
            watch.lap(device, waited)


def _time_loader(data: Any, training: bool, warmup: int, steps: int) -> tuple[float, Any]:
    """The samples a second that the loader gives when nothing else runs, and its first batch."""
    batches = _batches(data, training)
    first, *_ = islice(batches, warmup)
    started = time.perf_counter()
    samples = sum(len(batch["index"]) for batch in islice(batches, steps))
    return samples / (time.perf_counter() - started), first


def _count_flops(model: Any, batch: Any, training: bool) -> int:
    """Of convolutions, matrix products and attention; a multiplication and an addition count as two."""
    model.train(training)
    with FlopCounterMode(display=False) as counter, torch.set_grad_enabled(training):
        with torch.compiler.set_stance("force_eager"):
            output = model.step(batch)["loss"] if training else model.infer(batch)
        if training:
            torch.autograd.grad(output, [w for w in model.parameters() if w.requires_grad], allow_unused=True)
    return counter.get_total_flops()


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


def _advice(result: dict[str, Any], device: torch.device) -> str:
    waiting = f"{result['data_wait_share']:.0%} of the time is spent waiting for data"
    if result["bound_by"] == "data":
        spare = device.type != "cpu" and result["workers"] + 1 < result["cores"] // result["processes"]
        remedy = "raise data.num_workers, or " if spare else ""
        return (
            f"Bound by data: {waiting}; {remedy}cache the decoding (data.cache_pixels, data.cache_features)."
        )
    remedy = "a GPU" if device.type == "cpu" else "a larger data.batch_size"
    if result["mode"] == "train":
        remedy += "" if device.type == "cpu" else ", runtime.compile"
        frozen = result["trainable_parameters"] < result["parameters"]
        remedy += ", data.cache_features if it is off" if frozen else ", model.freeze"
    return f"Bound by compute: only {waiting}; try {remedy}, or a smaller data.image_size."

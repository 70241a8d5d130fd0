"""From the `trainer` section of a config to a Trainer."""

import logging
import re
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import BatchSizeFinder, Checkpoint, LearningRateFinder, ProgressBar
from pytorch_lightning.plugins import Precision
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from project.callbacks.checkpoints import Checkpoints
from project.callbacks.runtime import Runtime
from project.core import PROGRAM
from project.core.errors import UserError, require, require_range
from project.core.launch import torchrun_shape
from project.core.machine import has_unusable_gpu
from project.core.protocols import Scored
from project.engine.config import Config, build
from project.engine.ddp import ExactDDP
from project.engine.trainer import Trainer

log = logging.getLogger(__name__)
LEAST = {"max_epochs": -1, "max_steps": -1, "accumulate_grad_batches": 1, "log_every_n_steps": 1}
LEAST |= {"check_val_every_n_epoch": 1, "gradient_clip_val": 0, "num_nodes": 1}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None or isinstance(value, bool) else [value]


def make_trainer(
    config: Config,
    model: pl.LightningModule,
    callbacks: list[pl.Callback],
    training: bool = False,
    **fixed: Any,
) -> Trainer:
    """Our callbacks come first, then the config's. `fixed` arguments beat the config's."""
    arguments = {name: build(value) for name, value in config["trainer"].items() if name != "logger"}
    arguments |= torchrun_shape()
    for name, least in LEAST.items():
        require_range(f"trainer.{name}", arguments[name], least)
    require(arguments["val_check_interval"] != 0, "trainer.val_check_interval must be above 0.")
    # Ours finds out for itself whether to look for unused weights.
    is_ddp = isinstance(strategy := arguments["strategy"], str) and strategy.startswith("ddp_find_unused")
    strategy = "ddp" if is_ddp else strategy
    relaunches = isinstance(strategy, str) and re.search("spawn|fork|notebook", strategy)
    require(not relaunches, "trainer.strategy: only ddp can stop and resume several processes. Use that.")
    unusable = arguments["accelerator"] == "auto" and has_unusable_gpu()
    on_gpu = torch.cuda.is_available() and arguments["accelerator"] in ("auto", "gpu", "cuda")
    if strategy == "ddp" and arguments["devices"] in ("auto", -1) and not on_gpu:
        arguments |= {"accelerator": "cpu", "devices": 2}
    if strategy == "ddp" or (strategy == "auto" and _is_several(arguments, on_gpu)):
        arguments["strategy"] = ExactDDP(as_list(arguments["callbacks"]))
    if unusable:
        log.warning(
            f"This machine has a GPU that torch {torch.__version__} cannot use, so this runs on the CPU. "
            "Update the NVIDIA driver, or install torch for the CUDA version that nvidia-smi shows."
        )
    has_plugin = any(isinstance(plugin, Precision) for plugin in as_list(arguments["plugins"]))
    # Only a `Task` is known to be safe under autocast, which refuses BCELoss, for example.
    may_mix = training and on_gpu and isinstance(model, Scored)
    if may_mix and arguments["precision"] is None and not has_plugin:
        arguments["precision"] = "bf16-mixed" if torch.cuda.is_bf16_supported(False) else "16-mixed"
    callbacks = [
        Runtime(**config["runtime"]),
        *callbacks,
        *(as_list(arguments["callbacks"]) if training else []),
    ]
    require(
        not any(isinstance(callback, BatchSizeFinder | LearningRateFinder) for callback in callbacks),
        "A run must follow from its config, so it cannot search for its batch size or rate. Search with "
        "Tuner(pytorch_lightning.Trainer()) in Python, remove the finder, and put the result in the config.",
    )
    arguments |= {
        # Ours saves last, and leaves `trainer.checkpoint_callback` to a ModelCheckpoint.
        "callbacks": sorted(callbacks, key=lambda callback: isinstance(callback, Checkpoints)),
        "logger": False,
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
        "enable_progress_bar": any(isinstance(callback, ProgressBar) for callback in callbacks),
        "enable_autolog_hparams": False,
    }
    try:
        trainer = Trainer(**arguments | fixed)
    except (ValueError, TypeError, MisconfigurationException) as error:
        require(
            "interactive environment" not in str(error),
            f"A notebook cannot start several processes. Put the classes in a file, and run !{PROGRAM} fit.",
        )
        raise UserError(f"trainer: {error}") from error
    trainer.seed_setup(config["seed_everything"])
    if trainer.world_size < (wanted := trainer.num_devices * trainer.num_nodes):
        log.warning(
            f"SLURM has started {trainer.world_size} of the {wanted} processes that were asked for. Use srun "
            f"with --ntasks-per-node={trainer.num_devices}; or, on one node, set SLURM_JOB_NAME=interactive."
        )
    synchronised = trainer.world_size > 1 and arguments["sync_batchnorm"]
    require(on_gpu or not synchronised, "trainer.sync_batchnorm needs GPUs.")
    return trainer


def _is_several(arguments: dict[str, Any], on_gpu: bool) -> bool:
    devices = arguments["devices"]
    if devices in ("auto", -1, "-1"):
        devices = torch.cuda.device_count() if on_gpu else 1
    if isinstance(devices, str):
        devices = int(devices) if devices.isdecimal() else devices.strip(",").split(",")
    return (len(devices) if isinstance(devices, list) else devices) * arguments["num_nodes"] > 1

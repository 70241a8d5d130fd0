"""`fit`: train a new run, or continue the one in `run_dir`."""

import logging
import os
import shlex
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytorch_lightning as pl

from project import callbacks
from project.callbacks.console import Console
from project.callbacks.history import History
from project.callbacks.tensorboard import Overview, TensorBoard
from project.callbacks.throughput import Throughput
from project.cli.arguments import PROGRAM, Request
from project.core.checkpoint import read_checkpoint
from project.core.errors import Stopped, require
from project.core.files import expand, write_atomically
from project.core.launch import is_first_process
from project.core.output import copy_log_to
from project.data.module import stored_state
from project.engine import resume as resuming
from project.engine import run_folder
from project.engine.assemble import as_list, make_trainer
from project.engine.config import Config, build, flatten, read_config
from project.engine.resume import Resume
from project.engine.summary import conclude, write_summary
from project.engine.trainer import Trainer
from project.engine.yaml_text import to_yaml

log = logging.getLogger(__name__)


def run(request: Request) -> None:
    request = _with_own_config(request)
    config = _with_absolute_paths(read_config(request))
    if request.print_config:
        print(to_yaml(config), end="", flush=True)
        return
    folder = expand(config["run_dir"]) if config["run_dir"] else None
    config["run_dir"] = None  # so that the saved config starts a new run, unless a folder is named
    with ExitStack() as held:
        if folder is not None and is_first_process():
            run_folder.require_own(folder)
            if folder.exists():
                held.enter_context(run_folder.claim(folder))
        claimed = folder is not None and folder.exists()
        resume = _find_resume(request, folder)
        if folder is not None and resume and not request.ckpt_path and is_first_process():
            resuming.mend_damaged(folder, resume)
        if folder is not None and not resume and (folder / "summary.json").exists():
            log.info(f"The run in {folder} has finished. It kept no checkpoint, so it cannot be extended.")
            return
        pl.seed_everything(config["seed_everything"], verbose=False)
        model, data = build(config["model"]), build(config["data"])
        if resume:
            resuming.review_changes(resuming.changes(resume, config), model, data)
            if resuming.is_finished(resume, config):
                return _report_finished(resume, folder)
        _connect(model, data, config, resume)

        parent = expand(config["trainer"]["default_root_dir"] or "runs")
        step = resume.position.step if resume else 0
        trainer = make_trainer(
            config, _callbacks(config, model), training=True, enable_checkpointing=_saves(config)
        )
        folder = folder or run_folder.new_run_dir(parent, Path(request.config[0]).stem, is_first_process())
        if is_first_process():
            if not claimed:
                held.enter_context(run_folder.claim(folder))
            if resume and request.ckpt_path:
                resuming.set_aside_later(folder, resume)
                resume.make_last(folder)
            _open_records(folder, config, data, step)
        trainer.use_folder(folder, _loggers(config, folder, step))
        _train(trainer, model, data, folder, resume)


def _with_own_config(request: Request) -> Request:
    """Without --config, a run that is continued uses the one in its folder."""
    saved = expand(dict(request.keys).get("run_dir", "")) / "config.yaml"
    if not request.config and "run_dir" in dict(request.keys) and saved.is_file():
        return replace(request, config=[str(saved)])
    require(request.config or "model" in dict(request.keys), "fit needs a config. Try --config image.")
    return request if request.config else replace(request, config=[os.devnull])


def _with_absolute_paths(config: Config) -> Config:
    """So that the saved config works from any folder."""
    model, data = config["model"]["init_args"], config["data"]["init_args"]
    for section, names in ((config, "init_from"), (model, "pretrained"), (data, "root val_root cache_dir")):
        for name in names.split():
            if isinstance(section.get(name), str) and section[name]:
                section[name] = os.path.abspath(expand(section[name]))
    return config


def _find_resume(request: Request, folder: Path | None) -> Resume | None:
    if request.ckpt_path:
        return resuming.named_checkpoint(request.ckpt_path)
    return resuming.newest_checkpoint(folder) if folder else None


def _connect(model: Any, data: Any, config: Config, resume: Resume | None) -> None:
    """Read the data's index, then build the net: afresh, from a checkpoint, or from another run's weights."""
    if resume:
        data.load_state_dict(stored_state(resume.checkpoint))
    data.setup("fit")
    if resume:
        resuming.require_same_classes(resume, data.spec.classes)
        model.restore(resume.checkpoint)
    pl.seed_everything(config["seed_everything"], verbose=False)  # writing the demo may have drawn numbers
    if config["init_from"] and not resume:
        model.start_from(read_checkpoint(config["init_from"]), data)
    model.connect(data)
    data.require_a_batch()


def _saves(config: Config) -> bool:
    trainer = config["trainer"]
    return (
        bool(config["checkpoint"])
        and trainer["enable_checkpointing"] is not False
        and not trainer["fast_dev_run"]
    )


def _callbacks(config: Config, model: Any) -> list[pl.Callback]:
    pictures = build(config["pictures"])
    chosen = [
        build(config["schedule"]),
        Console(bar=config["trainer"]["enable_progress_bar"] is not False),
        callbacks.FillCaches(),
        callbacks.FiniteLoss(),
        callbacks.ReplicaCheck(),
        Throughput(),
        Overview(
            config, flatten({key: config[key] for key in ("model", "data", "schedule", "seed_everything")})
        ),
        getattr(callbacks, model.drawn_by)() if pictures is True else pictures,
        _saves(config) and callbacks.Checkpoints(**config["checkpoint"]),
    ]
    return [callback for callback in chosen if callback]


def _loggers(config: Config, folder: Path, step: int) -> list[Any]:
    wanted = config["trainer"]["logger"]
    board = [] if wanted is False else [TensorBoard(folder, step)]
    return [History(folder, step if is_first_process() else 0), *board, *as_list(build(wanted))]


def _open_records(folder: Path, config: Config, data: Any, step: int) -> None:
    copy_log_to(folder / "train.log")
    write_atomically(folder / "config.yaml", to_yaml(config))
    run_folder.record_source(folder, data.index, step)
    with suppress(FileNotFoundError):
        (folder / "summary.json").unlink()


def _train(trainer: Trainer, model: Any, data: Any, folder: Path, resume: Resume | None) -> None:
    again = f"{PROGRAM} fit {shlex.join(['--config', str(folder / 'config.yaml'), '--run_dir', str(folder)])}"
    log.info(f"Run folder  {folder}")
    if trainer.checkpoint_callback:
        log.info(f"Continue    {again}")
    try:
        trainer.fit(model, datamodule=data, ckpt_path=resume.path if resume else None)
    except Stopped as stop:
        next_step = (
            f"Continue with:\n  {again}" if trainer.checkpoint_callback else "Checkpoints are turned off."
        )
        log.info(f"Stopped by {stop.name} after step {trainer.global_step}. {next_step}")
        raise
    conclude(trainer, folder)


def _report_finished(resume: Resume, folder: Path | None) -> None:
    at = resume.position
    own = folder is not None and resume.is_in(folder)
    if folder is not None and own and is_first_process() and not (folder / "summary.json").exists():
        resume.make_last(folder)  # the run was killed while it wrote its final files
        write_summary(folder, resume.checkpoint["metrics"], at, resume.checkpoint["callbacks"])
    log.info(
        f"The run has already finished, after {at.epochs_begun} epochs and {at.step:,} steps. "
        "Raise trainer.max_epochs or trainer.max_steps to extend it."
    )

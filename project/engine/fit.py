"""`fit`: train a new run, or continue the one in `run_dir`. The command calls this very function."""

import logging
import traceback
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytorch_lightning as pl
from pytorch_lightning.loggers import Logger

from project.callbacks.checkpoints import Checkpoints
from project.callbacks.console import Console
from project.callbacks.guards import FiniteLoss, ReplicaCheck
from project.callbacks.history import History
from project.callbacks.rates import LogRates
from project.callbacks.tensorboard import Overview, TensorBoard
from project.callbacks.throughput import Throughput
from project.core.checkpoint import trusting
from project.core.construct import class_paths, describe
from project.core.errors import Stopped, UserError, require
from project.core.files import expand, write_atomically
from project.core.launch import is_first_process
from project.core.one_lightning import require_our_lightning
from project.core.output import console_logging, copy_log_to, log_to_file
from project.core.protocols import Scored, indexed, is_indexed
from project.core.trust import ANYTHING, foreign_modules
from project.engine import resume as resuming
from project.engine import run_folder
from project.engine.assemble import make_trainer
from project.engine.commands import Continuation, offer_new_run
from project.engine.config import Config, Overrides, build, flatten, read_config, read_layers
from project.engine.parts import Data, build_parts, give_weights, look_at_data, prepare_for_training
from project.engine.record import RunRecord
from project.engine.resume import Resume
from project.engine.summary import Summary, conclude, read_summary, summarise, write_summary
from project.engine.trackers import Trackers
from project.engine.trainer import Trainer
from project.engine.unfrozen import Unfrozen
from project.engine.watchers import Watchers, early_stops
from project.engine.yaml_text import to_yaml

log = logging.getLogger(__name__)
Configs = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class Run:
    folder: Path
    summary: Summary  # as in summary.json


def fit(
    config: Configs = (),
    overrides: Overrides = (),
    *,
    run_dir: str | Path | None = None,
    ckpt_path: str | Path | None = None,
    model: pl.LightningModule | None = None,
    data: pl.LightningDataModule | None = None,
    callbacks: Sequence[pl.Callback] = (),
    trust: Sequence[str] = (),
) -> Run:
    """Train, or continue a run. A mistake raises `UserError`; a stop signal saves and raises `SystemExit`.

    Args:
        config: Files, or names of bundled configs; later ones are merged over earlier ones.
        overrides: Values by their keys, such as `{"trainer.max_epochs": 3}`.
        run_dir: The run's folder. Naming an existing one continues that run.
        ckpt_path: A checkpoint to continue from, instead of the folder's newest.
        model: Takes the place of the config's model. It ends with the run's last weights.
        data: Takes the place of the config's data module.
        callbacks: Are added to the config's.
        trust: Modules whose Python objects a checkpoint may hold.
    """
    trust = [trust] if isinstance(trust, str) else trust
    with console_logging(), ExitStack() as held:
        settings = resolve_config(config, overrides, run_dir, model, data)
        folder = expand(settings["run_dir"]) if settings["run_dir"] else None
        ckpt_path = ckpt_path or resuming.starting_point(folder, settings["ckpt_path"])
        settings |= {"run_dir": None, "ckpt_path": None}  # so that the saved config starts a new run
        held.enter_context(trusting([ANYTHING] if settings["weights_only"] is False else trust))
        claimed = folder is not None and folder.exists()
        if folder and claimed and is_first_process():
            run_folder.require_own(folder)
            held.enter_context(run_folder.claim(folder))
        resume = resuming.find(folder, ckpt_path)
        if folder and not resume and (folder / "summary.json").exists():
            log.info(f"The run in {folder} has finished. It kept no checkpoint, so it cannot be extended.")
            return Run(folder, read_summary(folder))
        for callback in callbacks:
            require_our_lightning(type(callback))
        given, from_python = model, model is not None or data is not None or bool(callbacks)
        model, data = build_parts(settings, model, data)
        if resume:
            resuming.review(resume, settings, model, data)
            if resuming.is_finished(resume, settings, callbacks):
                if given is not None:  # its owner will take it for trained
                    give_weights(model, data, resume.checkpoint)
                run = _report_finished(resume, settings, folder)
                look_at_data(data, resume.checkpoint)
                offer_new_run(data, settings, run.folder)
                return run
        rest = prepare_for_training(settings, model, data, resume.checkpoint if resume else None)
        again = Continuation(trust, from_python)
        ours = [*_callbacks(settings, model, data, rest), again]
        trainer = make_trainer(settings, model, [*ours, *callbacks], training=True)
        trackers = Trackers(settings, folder)

        folder = folder or _new_folder(settings, _as_files(config), model)
        step = resume.position.step if resume else 0
        if is_first_process():
            if not claimed:
                held.enter_context(run_folder.claim(folder))
            if resume and ckpt_path:
                resuming.set_aside_later(folder, resume)
                resume.make_last(folder)
            _open_records(folder, settings, data, step)
        offer_new_run(data, settings, folder)
        trainer.use_folder(folder, [*trackers.loggers, *_loggers(settings, folder, step)])
        with trackers.opened(folder, step):
            _train(trainer, model, data, resume, again if _saves(settings) else None)
        folder = Path(trainer.default_root_dir)  # only the first process knew a new one
        return Run(
            folder, conclude(trainer, folder, [*_own_modules(settings), *again.trust], settings["curves"])
        )


def resolve_config(
    config: Configs,
    overrides: Overrides,
    run_dir: str | Path | None = None,
    model: pl.LightningModule | None = None,
    data: Data = None,
) -> Config:
    """The complete config of a `fit`. If it names no file and no model, it is that of the run's folder."""
    keys = list(overrides.items() if isinstance(overrides, Mapping) else overrides)
    keys += [("run_dir", run_dir)] if run_dir else []
    files, named = _as_files(config), dict(keys).get("run_dir")
    stands_alone = files or model is not None or "model" in dict(keys)
    if not stands_alone and named and (saved := expand(str(named)) / "config.yaml").is_file():
        files = [saved]
    given = {name: part for name, part in (("model", model), ("data", data)) if part is not None}
    for name, part in given.items():
        require_our_lightning(type(part))
        kind = pl.LightningModule if name == "model" else pl.LightningDataModule
        require(isinstance(part, kind), f"{name} must be a {kind.__name__}, not a {type(part).__name__}.")
        if stray := [key for key, _ in keys if key.partition(".")[0] == name]:
            raise UserError(f"{stray[0]} cannot change a {name} that is given as an object. Set it there.")
    layers = [
        (source, {key: value for key, value in layer.items() if key.partition(".")[0] not in given})
        for source, layer in read_layers(files, keys)
    ]
    return read_config(layers) | {name: describe(part) for name, part in given.items()}


def _as_files(config: Configs) -> list[str | Path]:
    return [config] if isinstance(config, str | Path) else list(config)


def _new_folder(config: Config, files: list[str | Path], model: pl.LightningModule) -> Path:
    """It is named after the first config that is no overlay, or else after the model."""
    names = [Path(file).stem for file in files if Path(file).parent.name not in ("trainer", "schedules")]
    parent = expand(config["trainer"]["default_root_dir"] or "runs")
    return run_folder.new_run_dir(parent, [*names, type(model).__name__][0], reserve=is_first_process())


def _own_modules(config: Config) -> list[str]:
    return foreign_modules(class_paths([config["model"], config["data"]]))


def _saves(config: Config) -> bool:
    trainer = config["trainer"]
    turned_off = trainer["enable_checkpointing"] is False or trainer["fast_dev_run"]
    return bool(config["checkpoint"]) and not turned_off


def _callbacks(
    config: Config, model: pl.LightningModule, data: Data, rest: list[pl.Callback]
) -> list[pl.Callback]:
    pictures = build(config["pictures"])
    own = (
        model.fit_callbacks(pictures, is_indexed(data))
        if isinstance(model, Scored)
        else [LogRates(), pictures]
    )
    chosen = [
        None if isinstance(model, Scored) else Unfrozen(),  # a task's freezing follows from its epoch
        build(config["schedule"]),
        Console(bar=config["trainer"]["enable_progress_bar"] is not False),
        *rest,
        FiniteLoss(),
        ReplicaCheck(),
        Watchers(),
        *own,
        Throughput(),
        RunRecord(config),
        Overview(flatten({key: config[key] for key in ("model", "data", "schedule", "seed_everything")})),
        Checkpoints(**config["checkpoint"]) if _saves(config) else None,
    ]
    return [callback for callback in chosen if isinstance(callback, pl.Callback)]


def _loggers(config: Config, folder: Path, step: int) -> list[Logger]:
    """They follow the config's own, since a module's `self.logger` is the first."""
    board = [] if config["trainer"]["logger"] is False else [TensorBoard(folder, step)]
    return [*board, History(folder, step if is_first_process() else 0)]


def _open_records(folder: Path, config: Config, data: Data, step: int) -> None:
    copy_log_to(folder / "train.log")
    write_atomically(folder / "config.yaml", to_yaml(config))
    run_folder.record_source(folder, _own_modules(config), indexed(data).catalogue.split_table(), step)
    (folder / "summary.json").unlink(missing_ok=True)
    log.info(f"Run folder  {folder}")


def _train(
    trainer: Trainer, model: pl.LightningModule, data: Data, resume: Resume | None, again: Continuation | None
) -> None:
    folder = Path(trainer.default_root_dir)
    if again:
        log.info(f"Continue    {again.words(folder)}")
    try:
        trainer.fit(model, datamodule=data, ckpt_path=resume.training_path if resume else None)
    except Stopped as stop:
        if again:
            again.look_at_checkpoint(folder)
        next_step = f"Continue with:\n  {again.words(folder)}" if again else "Checkpoints are turned off."
        log.info(f"Stopped by {stop.name} after step {trainer.position.step}. {next_step}")
        raise
    except UserError:
        raise
    except Exception:
        log_to_file(traceback.format_exc())
        raise


def _report_finished(resume: Resume, config: Config, folder: Path | None) -> Run:
    at = resume.position
    summary = summarise(resume.checkpoint.get("metrics", {}), at, resume.checkpoint["callbacks"])
    own = folder if folder and resume.is_in(folder) else None
    if own and (own / "summary.json").exists():
        summary = read_summary(own)
    elif own and is_first_process():
        resume.make_last(own)  # the run was killed while it wrote its final files
        write_summary(own, summary)
    advice = "Raise trainer.max_epochs or trainer.max_steps to extend it."
    if early_stops(resume.checkpoint) and not resuming.is_at_limit(resume, config):
        advice = "EarlyStopping ended it. Raise its patience, or remove it, to go on."
    log.info(f"The run has already finished, after {at.epochs_begun} epochs and {at.step:,} steps. {advice}")
    return Run(own or resume.path.absolute().parents[1], summary)

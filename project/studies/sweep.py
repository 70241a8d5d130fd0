"""`sweep`: try settings, each over folds and seeds, and find the best. Every run is an ordinary `fit`."""

import logging
import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from project.core import PROGRAM
from project.core.errors import UserError, require, require_range
from project.core.files import expand, write_atomically
from project.core.output import console_logging
from project.engine.config import Config, Layer, Overrides, flatten, read_config, read_layers, require_model
from project.engine.fit import Configs, Run
from project.engine.merge import Typed
from project.engine.run_folder import claim, write_json
from project.engine.summary import read_summary
from project.engine.yaml_text import to_yaml
from project.studies import plan, report
from project.studies.inputs import Inputs
from project.studies.out_of_fold import HeldOut, write_out_of_fold
from project.studies.samples import warn_of_other_validation
from project.studies.space import Space, Values, draw, grid, probes, read_axis
from project.studies.trial import Goal, Trial, has_ended
from project.studies.workers import Job, Keys, Runner, Workers, devices_of, silenced

log = logging.getLogger(__name__)
NO_SCORE = "It has no finite score to rank by. Log a validation loss, or set checkpoint.monitor."
# What nobody looks at in dozens of runs. Typed keys beat these.
THRIFT: Keys = [
    ("pictures", False),
    ("curves", False),
    ("trainer.enable_progress_bar", False),
    ("checkpoint.keep", 0),
    ("checkpoint.keep_best", False),
    ("checkpoint.min_seconds", 60),
]


def sweep(
    config: Configs = (),
    overrides: Overrides = (),
    *,
    run_dir: str | Path,
    vary: Mapping[str, str | Sequence[object]] | None = None,
    trials: int | None = None,
    folds: int | None = None,
    seeds: int = 1,
    cluster: str | None = None,
) -> Run:
    """Run a sweep, or continue the one in `run_dir`. The summary is that of the best trial.

    Args:
        config: Files, or names of bundled configs, as for `fit`.
        overrides: Values by their keys, which hold for all trials.
        run_dir: The sweep's folder.
        vary: For each key a list of values, or a range: `log:1e-4:1e-1`, `linear:0:0.5` or `int:1:8`.
        trials: Search with Optuna for this many trials. Unset, every combination is tried.
        folds: Cross-validate each trial. The data module needs the keys `num_folds` and `fold`.
        seeds: Repeat each trial, or each fold, with this many seeds, counting up from the config's.
        cluster: Do the runs on the Ray cluster whose head is at this `HOST:PORT`, or `auto` for this node's.
    """
    require_range("--trials", trials, 1)
    require_range("--folds", folds, 2)
    require_range("--seeds", seeds, 1)
    require(vary or not trials, "--trials needs something to search. Add --vary KEY=log:1e-4:1e-1.")
    space = {key: read_axis(key, given) for key, given in (vary or {}).items()}
    require("run_dir" not in space, "run_dir cannot be varied: a sweep names its runs' folders itself.")
    require("trainer.devices" not in space, "trainer.devices cannot be varied: each run gets one device.")
    keys = list(overrides.items() if isinstance(overrides, Mapping) else overrides)
    with console_logging():
        layers = read_layers([config] if isinstance(config, str | Path) else config)
        return Sweep(layers, keys, expand(run_dir), space, trials, folds, seeds, cluster).run()


@dataclass
class Sweep:
    layers: list[Layer]  # the config files, read once, since they may be edited while the sweep runs
    keys: Keys
    folder: Path
    space: Space
    budget: int | None  # of a search, in trials
    folds: int | None
    seeds: int
    cluster: str | None = None  # its address

    def __post_init__(self) -> None:
        self.trials: list[Trial] = []
        self.goal: Goal | None = None  # known once a run has ended
        self._warned: set[str] = set()
        self._has_result = False  # of an earlier command; it stands until this one's is whole

    def run(self) -> Run:
        listed = [] if self.budget else grid(self.space)
        first, *_ = configs = [self._checked(values) for values in listed or probes(self.space)]
        workers = self._workers(configs)
        plan.require_own(self.folder)
        with claim(self.folder), closing(workers):
            log.info(f"Sweep folder  {self.folder}. If it is stopped, the same command continues it.")
            self.inputs = Inputs(self.folder)
            if (self.folder / "summary.json").exists():
                self._has_result = not read_summary(self.folder).get("provisional")
            for values in [*self._earlier_trials(), *listed]:
                if self.budget or all(values != trial.values for trial in self.trials):
                    self._add(values)
            self._train(workers)
            while len(self.trials) < (self.budget or 0):
                self._draw(
                    first["seed_everything"], math.ceil(workers.count / (self.folds or 1) / self.seeds)
                )
                self._train(workers)
            return self._conclude()

    def _workers(self, configs: list[Config]) -> Runner:
        if self.cluster is None:
            return Workers(devices_of(configs[0]))
        from project.studies.cluster import Cluster

        return Cluster(self.cluster, configs, self.folder)

    # From a trial's values to its runs.

    def _keys_of(self, values: Values) -> Keys:
        """A class comes before its arguments, since naming another starts them afresh."""
        varied: Keys = [(key, Typed(values[key])) for key in sorted(values, key=lambda key: key.count("."))]
        inner = [item for item in self.keys if item[0].startswith(tuple(f"{key}." for key in values))]
        return [item for item in self.keys if item not in inner] + varied + inner

    def _run_config(self, values: Values) -> Config:
        """That of a trial's first run."""
        keys = [*THRIFT, *self._keys_of(values), ("trainer.callbacks+", report.WithoutOverview)]
        if self.folds:
            keys += [("data.num_folds", self.folds), ("data.fold", 0), ("trainer.callbacks+", HeldOut)]
        return self._resolve(keys)

    def _resolve(self, keys: Keys) -> Config:
        """Unlike a `fit`, a sweep takes all GPUs unless it is told otherwise."""
        with silenced():
            return read_config([("", {"trainer.devices": "auto"}), *self.layers, *read_layers((), keys)])

    def _config_of(self, values: Values) -> Config:
        return self._resolve(self._keys_of(values))

    def _checked(self, values: Values) -> Config:
        require_model(config := self._config_of(values))
        saves = config["checkpoint"] and config["trainer"]["enable_checkpointing"] is not False
        saves = saves and not config["trainer"]["fast_dev_run"]
        require(saves, "A sweep needs its runs' checkpoints. Leave them on, and unset trainer.fast_dev_run.")
        if self.folds:
            needed = {"data.num_folds", "data.fold"}
            require(needed.isdisjoint(values), "--folds sets data.num_folds and data.fold. Do not vary them.")
            require(
                needed <= flatten(config).keys(),
                "--folds needs a data module that takes num_folds and fold. Add those, or use --seeds.",
            )
        return config

    def _add(self, values: Values) -> None:
        self.trials.append(trial := Trial(len(self.trials), values))
        begun = plan.begun_runs(self.folder, trial.name)
        try:
            trial.config = self._run_config(values)
        except UserError as error:  # a search has drawn values that do not go together
            require(not begun, f"{trial.name} cannot be continued: {error}")
            trial.error = str(error)
            return
        first = trial.config["seed_everything"]
        for seed in range(first, first + self.seeds):
            for fold in range(self.folds) if self.folds else [None]:
                name = f"seed_{seed}" if fold is None else f"fold_{fold}_seed_{seed}"
                trial.runs[self.folder / trial.name / name] = fold, seed
        self._require_same(trial, begun)

    def _draw(self, seed: int, at_once: int) -> None:
        """As many trials as keep the devices busy."""
        earlier = [(trial.values, trial.merit(self.goal)) for trial in self.trials]
        for number in range(len(earlier), min(len(earlier) + at_once, self.budget or 0)):
            self._add(draw(self.space, earlier, seed * 100_003 + number))

    def _jobs(self) -> Iterator[Job]:
        for trial in self.trials:
            reads = self.inputs.paths(trial.config) if self.cluster and not trial.error else []
            for run, (fold, seed) in trial.runs.items():
                if not trial.error and not has_ended(run):
                    own: Keys = [("seed_everything", seed), *([("data.fold", fold)] if self.folds else [])]
                    yield Job(trial.number, run, [*trial.config.items(), *own], reads)

    # The folder's record.

    def _terms(self, first: Values) -> plan.Settings:
        """What decides which runs there are. Each run keeps its own config."""
        varied = str(dict(sorted(self.space.items()))) if self.budget else sorted(self.space)
        seed = self._config_of(first)["seed_everything"]
        return {"--vary": varied, "--folds": self.folds, "seed_everything": seed}

    def _write_plan(self, unfinished: bool) -> None:
        trials = [trial.values for trial in self.trials]
        plan.write_plan(self.folder, self._terms(trials[0]), trials, unfinished)

    def _earlier_trials(self) -> list[Values]:
        terms, trials = plan.read_plan(self.folder)
        if trials:
            plan.require_same_terms(self.folder, terms, self._terms(trials[0]))
        return trials

    def _require_same(self, trial: Trial, begun: list[Path]) -> None:
        """Runs that have begun are not repeated, so they must be what this command would start."""
        own = ["seed_everything", "data.fold"] if self.folds else ["seed_everything"]
        for run in begun:
            plan.require_same_config(run, trial.config, own)
        if begun:
            self.inputs.require_same(trial)
        else:
            self.inputs.note(trial)

    # Running, and saying what came of it.

    def _train(self, workers: Runner) -> None:
        if not self.trials:
            return
        self._write_plan(unfinished=True)
        self.inputs.save()
        for run in (run for trial in self.trials for run in trial.runs if has_ended(run)):
            self.goal = self.goal or Goal.of(run)
        for job in workers.run(self._jobs()):
            trial = self.trials[job.trial]
            self._note(trial, job)
            if not self._has_result and (trial.error or trial.scores()):
                self._write_results(provisional=True)

    def _note(self, trial: Trial, job: Job) -> None:
        for warning in job.warnings:
            is_about_folds = self.folds and "sweep --folds" in warning
            kind = re.sub(r"[\d.,]+", "", warning)  # each run would give it with numbers of its own
            if kind not in self._warned and not is_about_folds:
                log.warning(f"{job.folder.relative_to(self.folder)}: {warning}")
            self._warned.add(kind)
        if job.error:
            trial.error, result = job.error, f"failed. {job.error}"
        else:
            self.goal = self.goal or Goal.of(job.folder)
            if self.goal and (score := read_summary(job.folder).get(self.goal.monitor)) is not None:
                result = f"{self.goal.monitor} {score:#.4g}"
            else:
                result = trial.error = NO_SCORE
        values = [f"{key}={value}" for key, value in trial.values.items()]
        log.info("  ".join([f"{trial.name}/{job.folder.name}", *values, result]))

    def _write_results(self, provisional: bool = False) -> list[Trial]:
        """Return the trials, the best first. Of equals, the earlier wins."""
        ranked = sorted(self.trials, key=lambda trial: -trial.merit(self.goal))
        report.write_trials(self.folder / "trials.csv", self.trials)
        if self.goal and (best := ranked[0]).merit(self.goal) > -math.inf:
            report.write_hparams(self.folder / "hparams", self.trials, self.goal)
            config: Config = self._config_of(best.values) | {"run_dir": None}
            for key in ("devices", "strategy"):  # each run had one device, however many the sweep had
                del config["trainer"][key]
            write_atomically(self.folder / "best.yaml", to_yaml(config))
            runs = [run.relative_to(self.folder).as_posix() for run in best.runs]
            about = {"trial": best.number, "values": best.values, "monitor": self.goal.monitor, "runs": runs}
            about |= {"provisional": True} if provisional else {}
            write_json(self.folder / "summary.json", best.scores() | about)
        return ranked

    def _conclude(self) -> Run:
        best, *_ = ranked = self._write_results()
        if not self.goal or best.merit(self.goal) == -math.inf:
            raise UserError(f"No trial has a score. {best.name}: {best.error or NO_SCORE}")
        log.info(f"\n{report.as_table(ranked, self.goal)}\n")
        # The seeds of one fold have the same samples.
        warn_of_other_validation({t.name: list(t.runs)[: self.folds or 1] for t in ranked if t.scores()})
        if self.folds and write_out_of_fold(self.folder, best):
            log.info(f"The labels most likely to be wrong are in {self.folder / 'suspects.csv'} and .png.")
        self._write_plan(unfinished=False)
        place = shlex.quote(str(self.folder))
        log.info(f"The best is {best.name}. Next:\n  tensorboard --logdir {place}")
        log.info(f"  {PROGRAM} fit --config {place}/best.yaml")
        return Run(self.folder, read_summary(self.folder))

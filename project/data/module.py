"""What all data modules share: from a root to an index with splits, and from that to loaders."""

import copy
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pytorch_lightning as pl
import torch
from lightning_fabric.utilities import move_data_to_device
from numpy.typing import NDArray
from torch.utils.data import DataLoader

from project.core import ranks
from project.core.checkpoint import data_state, read_checkpoint
from project.core.construct import Recorded
from project.core.errors import (
    SharedError,
    UserError,
    complain,
    mention,
    require,
    require_range,
    some,
    together,
)
from project.core.files import default_cache_dir, expand
from project.core.machine import available_cores
from project.core.roles import Roles
from project.core.seeds import reseed, run_seed
from project.data import checks, labels, splits
from project.data.demo import demo_folder
from project.data.encoder import Encoder
from project.data.fill import FillCaches
from project.data.folders import content_digest
from project.data.gather import CachedArray, keep_resident
from project.data.index import SPLITS, UNASSIGNED, Index, Rows, spread
from project.data.loader import Batches, Sample, make_loader, stack, suitable_workers
from project.data.record import Record, apply_record, hashes, recorded_splits
from project.data.sampler import Draw, EvalBatches, Shard, Sharding, TrainBatches
from project.data.store import CacheJob
from project.spec import BLANK, Batch, DataSpec, InputSpec, LabelKind

log = logging.getLogger(__name__)
STAGE_SPLITS = {"fit": ("train", "val"), "validate": ("val",), "test": ("test",), "predict": ("predict",)}


class DataModule(Recorded, pl.LightningDataModule):
    """A task's data module defines `read` and `load`. Samples come in an order that only the seed decides.

    Args:
        root: A folder or a CSV file; its layout is recognised. Unset, the demo data is used.
        val_root: Validation data that is kept apart from `root`.
        val_fraction: The share of each class that is held out where the data declares no validation split.
        num_folds: Cross-validate: divide the train and val samples into this many folds.
        fold: The fold that is held out, counted from 0.
        split_seed: Seeds the split. It is not the run's seed, so that runs can be compared.
        cache_dir: Where caches and demo data are kept. Unset, it is under `XDG_CACHE_HOME`.
        batch_size: Samples in a batch, for each process.
        num_workers: Loading processes for each training process. Unset, it suits the cores and the device.
        epoch_batches: Makes an epoch this many batches, drawn with replacement.
        balanced: Draws every class equally often, with replacement.
        skip_unreadable: Skips and lists samples that cannot be read, instead of stopping.
        sharding: How processes divide the data, if not all of it among all of them.
        as_tuples: Gives a model that is no `Task` (input, target) batches, with pixels from 0 to 1.
        resident_gb: The largest cache that stays on the device. Unset: a quarter of a GPU's free memory.
        split_from: A run whose samples keep their splits here, so that only new samples are divided.
        label_kind: Each sample has one `class`, any `tags`, `numbers`, or `none`. Also a class attribute.
    """

    demo_name = ""  # with one, the demo is written only once: change it whenever `write_demo` changes
    argument_roles: ClassVar[Roles] = {
        "root": ["path"],
        "val_root": ["path"],
        "cache_dir": ["path", "training"],
        "file_root": ["path"],
        "split_from": ["path", "training"],
        **dict.fromkeys(("augment", "augment_on", "num_workers", "resident_gb"), ("training",)),
        **dict.fromkeys(("val_fraction", "num_folds", "fold", "split_seed"), ("fixed",)),
        **dict.fromkeys(("image_size", "whole_picture", "label_kind", "white_level"), ("fixed",)),
    }
    fixed: tuple[str, ...] = ()  # short for that role
    augment_on: Literal["workers", "device"] = "workers"
    label_kind: LabelKind = "class"
    input_fps: float | None = None  # of the frames that `Predictor` is given in memory
    index: Index
    input_spec: InputSpec
    model_spec: DataSpec  # the data as the model knows it

    def __init__(
        self,
        root: str | None = None,
        val_root: str | None = None,
        val_fraction: float = 0.2,
        num_folds: int | None = None,
        fold: int = 0,
        split_seed: int = 0,
        cache_dir: str | None = None,
        batch_size: int = 32,
        num_workers: int | None = None,
        epoch_batches: int | None = None,
        balanced: bool = False,
        skip_unreadable: bool = False,
        sharding: Sharding | None = None,
        as_tuples: bool = False,
        resident_gb: float | None = None,
        split_from: str | None = None,
        label_kind: LabelKind = "class",
    ) -> None:
        super().__init__()
        require_range("data.val_fraction", val_fraction, 0, 0.5)
        require_range("data.num_folds", num_folds, 2)
        require(num_folds or not fold, "data.fold needs data.num_folds.")
        require_range("data.fold", fold, 0, (num_folds or 1) - 1)
        require_range("data.split_seed", split_seed, 0, 2**32 - 1)
        require_range("data.batch_size", batch_size, 1)
        require_range("data.num_workers", num_workers, 0, 1024)
        require_range("data.epoch_batches", epoch_batches, 1)
        require_range("data.resident_gb", resident_gb, 0)
        if label_kind != "class":  # the default leaves a subclass's attribute alone
            self.label_kind = label_kind
        self.root = expand(root) if root else None
        self.val_root = expand(val_root) if val_root else None
        self.cache_dir = expand(cache_dir) if cache_dir else default_cache_dir()
        self._split_settings = (val_fraction, fold, num_folds, split_seed)
        self.split_from = expand(split_from) if split_from else None
        self.batch_size = self.eval_batch_size = batch_size
        self.num_workers, self.epoch_batches, self.balanced = num_workers, epoch_batches, balanced
        self.skip_unreadable, self.as_tuples, self.resident_gb = skip_unreadable, as_tuples, resident_gb
        self.sharding = sharding or Sharding()
        self.unreadable: dict[int, str] = {}  # the skipped rows that this process has met, with the reasons
        self.loads_quickly = False  # samples come ready from memory, so workers would only cost time
        self._is_resident = False  # the train and val samples are on the device
        self._label_columns: dict[Path, list[str]] = {}  # of each root that has its labels in columns
        self._skipped_earlier: list[str] = []  # the reasons, from before the run was continued
        self._records: list[Record] = []  # of the run that this module continues or scores
        self._trained: list[Record] = []  # of the run whose weights meet these samples in other splits
        self._trained_run = "the run"
        self._scores_everything = self._serves_task = self._differs_from_run = False

    # What a task defines, or may replace.

    def read(self, root: Path) -> Index:
        """List the labelled samples under `root`, with their splits and groups if it declares any."""
        raise NotImplementedError

    def load(self, row: int, training: bool) -> Sample:
        """One sample's `input` and `target`. Python's, NumPy's and torch's generators are seeded for it.

        Raise `UnreadableError` for a file that cannot be read.
        """
        raise NotImplementedError

    def collate(self, samples: list[Sample]) -> Batch:
        return stack(samples, whole=self.model_spec.label_kind == "none")

    def load_batch(self, rows: Rows, draw: Draw) -> Batch | None:
        """What `load` and `collate` would give, if it can be had at once, as from a cache."""
        return None

    def augment_batch(self, batch: Batch, device: torch.device) -> Batch:
        """With `augment_on` at `device`: move a training batch there and change it. Generators are seeded."""
        return batch

    def loading_remedies(self) -> list[str]:
        """The settings that would shorten the wait for batches, the likeliest first."""
        more = suitable_workers(self._device(), self._processes())
        is_few = not (self.loads_quickly or self._is_resident) and self.workers() < more
        return [f"--data.num_workers {more}"] if is_few else []

    def read_inputs(self, path: Path) -> Index:
        """List the samples to predict."""
        return self.read(path).unlabelled()

    def write_input(self, sample: object, stem: Path) -> Path:
        """Write a sample that `Predictor` was given in memory as a file that `read_inputs` can list."""
        raise UserError(f"{type(self).__name__} takes paths, not a {type(sample).__name__}.")

    def make_spec(self) -> DataSpec:
        counts = self.count_classes(self.index.rows("train")).tolist()
        spec = DataSpec(self.index.classes, class_counts=counts, **self.configured_spec())
        return labels.with_statistics(spec, self.label_kind, self.index)

    def configured_spec(self) -> dict[str, Any]:
        """The fields of the spec that come from this module's arguments, not from its files."""
        return {}

    def default_input_spec(self) -> InputSpec:
        """The preprocessing for a model that asks for none."""
        spec = self.spec
        return InputSpec(spec.size or (224, 224), None if spec.whole_picture else 1.0, fps=spec.fps or 8.0)

    def count_classes(self, rows: Rows) -> Rows:
        if self.index.values is not None:
            is_tags = self.label_kind == "tags"
            return self.index.tags[rows].sum(0) if is_tags else np.full(len(self.index.classes), len(rows))
        numbers = self.index.labels[rows]
        return np.bincount(numbers[numbers != BLANK], minlength=len(self.index.classes))

    def label_hashes(self) -> Rows:
        """A number for each sample that changes with its label."""
        if self.index.values is not None:
            return hashes(list(map(os.fsencode, self.index.all_labels())))
        return hashes([*map(os.fsencode, self.index.classes), b""])[self.index.labels]

    def train_rows(self) -> Rows:
        """What an epoch draws from, in ascending order. A row may stand several times."""
        return self.index.rows("train")

    def write_demo(self, folder: Path) -> None:
        raise UserError("Name your data with --data.root.")

    def demo_root(self, folder: Path) -> Path:
        return folder

    def probe(self, stage: str) -> None:
        """Look at the files, as far as that is cheap, so that a bad one is found before training."""

    def inspect(self, row: int) -> tuple[dict[str, float], torch.Tensor | None]:
        """For `check`: read all of a sample. Return its sizes by name, and an image of it, if any."""
        self.load(row, training=False)
        return {}, None

    def digest(self, row: int) -> bytes | None:
        """For `check`: equal for samples whose files are identical."""
        return content_digest(self.index.path(row))

    def embed(self, rows: Rows) -> torch.Tensor | None:
        """(N, D) features by which near-twins are found, if they can be had cheaply, as from a cache."""
        return None

    def cache_jobs(self, rows: Rows, encoder: Encoder | None) -> Iterable[CacheJob]:
        """What should be cached before `rows` are served. `encoder` is the model's frozen part, if any."""
        return ()

    # From files to an index.

    @cached_property
    def spec(self) -> DataSpec:
        spec = self.make_spec()
        is_bare = self.label_kind == "none" or (spec.label_kind == "class" and not spec.classes)
        return replace(spec, label_kind="none") if is_bare else spec

    def setup(self, stage: str) -> None:
        if not hasattr(self, "index"):
            with together():
                self.index = self._read_roots()
            if stage == "fit" and self.label_kind == "class":
                labels.warn_of_other_kind(self.index)
            self._split(stage)
            with together():
                self.probe(stage)
            if stage == "fit":
                self._check_for_training()
        if stage != "fit":
            self._require_split(STAGE_SPLITS[stage][0])
        elif len(set(ranks.gather(tuple(self.spec.classes)))) > 1:
            raise SharedError("The machines' data have different classes. Each needs samples of every class.")

    def use_inputs(self, *paths: str | Path) -> None:
        """Make files, folders or tables the samples to predict. The training data is not touched."""
        self._use([self.read_inputs(expand(path)) for path in paths])

    def copies_for(self, paths: Sequence[Path]) -> Iterator[Self]:
        """Copies that `use_inputs`, in order: one for each run of paths that are opened in the same way."""
        copies = [copy.copy(self) for _ in paths]
        for own, path in zip(copies, paths, strict=True):
            own.unreadable = {}
            own.index = own.read_inputs(path)
        for _, group in groupby(copies, lambda own: (type(vars(own).get("source")), set(own.index.columns))):
            alike = list(group)
            alike[-1]._use([own.index for own in alike])
            yield alike[-1]

    def _use(self, indices: Sequence[Index]) -> None:
        self.index = indices[0].join(*indices[1:])
        self.index.splits[:] = SPLITS.index("predict")
        self.skip_unreadable, self.unreadable = True, {}
        self.probe("predict")

    def score_everything(self, state_dict: dict[str, Any] | None = None) -> None:
        """Evaluate all of a root that declares no splits, with the weights of the run that has this state."""
        self._scores_everything, self._trained = True, Record.all_in(state_dict or {})

    def keep_splits(self, state_dict: dict[str, Any], run: str) -> None:
        """A new run starts from the weights of another, whose samples must not change sides."""
        self._trained, self._trained_run = Record.all_in(state_dict), run

    def _split(self, stage: str) -> None:
        if self._records:
            self._follow_record(stage)
            return
        trained = recorded_splits(self.index, self._trained)
        if not self._scores_everything:
            splits.assign_splits(self.index, *self._split_settings, self._earlier_splits(trained))
        elif not self.val_root:
            self.index.splits[self.index.splits == UNASSIGNED] = SPLITS.index(STAGE_SPLITS[stage][0])
        splits.warn_of_leak(self.index, trained, self._trained_run)

    def _earlier_splits(self, trained: NDArray[np.int8]) -> NDArray[np.int8]:
        if not self.split_from:
            return trained
        require(self.split_from.exists(), f"data.split_from: there is no run {self.split_from}.")
        asked = recorded_splits(self.index, Record.all_in(data_state(read_checkpoint(self.split_from))))
        require(
            (asked != UNASSIGNED).any(),
            f"data.split_from: {self.split_from} has none of these samples, which are known by their paths.",
        )
        require(not self._split_settings[2], "data.split_from and data.num_folds both split. Unset one.")
        return np.where(asked == UNASSIGNED, trained, asked)

    def _follow_record(self, stage: str) -> None:
        before = self._count_all()
        self.index, record, self._differs_from_run = apply_record(
            self.index, self.label_hashes(), self._records
        )
        # A class that only the new samples have is left out with them.
        counts = zip(self.index.classes, before, self._count_all(), strict=True)
        self.index = self.index.with_classes([name for name, was, now in counts if now or not was])
        if record.labels is not None or self.sharding.same_files_everywhere:  # it is this machine's record
            for split in STAGE_SPLITS[stage]:
                if gone := record.lost(self.index, split):
                    log.warning(f"{gone} of the run's {split} samples are gone, so results will differ.")

    def _count_all(self) -> Rows:
        return self.count_classes(np.arange(len(self.index)))

    def _read_roots(self) -> Index:
        index = self._read_root(self.root or self._demo(), "data.root")
        if self.val_root:
            held_out = self._read_root(self.val_root, "data.val_root")
            if index.values is not None or held_out.values is not None:  # texts are read together, alike
                index, held_out = (self.as_kind(part) for part in (index, held_out))
            if self.label_kind == "numbers" and index.values is not None:
                labels.require_same_numbers(held_out.classes, index.classes, self.val_root)
            index = splits.with_validation_set(index, held_out)
        return self.as_kind(index)

    def as_kind(self, index: Index) -> Index:
        return labels.as_kind(index, self.label_kind)

    def _read_root(self, root: Path, key: str) -> Index:
        require(root.exists(), f"{key}: there is no file or folder {root}.")
        index = self.read(root)
        if index.values is not None:
            self._label_columns = self._label_columns | {root: index.classes}
        return index

    def _demo(self) -> Path:
        # An inherited name belongs to the inherited demo.
        owners = [vars(self), *map(vars, type(self).__mro__)]
        name = next(own for own in owners if own.keys() & {"demo_name", "write_demo"}).get("demo_name")
        folder = demo_folder(self.cache_dir / "demo", name, self.write_demo)
        log.info(f"Using the demo data in {folder}. Name your own with --data.root.")
        return self.demo_root(folder)

    def _require_split(self, split: str) -> None:
        if not len(self.index.rows(split)) and self.sharding.same_files_everywhere:
            raise UserError(
                f"{self.index.roots[0]} has no {split} split. Give it a {split} folder, or {split} rows in a "
                "split column, or name other data with --data.root."
            )

    def _check_for_training(self) -> None:
        self._require_split("train")
        classes = self.spec.classes
        if self.label_kind in ("tags", "numbers"):
            checks.require_variety(self.index)
        elif len(classes) < 2 and self.spec.label_kind != "none":
            complain(f"{self.index.roots[0]} has only the class {some(classes)}. At least two are needed.")
        require(
            not self.balanced or self.spec.label_kind in ("class", "tags"),
            "data.balanced needs classes or tags. Unset it.",
        )
        train = self.count_classes(self.index.rows("train"))
        if self.sharding.same_files_everywhere:
            checks.require_learnable(self.index, train, self.count_classes(self.index.rows("val")))
        checks.warn_of_odd_classes(self.index.classes, train, self._count_all())
        checks.warn_of_shared_groups(self.index)
        _, fold, folds, _ = self._split_settings
        if folds:
            log.warning(
                f"This run is only fold {fold} of {folds}, and the others may score differently."
                f" To train them all, use sweep --folds {folds}."
            )

    # From the index to batches.

    def serve(self, model_spec: DataSpec, input_spec: InputSpec) -> None:
        """Learn what the model needs, and match our classes to its own by name."""
        self.model_spec, self.input_spec, self._serves_task = model_spec, input_spec, True
        self._is_resident = False
        if self.index.classes or (self.label_kind == "none" and not self.count("predict")):
            labels.require_same_kind(self.index, self.label_kind, model_spec)
            labels.require_tag_columns(self._label_columns, model_spec)
        self.class_ids = labels.class_ids(self.index, model_spec, self._count_all)

    def target(self, row: int) -> int | torch.Tensor:
        """A sample's label, as the model numbers its classes; or its tags or numbers, in its order."""
        if self.index.values is None:
            return int(self.class_ids[self.index.labels[row]])
        return self.targets(np.array([row]))[0]

    def targets(self, rows: Rows) -> torch.Tensor:
        if self.index.values is None:
            return torch.from_numpy(self.class_ids[self.index.labels[rows]])
        values = spread(self.index.values[rows], self.class_ids[:-1], len(self.model_spec.classes))
        return torch.from_numpy(values.astype(np.float32))

    def serve_any_model(self) -> None:
        """Unless a `Task` has said what it needs, serve our own classes and the default preprocessing."""
        if not hasattr(self, "model_spec"):
            self.serve(self.spec, self.default_input_spec())
            self._serves_task = False

    def train_dataloader(self) -> DataLoader[Batch]:
        require(
            not (self.trainer and self.trainer.overfit_batches),  # type: ignore[attr-defined]
            "trainer.overfit_batches would replace this data module's sampler. Train on a small folder.",
        )
        self.serve_any_model()
        rows, shard, chances = self.train_rows(), self._shard(), None
        self.limit_batch_size(shard.size)
        if self.balanced:
            _, classes, counts = np.unique(self.index.labels[rows], return_inverse=True, return_counts=True)
            chances = 1 / (counts[classes] * len(counts))
        draws = TrainBatches(rows, self.batch_size, run_seed(), shard, self.epoch_batches, chances)
        draws.set_epoch(self.trainer.current_epoch if self.trainer else 0)  # Lightning starts workers sooner
        return self._loader("train", draws, stand_ins=rows if self.skip_unreadable else None)

    def val_dataloader(self) -> DataLoader[Batch] | list[DataLoader[Batch]]:
        return self.eval_loader("val") if ranks.anyone(self.count("val")) else []

    def test_dataloader(self) -> DataLoader[Batch]:
        return self.eval_loader("test")

    def predict_dataloader(self) -> DataLoader[Batch]:
        return self.eval_loader("predict")

    def eval_loader(self, split: str) -> DataLoader[Batch]:
        self.serve_any_model()
        draws = EvalBatches(
            self.index.rows(split), self.eval_batch_size, self._shard(), not self._serves_task
        )
        return self._loader(split, draws)

    def _loader(
        self, split: str, draws: TrainBatches | EvalBatches, stand_ins: Rows | None = None
    ) -> DataLoader[Batch]:
        if self.trainer:
            draws.stretch(ranks.maximum(len(draws)))
        load = partial(self.load, training=isinstance(draws, TrainBatches))
        batches = Batches(
            load, self.collate, self._receive, stand_ins, self.load_batch if self._gathers() else None
        )
        if self._is_resident and split in STAGE_SPLITS["fit"]:
            return make_loader(batches, draws, workers=0)
        workers = self.num_workers
        if workers is None:
            workers = 0 if self.loads_quickly else min(self.workers(), len(draws))
        return make_loader(batches, draws, workers, pin=self._device().type == "cuda", persistent=True)

    def _gathers(self) -> bool:
        """Whether `load_batch` may be used: not if a subclass has changed what it stands for."""
        hooks = {"load_batch", "load", "collate", "target"}
        return "load_batch" in next(vars(cls) for cls in type(self).__mro__ if hooks & vars(cls).keys())

    def keep_resident(self, arrays: Sequence[CachedArray]) -> bool:
        """Keep the arrays that `load_batch` trains and validates from on the device, if they fit."""
        self._is_resident = self._gathers() and keep_resident(arrays, self._device(), self.resident_gb)
        return self._is_resident

    def _receive(self, batch: Batch) -> object:
        self.report_problems(batch)
        if (seed := batch.pop("seed")) is not None and self.augment_on == "device":
            reseed(seed, self._device())
            batch = self.augment_batch(batch, self._device())
        if self._serves_task or not self.as_tuples:
            return batch
        inputs = batch["input"]
        return inputs / 255 if inputs.dtype == torch.uint8 else inputs, batch.get("target")

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        moved = batch if device.type == "cpu" else move_data_to_device(batch, device)
        # Row numbers stay behind: reading them back from a GPU would make the host wait.
        return moved | {"index": batch["index"]} if isinstance(batch, dict) else moved

    def workers(self) -> int:
        if self.num_workers is not None:
            return self.num_workers
        return suitable_workers(self._device(), self._processes()) if self.trainer else 0

    def idle_workers(self, shares: int) -> int:
        """For work that runs beside no model, and is worth dividing into so many shares."""
        workers = min(available_cores(self._processes()), shares)
        return (workers if workers > 1 else 0) if self.num_workers is None else self.num_workers

    def _processes(self) -> int:
        return self.trainer.num_devices if self.trainer else 1

    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    def _shard(self) -> Shard:
        return self.sharding.shard(self.trainer) if self.trainer else Shard()

    def report_problems(self, batch: Batch) -> None:
        """Raise or note what went wrong while a batch was loaded."""
        require("error" not in batch, batch.get("error", ""))
        for row, reason in batch["unreadable"].items():
            self.note_unreadable(row, reason)

    def note_unreadable(self, row: int, reason: str) -> None:
        if not self.skip_unreadable:
            complain(f"{reason} Mend or remove it, or set --data.skip_unreadable true.")
        elif row not in self.unreadable:
            mention(reason, self.unreadable.values())
        self.unreadable.setdefault(row, reason)

    # What a run asks; see core/protocols.py.

    def count(self, split: str) -> int:
        return len(self.index.rows(split))

    def sample_name(self, row: int) -> str:
        return self.index.shown(row)

    def differs_from_run(self) -> bool:
        return self._differs_from_run

    def split_table(self) -> str:
        return splits.as_table(self.index)

    def skipped(self) -> list[str]:
        """Why samples were skipped, on all processes, which must call this together."""
        met = {reason for part in ranks.gather(self.unreadable) for reason in part.values()}
        return sorted({*met, *self._skipped_earlier})

    def limit_batch_size(self, processes: int = 1) -> None:
        self.serve_any_model()
        count = len(self.train_rows())
        if not self.epoch_batches and (most := max(count // processes, 1)) < self.batch_size:
            log.info(f"There are {count} training samples, so a batch holds {most}, not {self.batch_size}.")
            self.batch_size = most

    def fit_callbacks(self) -> list[pl.Callback]:
        return [FillCaches()]

    def fit_cache_jobs(self, encoder: Encoder | None) -> Iterable[CacheJob]:
        self.serve_any_model()
        return self.cache_jobs(self.stage_rows("fit"), encoder)

    def stage_rows(self, stage: str) -> Rows:
        return np.concatenate([self.index.rows(split) for split in STAGE_SPLITS[stage]])

    def start_lines(self) -> dict[str, str]:
        self.serve_any_model()
        counts = [f"{self.count(split):,} {split}" for split in SPLITS[:3] if self.count(split)]
        classes = self.model_spec.classes
        title = self.label_kind.title() if self.label_kind in ("tags", "numbers") else "Classes"
        lines = {"Samples": ", ".join(counts)}
        if classes:
            lines[title] = f"{len(classes)}: {some(classes, 12)}"
        if not (self._serves_task or self.as_tuples):
            lines["Batches"] = "dicts with `input` and `target`; for (x, y), set --data.as_tuples true"
        return lines

    def state_dict(self) -> dict[str, Any]:
        return {"records": self._own_records, "roots": self._roots(), "skipped": self.skipped()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take up a run's samples and splits, unless its checkpoint is only to be scored on other data."""
        stage = self.trainer.state.fn.value if self.trainer and self.trainer.state.fn else "fit"
        if stage == "fit":
            self._skipped_earlier = state_dict.get("skipped", [])
        elif stage == "predict" or state_dict.get("roots") != self._roots():
            return
        records, earlier = Record.all_in(state_dict), self._records
        self._records = records
        if records and records != earlier and hasattr(self, "index"):  # `setup` knew nothing of the run
            for name in ("index", "spec", "_own_records"):
                vars(self).pop(name, None)
            self.unreadable, served = {}, vars(self).pop("model_spec", None)
            self.setup(stage)
            if self._serves_task:
                self.serve(served, self.input_spec)

    def _roots(self) -> list[str]:
        return [os.path.realpath(root) for root in (self.root, self.val_root) if root]

    @cached_property
    def _own_records(self) -> list[dict[str, Any]]:
        own = Record.of(self.index, self.label_hashes()).to_state()
        if self.sharding.same_files_everywhere or not self.trainer:
            return [own]
        return ranks.gather(own)[:: self.trainer.num_devices]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"trainer": None}  # workers that are spawned get a copy of this module

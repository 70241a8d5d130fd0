"""What all data modules share: from a root to an index with splits, and from labels to a model's classes."""

import hashlib
import logging
import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from project.core import ranks
from project.core.errors import SharedError, UserError, complain, require, require_range, some
from project.core.files import atomic_folder, default_cache_dir, expand, reading
from project.core.text import plain_label
from project.data import splits
from project.data.folders import entries
from project.data.index import SPLITS, UNASSIGNED, Index, Rows
from project.data.record import Record, apply_record, hashes
from project.data.serving import ServingModule
from project.data.store import CacheJob, Encoder
from project.spec import BLANK, DataSpec, InputSpec

log = logging.getLogger(__name__)
STAGE_SPLITS = {"fit": ("train", "val"), "validate": ("val",), "test": ("test",), "predict": ("predict",)}


def stored_state(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """The data module's state in a checkpoint. Lightning files it under the class's name."""
    return checkpoint.get(checkpoint["data"]["class_path"].rpartition(".")[2], {})


class DataModule(ServingModule):
    """A task's data module defines `read` and `load`. It may replace `read_inputs` and `make_spec`.

    Args:
        root: A folder or a CSV file; its layout is recognised. Unset, the demo data is used.
        val_root: Validation data that is kept apart from `root`.
        val_fraction: The share of each class that is held out where the data declares no validation split.
        num_folds: Cross-validate: divide the train and val samples into this many folds.
        fold: The fold that is held out, counted from 0.
        split_seed: Seeds the split. It is not the run's seed, so that runs can be compared.
        cache_dir: Where caches and demo data are kept. Unset, it is under `XDG_CACHE_HOME`.
    """

    demo_name = ""  # the folder of the demo data; change it whenever `write_demo` changes
    # Arguments that a continued run cannot change.
    fixed: tuple[str, ...] = (
        "val_fraction",
        "num_folds",
        "fold",
        "split_seed",
        "image_size",
        "whole_picture",
    )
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
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_range("data.val_fraction", val_fraction, 0, 0.5)
        require_range("data.num_folds", num_folds, 2)
        require(num_folds or not fold, "data.fold needs data.num_folds.")
        require_range("data.fold", fold, 0, (num_folds or 1) - 1)
        require_range("data.split_seed", split_seed, 0, 2**32 - 1)
        self.root = expand(root) if root else None
        self.val_root = expand(val_root) if val_root else None
        self.cache_dir = expand(cache_dir) if cache_dir else default_cache_dir()
        self._split_settings = (val_fraction, fold, num_folds, split_seed)
        self._records: list[Record] = []  # of the run that this module continues or scores
        self.evaluate_all = False  # set it to score all of a root that declares no splits
        for name in ("root", "val_root", "cache_dir"):  # a checkpoint may be used from another folder
            if self._arguments.get(name):
                self._arguments[name] = os.path.abspath(getattr(self, name))

    def read(self, root: Path) -> Index:
        """List the labelled samples under `root`, with their splits and groups if it declares any."""
        raise NotImplementedError

    def read_inputs(self, path: Path) -> Index:
        """List the samples to predict."""
        return self.read(path).unlabelled()

    def make_spec(self) -> DataSpec:
        counts = self.count_classes(self.index.rows("train")).tolist()
        return DataSpec(self.index.classes, class_counts=counts, **self.configured_spec())

    def configured_spec(self) -> dict[str, Any]:
        """The fields of the spec that come from this module's arguments, not from its files."""
        return {}

    def count_classes(self, rows: Rows) -> Rows:
        labels = self.index.labels[rows]
        return np.bincount(labels[labels != BLANK], minlength=len(self.index.classes))

    def label_hashes(self) -> Rows:
        """A number for each sample that changes with its label."""
        return hashes([*map(os.fsencode, self.index.classes), b""])[self.index.labels]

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
        path, digest = self.index.path(row), hashlib.blake2b()
        files = (
            [Path(e.path) for e in entries(path) if e.is_file()] if path.is_dir() else [path] * path.is_file()
        )
        for file in files:
            with reading(file), file.open("rb") as content:
                digest.update(hashlib.file_digest(content, "sha1").digest())
        return digest.digest() if files else None

    def cache_jobs(self, rows: Rows, encoder: Encoder | None) -> Iterable[CacheJob]:
        """What should be cached before `rows` are served. `encoder` is the model's frozen part, if any."""
        return ()

    @cached_property
    def spec(self) -> DataSpec:
        return self.make_spec()

    def setup(self, stage: str) -> None:
        if not hasattr(self, "index"):
            self.index = self._read_roots()
            self._split(stage)
            self.probe(stage)
            if stage == "fit":
                self._check_for_training()
        if stage != "fit":
            self._require_split(STAGE_SPLITS[stage][0])
        elif len(set(ranks.gather(tuple(self.spec.classes)))) > 1:
            raise SharedError("The machines' data have different classes. Each needs samples of every class.")

    def use_inputs(self, path: str | Path) -> None:
        """Make a file, a folder or a table the samples to predict. The training data is not touched."""
        self.index = self.read_inputs(expand(path))
        self.index.splits[:] = SPLITS.index("predict")
        self.skip_unreadable, self.unreadable = True, {}
        self.probe("predict")

    def stage_rows(self, stage: str) -> Rows:
        return np.concatenate([self.index.rows(split) for split in STAGE_SPLITS[stage]])

    def serve(self, model_spec: DataSpec, input_spec: InputSpec) -> None:
        """Learn what the model needs, and match our classes to its own by name."""
        self.model_spec, self.input_spec = model_spec, input_spec
        ours = self.index.classes
        exact = {name: number for number, name in enumerate(model_spec.classes)}
        # A checkpoint may spell a class with a no-break space, which the readers make an ordinary one.
        known = model_spec.aliases | {plain_label(name): number for name, number in exact.items()} | exact
        numbers = [known.get(name, BLANK) for name in ours]
        self.class_ids = np.array([*numbers, BLANK])  # so that BLANK maps to itself
        if BLANK in numbers:
            present = self.count_classes(np.arange(len(self.index))) > 0
            unknown = [name for name, used in zip(ours, present, strict=True) if used and name not in known]
            require(
                not unknown,
                f"The model does not know the classes {some(unknown)} of {self.index.roots[0]}. "
                f"It knows {some(model_spec.classes)}.",
            )

    def target(self, row: int) -> int:
        """A sample's label, as the model numbers its classes."""
        return int(self.class_ids[self.index.labels[row]])

    def state_dict(self) -> dict[str, Any]:
        return {"records": self._own_records, "roots": self._roots(), "skipped": self.skipped()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take up a run's samples and splits, unless its checkpoint is only to be scored on other data."""
        stage = self.trainer.state.fn.value if self.trainer and self.trainer.state.fn else None
        if stage == "fit":
            self.skipped_earlier = state_dict.get("skipped", [])
        if self._records or (stage not in (None, "fit") and state_dict.get("roots") != self._roots()):
            return
        self._records = Record.all_in(state_dict)
        if stage and self._records and not len(self.index.rows("predict")):
            # Lightning has called `setup` already, which knew nothing of the run.
            for name in ("index", "spec", "_own_records"):
                vars(self).pop(name, None)
            self.unreadable = {}
            self.setup(stage)
            if hasattr(self, "model_spec"):
                self.serve(self.model_spec, self.input_spec)

    def _roots(self) -> list[str]:
        return [os.path.realpath(root) for root in (self.root, self.val_root) if root]

    @cached_property
    def _own_records(self) -> list[dict[str, Any]]:
        own = Record.of(self.index, self.label_hashes()).to_state()
        if self.sharding.same_files_everywhere or not self.trainer:
            return [own]
        return ranks.gather(own)[:: self.trainer.num_devices]

    def _read_roots(self) -> Index:
        index = self._read_root(self.root or self._demo(), "data.root")
        if self.val_root:
            held_out = self._read_root(self.val_root, "data.val_root")
            if len(held_out.rows("val")):
                held_out = held_out.take(held_out.rows("val"))
            require(
                held_out.columns.keys() == index.columns.keys(), "data.val_root needs data.root's layout."
            )
            if replaced := len(index.rows("val")):
                log.info(f"data.val_root replaces the {replaced} validation samples of data.root.")
            held_out.splits[:] = splits.VAL
            index = index.take(index.splits != splits.VAL).join(held_out)
        return index

    def _split(self, stage: str) -> None:
        if self._records:
            self._follow_record(stage)
        elif not self.evaluate_all:
            splits.assign_splits(self.index, *self._split_settings)
        elif not self.val_root:
            self.index.splits[self.index.splits == UNASSIGNED] = SPLITS.index(STAGE_SPLITS[stage][0])

    def _follow_record(self, stage: str) -> None:
        before = self.count_classes(np.arange(len(self.index)))
        self.index, record = apply_record(self.index, self.label_hashes(), self._records)
        # A class that only the new samples have is left out with them.
        counts = zip(self.index.classes, before, self.count_classes(np.arange(len(self.index))), strict=True)
        self.index = self.index.with_classes([name for name, was, now in counts if now or not was])
        is_own = record.labels is not None or self.sharding.same_files_everywhere
        for split in STAGE_SPLITS[stage] if is_own else ():
            if gone := int((record.splits == SPLITS.index(split)).sum()) - len(self.index.rows(split)):
                log.warning(f"{gone} of the run's {split} samples are gone, so results will differ.")

    def _read_root(self, root: Path, key: str) -> Index:
        require(root.exists(), f"{key}: there is no file or folder {root}.")
        return self.read(root)

    def _demo(self) -> Path:
        folder = self.cache_dir / "demo" / self.demo_name
        if not self.demo_name or not folder.exists():
            with atomic_folder(folder) as draft:
                self.write_demo(draft)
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
        if len(classes) < 2:
            complain(f"{self.index.roots[0]} has only the class {some(classes)}. At least two are needed.")
        train = self.count_classes(self.index.rows("train"))
        splits.warn_of_odd_classes(self.index.classes, train, self.count_classes(np.arange(len(self.index))))
        if leaking := splits.shared_groups(self.index):
            log.warning(
                f"These groups are in more than one split, which flatters the scores: {some(leaking)}."
            )

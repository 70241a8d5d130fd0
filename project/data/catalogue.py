"""Which samples a data module has: from its roots to an index with splits, and a run's record of them."""

import logging
import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
import pytorch_lightning as pl
from numpy.typing import NDArray

from project.core import ranks
from project.core.checkpoint import data_state, read_checkpoint
from project.core.errors import SharedError, complain, mention, require, require_range, some, together
from project.data import checks, labels, splits
from project.data.demo import HasDemo, demo_root
from project.data.index import SPLITS, STAGE_SPLITS, UNASSIGNED, Index, Rows
from project.data.record import Record, apply_record, recorded_splits
from project.data.sampler import Sharding
from project.data.sources.source import TableSettings
from project.spec import DataSpec, LabelKind

log = logging.getLogger(__name__)


class Lister(HasDemo, Protocol):
    """What a catalogue needs of its data module."""

    root: Path | None
    val_root: Path | None
    label_kind: LabelKind
    balanced: bool
    skip_unreadable: bool
    unreadable: dict[int, str]
    sharding: Sharding
    trainer: pl.Trainer | None
    index: Index

    @property
    def spec(self) -> DataSpec: ...
    def read(self, root: Path) -> Index: ...
    def as_kind(self, index: Index) -> Index: ...
    def probe(self, stage: str) -> None: ...
    def count_classes(self, rows: Rows) -> Rows: ...
    def label_hashes(self) -> Rows: ...


@dataclass(eq=False)
class Catalogue:
    """Makes a data module's `index`, with the samples and splits of a run if it is told of one."""

    data: Lister
    val_fraction: float
    num_folds: int | None
    fold: int
    split_seed: int
    split_from: Path | Literal[False] | None
    val_min_per_class: int = 0
    records: list[Record] = field(default_factory=list)  # of the run that is continued or scored
    differs_from_run: bool = False
    _label_columns: dict[Path, list[str]] = field(default_factory=dict)  # of the roots that have several
    _skipped_earlier: list[str] = field(default_factory=list)  # the reasons, from before the run went on
    _trained: list[Record] = field(default_factory=list)  # of a run whose weights meet these samples
    _trained_run: str = "the run"
    _scores_everything: bool = False

    def __post_init__(self) -> None:
        require_range("data.val_fraction", self.val_fraction, 0, 0.5)
        require_range("data.val_min_per_class", self.val_min_per_class, 0)
        require_range("data.num_folds", self.num_folds, 2)
        require(self.num_folds or not self.fold, "data.fold needs data.num_folds.")
        require_range("data.fold", self.fold, 0, (self.num_folds or 1) - 1)
        require_range("data.split_seed", self.split_seed, 0, 2**32 - 1)

    def prepare(self, stage: str) -> None:
        """Read and split the samples, unless that is done, and refuse what the stage cannot use."""
        data = self.data
        if not hasattr(data, "index"):
            with together():
                data.index = self._read_roots()
            if stage == "fit" and data.label_kind == "class":
                labels.warn_of_other_kind(data.index)
            self._split(stage)
            with together():
                data.probe(stage)
            if stage == "fit":
                self._check_for_training()
        if stage != "fit":
            self._require_split(STAGE_SPLITS[stage][0])
        elif len(set(ranks.gather(tuple(data.spec.classes)))) > 1:
            raise SharedError("The machines' data have different classes. Each needs samples of every class.")

    def use_inputs(self, first: Index, *others: Index) -> None:
        """Make these the samples to predict."""
        self.data.index = first.join(*others)
        self.data.index.splits[:] = SPLITS.index("predict")
        self.data.skip_unreadable, self.data.unreadable = True, {}
        self.data.probe("predict")

    def inform(self, tables: TableSettings) -> TableSettings:
        """Tell the readers of tables about the run, and where to report a row that has no file."""
        return replace(tables, report_missing=self.note_missing, records=self.records)

    def class_ids(self, model: DataSpec) -> Rows:
        """Match the index's classes to a model's by name, or refuse that model."""
        index, kind = self.data.index, self.data.label_kind
        if index.classes or (kind == "none" and not len(index.rows("predict"))):
            labels.require_same_kind(index, kind, model)
            labels.require_tag_columns(self._label_columns, model)
        return labels.class_ids(index, model, self._count_all)

    def _count_all(self) -> Rows:
        return self.data.count_classes(np.arange(len(self.data.index)))

    def split_table(self) -> str:
        return splits.as_table(self.data.index)

    def start_lines(self, classes: list[str]) -> dict[str, str]:
        counts = {split: len(self.data.index.rows(split)) for split in SPLITS[:3]}
        lines = {"Samples": ", ".join(f"{count:,} {split}" for split, count in counts.items() if count)}
        title = {"tags": "Tags", "numbers": "Numbers"}.get(self.data.label_kind, "Classes")
        return lines | ({title: f"{len(classes)}: {some(classes, 12)}"} if classes else {})

    def _read_roots(self) -> Index:
        data = self.data
        index = self._read_root(data.root or demo_root(data), "data.root")
        if data.val_root:
            held_out = self._read_root(data.val_root, "data.val_root")
            if index.values is not None or held_out.values is not None:  # texts are read together, alike
                index, held_out = data.as_kind(index), data.as_kind(held_out)
            if data.label_kind == "numbers" and index.values is not None:
                labels.require_same_numbers(held_out.classes, index.classes, data.val_root)
            index = splits.with_validation_set(index, held_out)
        return data.as_kind(index)

    def _read_root(self, root: Path, key: str) -> Index:
        require(root.exists(), f"{key}: there is no file or folder {root}.")
        index = self.data.read(root)
        if index.values is not None:
            self._label_columns = self._label_columns | {root: index.classes}
        return index

    def _split(self, stage: str) -> None:
        if self.records:
            self._follow_record(stage)
            return
        index = self.data.index
        trained = recorded_splits(index, self._trained)
        if not self._scores_everything:
            earlier = self._earlier_splits(trained)
            splits.assign_splits(index, self._share(), self.fold, self.num_folds, self.split_seed, earlier)
        elif not self.data.val_root:
            index.splits[index.splits == UNASSIGNED] = SPLITS.index(STAGE_SPLITS[stage][0])
        splits.warn_of_leak(index, trained, self._trained_run)

    def _share(self) -> float:
        """With a few samples a class, holding one out costs the model much, and its score says little."""
        index = self.data.index
        if self.num_folds or len(index.rows("val")) or self.data.label_kind != "class":
            return self.val_fraction
        pool = index.labels[np.isin(index.splits, (UNASSIGNED, splits.TRAIN))]
        if not self.val_fraction or len(pool) >= self.val_min_per_class * (classes := len(np.unique(pool))):
            return self.val_fraction
        log.warning(
            f"{len(pool):,} samples of {classes:,} classes are too few to hold any out, so all train, and "
            f"the run has no validation scores. Label {self.val_min_per_class * classes:,}, or name "
            "--data.val_root, or set --data.val_min_per_class 0."
        )
        return 0

    def _earlier_splits(self, trained: NDArray[np.int8]) -> NDArray[np.int8] | None:
        if not (run := self.split_from):
            return None if run is False else trained
        require(run.exists(), f"data.split_from: there is no run {run}.")
        asked = recorded_splits(self.data.index, Record.all_in(data_state(read_checkpoint(run))))
        require(
            (asked != UNASSIGNED).any(),
            f"data.split_from: {run} has none of these samples, which are known by their paths.",
        )
        require(not self.num_folds, "data.split_from and data.num_folds both split. Unset one.")
        return np.where(asked == UNASSIGNED, trained, asked)

    def _follow_record(self, stage: str) -> None:
        data, before = self.data, self._count_all()
        data.index, record, self.differs_from_run = apply_record(
            data.index, data.label_hashes(), self.records
        )
        # A class that only the new samples have is left out with them.
        counts = zip(data.index.classes, before, self._count_all(), strict=True)
        data.index = data.index.with_classes([name for name, was, now in counts if now or not was])
        if record.labels is not None or data.sharding.same_files_everywhere:  # it is this machine's record
            for split in STAGE_SPLITS[stage]:
                if gone := record.lost(data.index, split):
                    log.warning(f"{gone} of the run's {split} samples are gone, so results will differ.")

    def _require_split(self, split: str) -> None:
        require(
            len(self.data.index.rows(split)) or not self.data.sharding.same_files_everywhere,
            f"{self.data.index.roots[0]} has no {split} split. Give it a {split} folder, or {split} rows in "
            "a split column, or name other data with --data.root.",
        )

    def _check_for_training(self) -> None:
        data, index = self.data, self.data.index
        self._require_split("train")
        checks.require_variety(index, data.label_kind, data.spec)
        is_countable = data.spec.label_kind in ("class", "tags")
        require(is_countable or not data.balanced, "data.balanced needs classes or tags. Unset it.")
        train = data.count_classes(index.rows("train"))
        if data.sharding.same_files_everywhere:
            checks.require_learnable(index, train, data.count_classes(index.rows("val")))
        checks.warn_of_odd_classes(index.classes, train, self._count_all())
        checks.warn_of_shared_groups(index)
        if self.num_folds:
            log.warning(
                f"This run is only fold {self.fold} of {self.num_folds}, and the others may score "
                f"differently. To train them all, use sweep --folds {self.num_folds}."
            )

    # Samples that cannot be read.

    def note_unreadable(self, row: int, reason: str) -> None:
        if not self.data.skip_unreadable:
            complain(f"{reason} Mend or remove it, or set --data.skip_unreadable true.")
        elif row not in self.data.unreadable:
            mention(reason, self.data.unreadable.values())
        self.data.unreadable.setdefault(row, reason)

    def note_missing(self, reason: str) -> None:
        """The same for one that has got no row."""
        self.note_unreadable(-1 - len(self.data.unreadable), reason)

    def skipped(self) -> list[str]:
        """Why samples were skipped, on all processes, which must call this together."""
        met = {reason for part in ranks.gather(self.data.unreadable) for reason in part.values()}
        return sorted({*met, *self._skipped_earlier})

    # What runs remember.

    def score_everything(self, state: dict[str, Any]) -> None:
        """Evaluate all of a root that declares no splits, with the weights of the run that has this state."""
        self._scores_everything, self._trained = True, Record.all_in(state)

    def keep_splits(self, state: dict[str, Any], run: str) -> None:
        """A new run starts from the weights of another, whose samples must not change sides."""
        self._trained, self._trained_run = Record.all_in(state), run

    def state(self) -> dict[str, Any]:
        return {"records": self._own_records, "roots": self._roots(), "skipped": self.skipped()}

    def follow(self, state: dict[str, Any], stage: str) -> bool:
        """Take up a run's samples, unless it is only scored on other data. Return whether they are news."""
        if stage == "fit":
            self._skipped_earlier = state.get("skipped", [])
        elif stage == "predict" or state.get("roots") != self._roots():
            return False
        earlier, self.records = self.records, Record.all_in(state)
        if is_news := bool(self.records) and self.records != earlier:
            vars(self).pop("_own_records", None)
        return is_news

    def _roots(self) -> list[str]:
        return [os.path.realpath(root) for root in (self.data.root, self.data.val_root) if root]

    @cached_property
    def _own_records(self) -> list[dict[str, Any]]:
        own = Record.of(self.data.index, self.data.label_hashes()).to_state()
        if self.data.sharding.same_files_everywhere or not self.data.trainer:
            return [own]
        return ranks.gather(own)[:: self.data.trainer.num_devices]

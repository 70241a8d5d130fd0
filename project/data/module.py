"""The base of the tasks' data modules: the hooks that a task defines, and those that Lightning calls."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pytorch_lightning as pl
import torch
from lightning_fabric.utilities import move_data_to_device
from torch.utils.data import DataLoader

from project.core import ranks
from project.core.construct import Recorded
from project.core.errors import UserError, require_range
from project.core.files import default_cache_dir, expand
from project.core.roles import Roles
from project.data import labels
from project.data.catalogue import Catalogue
from project.data.delivery import Delivery
from project.data.encoder import Encoder
from project.data.fill import FillCaches
from project.data.folders import content_digest
from project.data.held import Held
from project.data.index import STAGE_SPLITS, Index, Rows
from project.data.loader import Sample, stack
from project.data.record import label_hashes
from project.data.sampler import Draw, Sharding
from project.data.store import CacheJob
from project.spec import Batch, DataSpec, InputSpec, LabelKind


class DataModule(Recorded, pl.LightningDataModule):
    """A task's data module defines `read` and `load`. Samples come in an order that only the seed decides.

    Its `catalogue` lists and splits the samples, and its `delivery` makes the loaders.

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
        split_from: A run whose samples keep their splits. Unset, it is `init_from`; `false` divides all anew.
        label_kind: Each sample has one `class`, any `tags`, `numbers`, or `none`. Also a class attribute.
        cache_precision: In which cached features are worked out. `auto` is `bfloat16` on a CPU that has it.
        val_min_per_class: With fewer samples a class, on average, no share is held out, and all train.
    """

    demo_name = ""  # with one, the demo is written only once: change it whenever `write_demo` changes
    argument_roles: ClassVar[Roles] = {
        "root": ["path"],
        "val_root": ["path"],
        "cache_dir": ["path", "training"],
        "file_root": ["path"],
        "split_from": ["path", "training"],
        **dict.fromkeys(
            ("augment", "augment_on", "num_workers", "resident_gb", "cache_precision"), ("training",)
        ),
        **dict.fromkeys(("val_fraction", "num_folds", "fold", "split_seed"), ("fixed",)),
        **dict.fromkeys(("image_size", "whole_picture", "label_kind", "white_level"), ("fixed",)),
    }
    fixed: tuple[str, ...] = ()  # short for that role
    augment_on: Literal["workers", "device"] = "workers"
    label_kind: LabelKind = "class"
    loads_quickly = False  # samples come ready from memory, so workers would only cost time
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
        split_from: str | Literal[False] | None = None,
        label_kind: LabelKind = "class",
        cache_precision: Literal["auto", "float32", "bfloat16"] = "auto",
        val_min_per_class: int = 0,
    ) -> None:
        super().__init__()
        require_range("data.batch_size", batch_size, 1)
        require_range("data.num_workers", num_workers, 0, 1024)
        if label_kind != "class":  # the default leaves a subclass's attribute alone
            self.label_kind = label_kind
        self.root = expand(root) if root else None
        self.val_root = expand(val_root) if val_root else None
        self.cache_dir = expand(cache_dir) if cache_dir else default_cache_dir()
        self.batch_size = self.eval_batch_size = batch_size
        self.num_workers, self.balanced, self.skip_unreadable = num_workers, balanced, skip_unreadable
        self.sharding = sharding or Sharding()
        self.unreadable: dict[int, str] = {}  # the skipped rows that this process has met, with the reasons
        run = split_from if split_from is False else expand(split_from) if split_from else None
        self.catalogue = Catalogue(self, val_fraction, num_folds, fold, split_seed, run, val_min_per_class)
        self.delivery = Delivery(self, epoch_batches, as_tuples, resident_gb, cache_precision)

    # What a task defines, or may replace.

    def read(self, root: Path) -> Index:
        """List the samples under `root`, with their splits and groups if it declares any."""
        raise NotImplementedError

    def load(self, row: int, training: bool) -> Sample:
        """One sample's `input`, `target` and any more. Python's, NumPy's and torch's generators are seeded.

        Raise `UnreadableError` for a file that cannot be read.
        """
        raise NotImplementedError

    def collate(self, samples: list[Sample]) -> Batch:
        """Numbers and arrays of one shape are stacked, and the rest is listed; see `stack`."""
        return stack(samples, whole=self.model_spec.label_kind == "none")

    def load_batch(self, rows: Rows, draw: Draw) -> Batch | None:
        """What `load` and `collate` would give, if it can be had at once, as from a cache."""
        return None

    def augment_batch(self, batch: Batch, device: torch.device) -> Batch:
        """With `augment_on` at `device`: move a training batch there and change it. Generators are seeded."""
        return batch

    def loading_remedies(self) -> list[str]:
        """The settings that would shorten the wait for batches, the likeliest first."""
        return self.delivery.remedies()

    def read_inputs(self, path: Path) -> Index:
        """List the samples to predict."""
        return self.read(path).unlabelled()

    def write_input(self, sample: object, stem: Path) -> Path:
        """Write a sample that `Predictor` was given in memory as a file that `read_inputs` can list."""
        raise UserError(f"{type(self).__name__} takes paths, not a {type(sample).__name__}.")

    def hold_input(self, held: Held) -> Index | None:
        """In place of those two, list a sample that stays in memory. With None, it is written and read."""
        return None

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
        """How often each of the index's classes occurs in these samples."""
        return labels.count(self.index, rows, self.label_kind)

    def label_hashes(self) -> Rows:
        """A number for each sample that changes with its label."""
        return label_hashes(self.index)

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

    def as_kind(self, index: Index) -> Index:
        """Turn the labels that `read` found into those of the `label_kind`."""
        return labels.as_kind(index, self.label_kind)

    def serve(self, model_spec: DataSpec, input_spec: InputSpec) -> None:
        """Learn what the model needs, and match our classes to its own by name."""
        self.model_spec, self.input_spec = model_spec, input_spec
        self.delivery.serves_task, self.delivery.is_resident = True, False
        self.class_ids = self.catalogue.class_ids(model_spec)

    # What these hooks, and a run, may call.

    @cached_property
    def spec(self) -> DataSpec:
        return labels.settle_kind(self.make_spec(), self.label_kind)

    def target(self, row: int) -> int | torch.Tensor:
        """A sample's label, as the model numbers its classes; or its tags or numbers, in its order."""
        if self.index.values is None:
            return int(self.class_ids[self.index.labels[row]])
        return self.targets(np.array([row]))[0]

    def targets(self, rows: Rows) -> torch.Tensor:
        return torch.from_numpy(
            labels.targets(self.index, rows, self.class_ids, len(self.model_spec.classes))
        )

    def count(self, split: str) -> int:
        return len(self.index.rows(split))

    def stage_rows(self, stage: str) -> Rows:
        return np.concatenate([self.index.rows(split) for split in STAGE_SPLITS[stage]])

    def sample_name(self, row: int) -> str:
        return self.index.shown(row)

    def note_unreadable(self, row: int, reason: str) -> None:
        """Stop the run, or with `skip_unreadable` list the sample as skipped."""
        self.catalogue.note_unreadable(row, reason)

    def use_inputs(self, *paths: str | Path) -> None:
        """Make files, folders or tables the samples to predict. The training data is not touched."""
        self.catalogue.use_inputs(*(self.read_inputs(expand(path)) for path in paths))

    def serve_any_model(self) -> None:
        """Unless a `Task` has said what it needs, serve our own classes and the default preprocessing."""
        if not hasattr(self, "model_spec"):
            self.serve(self.spec, self.default_input_spec())
            self.delivery.serves_task = False

    def fit_callbacks(self) -> list[pl.Callback]:
        self.delivery.limit_batch_size()
        return [FillCaches()]

    def fit_cache_jobs(self, encoder: Encoder | None) -> Iterable[CacheJob]:
        self.serve_any_model()
        if encoder:
            self.delivery.settle_precision(encoder)
        return self.cache_jobs(self.stage_rows("fit"), encoder)

    def start_lines(self) -> dict[str, str]:
        self.serve_any_model()
        return self.catalogue.start_lines(self.model_spec.classes) | self.delivery.start_lines()

    # What Lightning calls.

    def setup(self, stage: str) -> None:
        self.catalogue.prepare(stage)

    def train_dataloader(self) -> DataLoader[Batch]:
        return self.delivery.train_loader()

    def val_dataloader(self) -> DataLoader[Batch] | list[DataLoader[Batch]]:
        return self.delivery.eval_loader("val") if ranks.anyone(self.count("val")) else []

    def test_dataloader(self) -> DataLoader[Batch]:
        return self.delivery.eval_loader("test")

    def predict_dataloader(self) -> DataLoader[Batch]:
        return self.delivery.eval_loader("predict")

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        moved = batch if device.type == "cpu" else move_data_to_device(batch, device)
        # Row numbers stay behind: reading them back from a GPU would make the host wait.
        return moved | {"index": batch["index"]} if isinstance(batch, dict) else moved

    def state_dict(self) -> dict[str, Any]:
        return self.catalogue.state() | {"cache_precision": self.delivery.precision}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        stage = self.trainer.state.fn.value if self.trainer and self.trainer.state.fn else "fit"
        if state_dict and stage == "fit":  # releases before this key knew only float32
            self.delivery.began_in = state_dict.get("cache_precision", "float32")
        if self.catalogue.follow(state_dict, stage) and hasattr(self, "index"):  # `setup` came too soon
            *_, served = (vars(self).pop(name, None) for name in ("index", "spec", "model_spec"))
            self.unreadable = {}
            self.setup(stage)
            if self.delivery.serves_task:
                self.serve(served, self.input_spec)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"trainer": None}  # workers that are spawned get a copy of this module

    def __copy__(self) -> Self:
        """A copy serves one call of `Predictor`, so it needs a catalogue and a delivery of its own."""
        own = object.__new__(type(self))
        vars(own).update(self.__getstate__())
        own.unreadable = dict(self.unreadable)
        own.catalogue, own.delivery = replace(self.catalogue, data=own), replace(self.delivery, data=own)
        return own

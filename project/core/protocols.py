"""What a run asks of a model, a data module or a trainer beyond Lightning's hooks.

None of it is needed: a class that lacks a protocol gets the default that its docstring names.
"""

from typing import Any, Protocol, TypeGuard, cast, runtime_checkable

import pytorch_lightning as pl

from project.core.errors import require
from project.core.progress import Position

Checkpoint = dict[str, Any]


@runtime_checkable
class SelfBuilding(Protocol):
    """A model that builds its net once the data is known. Default: the constructor has built it."""

    def connect(self, data: pl.LightningDataModule | None = None) -> None: ...
    def restore(
        self, checkpoint: Checkpoint, data: pl.LightningDataModule | None = None, training: bool = False
    ) -> object: ...
    def start_from(self, checkpoint: Checkpoint, data: pl.LightningDataModule | None) -> None: ...
    def use_pretrained(self, data: pl.LightningDataModule | None) -> bool: ...


@runtime_checkable
class Scored(Protocol):
    """A model that keeps its own metrics. Default: what it passes to `self.log`."""

    def exact_metrics(self) -> dict[str, float]: ...
    def higher_is_better(self, name: str) -> bool | None: ...
    def fit_callbacks(self, pictures: bool | pl.Callback | None, has_index: bool) -> list[pl.Callback]: ...


@runtime_checkable
class FullyUsed(Protocol):
    """A model that knows if each step gives all trainable weights a gradient. Default: DDP searches."""

    def uses_every_weight(self) -> bool: ...


@runtime_checkable
class Described(Protocol):
    """A model or data module that adds to a run's first lines, by their titles. Default: nothing."""

    def start_lines(self) -> dict[str, str]: ...


class Catalogue(Protocol):
    """Which samples a data module has, and how they stand to those of a run."""

    differs_from_run: bool

    def split_table(self) -> str | None: ...
    def skipped(self) -> list[str]: ...
    def keep_splits(self, state: dict[str, Any], run: str) -> None: ...
    def score_everything(self, state: dict[str, Any]) -> None: ...


@runtime_checkable
class Indexed(Protocol):
    """A data module that lists its samples before training. Default: `Unindexed`."""

    @property
    def catalogue(self) -> Catalogue: ...
    def setup(self, stage: str) -> None: ...
    def load_state_dict(self, state_dict: dict[str, Any]) -> None: ...
    def count(self, split: str) -> int: ...
    def sample_name(self, row: int) -> str: ...
    def loading_remedies(self) -> list[str]: ...
    def fit_callbacks(self) -> list[pl.Callback]: ...


class Unindexed:
    """Answers for any other data. Its samples have no names or splits, and Lightning sets it up."""

    differs_from_run = False

    def __init__(self) -> None:
        self.catalogue = self

    def _nothing(self, *arguments: object, **keywords: object) -> None:
        pass

    setup = load_state_dict = keep_splits = score_everything = split_table = _nothing

    def count(self, split: str) -> int:
        return 0

    def sample_name(self, row: int) -> str:
        return str(row)

    def skipped(self) -> list[str]:
        return []

    def loading_remedies(self) -> list[str]:
        return ["more num_workers in the DataLoader, or cheaper loading"]

    def fit_callbacks(self) -> list[pl.Callback]:
        return []


@runtime_checkable
class SeededSampler(Protocol):
    """A sampler whose epoch follows from seeds alone. Default: a resume loads the epoch's batches again."""

    def start_at(self, batch: int) -> None: ...
    def step_seed(self, batch: int) -> int: ...


class ExactTrainer(Protocol):
    """What callbacks see of this package's Trainer."""

    @property
    def position(self) -> Position: ...
    @property
    def data_wait(self) -> float: ...
    def stop(self, signal_number: int) -> None: ...
    def checkpoint_contents(self) -> Checkpoint: ...


def is_indexed(data: object) -> TypeGuard[Indexed]:
    return isinstance(data, Indexed)  # mypy cannot follow this where `data` may be None


def indexed(data: object) -> Indexed:
    return data if is_indexed(data) else Unindexed()


def datamodule_of(trainer: pl.Trainer) -> pl.LightningDataModule | None:
    return getattr(trainer, "datamodule", None)  # Lightning sets these two outside its constructor


def callbacks_of(trainer: pl.Trainer) -> list[pl.Callback]:
    return getattr(trainer, "callbacks", [])


def exact(trainer: pl.Trainer) -> ExactTrainer:
    """For callbacks that only this package's Trainer can run."""
    require(hasattr(trainer, "position"), "This callback needs this package's Trainer, not Lightning's.")
    return cast(ExactTrainer, trainer)

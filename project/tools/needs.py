from typing import Protocol, runtime_checkable

import pytorch_lightning as pl

from project.core.errors import UserError
from project.data.module import DataModule
from project.models.task import Task

SEE = 'See "What a Task adds" in docs/guides/own_task.md.'


def as_task(model: pl.LightningModule, purpose: str) -> Task:
    if not isinstance(model, Task):
        raise UserError(
            f"{purpose} needs a Task, and {type(model).__name__} is a plain LightningModule. {SEE}"
        )
    return model


def as_data_module(data: pl.LightningDataModule | None, purpose: str) -> DataModule:
    if not isinstance(data, DataModule):
        has = "the model's own loaders" if data is None else type(data).__name__
        raise UserError(f"{purpose} needs a Task's DataModule, not {has}. Name one with --data. {SEE}")
    return data


def members_of(model: pl.LightningModule) -> list[pl.LightningModule]:
    """A sweep's model is the mean of several."""
    return list(getattr(model, "members", [model]))


@runtime_checkable
class TimelineModel(Protocol):
    def predict_timelines(self, clip_seconds: float | None, min_seconds: float) -> None: ...


def as_timeline_model(model: object) -> TimelineModel:
    if not isinstance(model, TimelineModel):
        raise UserError(f"Only a video model predicts timelines, not {type(model).__name__}.")
    return model

import pytorch_lightning as pl

from project.core.errors import UserError
from project.data.module import DataModule
from project.models.task import Task

SEE = 'See "What a Task adds" in docs/tutorial.md.'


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

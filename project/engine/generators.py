"""Random generators that a loader, its sampler or its data set has of its own."""

import random
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch

from project.core.construct import describe

Generator = torch.Generator | np.random.Generator | np.random.RandomState | random.Random
MAX_DEPTH, MAX_ITEMS = 6, 16  # a list of transforms is looked into, and a list of samples is not


def find_generators(owner: object, depth: int = 0) -> Iterator[Generator]:
    if isinstance(owner, Generator) and not isinstance(owner, random.SystemRandom):
        yield owner
    elif depth < MAX_DEPTH and not isinstance(owner, type | ModuleType | pl.Trainer | pl.LightningModule):
        is_short = isinstance(owner, list | tuple) and len(owner) <= MAX_ITEMS
        attributes = {
            name: part for name, part in getattr(owner, "__dict__", {}).items() if name != "_iterator"
        }
        for part in owner if is_short else attributes.values():  # type: ignore[attr-defined]
            yield from find_generators(part, depth + 1)


def get_state(generator: Generator) -> Any:
    if isinstance(generator, np.random.Generator):
        return describe(generator.bit_generator.state)
    if isinstance(generator, np.random.RandomState):
        return describe(generator.get_state(legacy=False))
    return generator.get_state() if isinstance(generator, torch.Generator) else generator.getstate()


def set_state(generator: Generator, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)

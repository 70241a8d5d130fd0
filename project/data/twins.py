"""Validation samples that training has all but seen, such as clips that were cut from one recording."""

import logging
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import torch
import torch.nn.functional as F

from project.core.errors import UnreadableError
from project.core.protocols import datamodule_of
from project.core.tables import write_rows
from project.data.module import DataModule

log = logging.getLogger(__name__)
# Cosines of two samples' standardised features. A few photos are alike by chance, but none is a copy.
ALIKE, COPY, BY_CHANCE = 0.9, 0.97, 0.05
MIN_WIDTH = 64  # with fewer features, any sample is like some other
MAX_SAMPLES = 20_000  # of a larger split, an even share is compared


class Twins(pl.Callback):
    """At the start of a run on cached features, lists such pairs in `twins.csv`."""

    def on_train_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        data = datamodule_of(trainer)
        if not isinstance(data, DataModule) or trainer.global_step or not trainer.is_global_zero:
            return
        with suppress(UnreadableError):  # the loader will report it
            if pairs := find_twins(data, model.device):
                write_rows(Path(trainer.default_root_dir, "twins.csv"), pairs)
                log.warning(
                    f"Near-twins of {len(pairs):,} validation samples are in training, which flatters the "
                    "scores. twins.csv in the run's folder lists them. List the samples in a CSV file with "
                    "their source in a `group` column: a group stays in one split."
                )


def find_twins(data: DataModule, device: torch.device) -> list[dict[str, object]]:
    """Each validation sample with its closest in training, if they are near-twins. The closest come first."""
    val, train = (np.setdiff1d(data.index.rows(split), list(data.unreadable)) for split in ("val", "train"))
    val, train = (rows[:: len(rows) // MAX_SAMPLES + 1] for rows in (val, train))
    if not len(val) or len(train) < 2 or (features := data.embed(np.r_[val, train])) is None:
        return []
    if features.shape[1] < MIN_WIDTH:
        return []
    features = features.to(device).float()
    deviation, mean = torch.std_mean(features, 0)
    unit = F.normalize((features - mean) / (deviation + 0.1 * deviation.mean() + 1e-12))
    nearest = [(part @ unit[len(val) :].T).max(1) for part in unit[: len(val)].split(1024)]
    similarities, places = (torch.cat(parts).tolist() for parts in zip(*nearest, strict=True))
    least = ALIKE if sum(close >= ALIKE for close in similarities) > max(BY_CHANCE * len(val), 1) else COPY
    return [
        {"val": data.sample_name(row), "train": data.sample_name(train[place]), "similarity": f"{close:.3f}"}
        for close, row, place in sorted(zip(similarities, val, places, strict=True), reverse=True)
        if close >= least
    ]

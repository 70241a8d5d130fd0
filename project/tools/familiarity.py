"""How like its training data a sample is: the cosine distance from its features to the nearest seen there.

A checkpoint holds a sample of the training features, and the distances that are usual for unseen samples.
Training never reads them, so a resume needs nothing of this file.
"""

import copy
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import cast

import numpy as np
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from pytorch_lightning.callbacks import WeightAveraging
from torch import Tensor, nn

from project.callbacks.monitor import validated_in_training
from project.core import ranks
from project.core.errors import UnreadableError, require
from project.core.protocols import Checkpoint, callbacks_of, datamodule_of
from project.data.encoder import Encoder
from project.data.fill import fill
from project.data.index import Index, Rows
from project.data.loader import Batches, make_loader
from project.data.module import DataModule
from project.data.sampler import EvalBatches, Shard
from project.data.splits import VAL
from project.models.task import Task
from project.spec import Batch

log = logging.getLogger(__name__)
MAX_REFERENCES, MAX_BYTES = 4000, 3_000_000  # of the training features that are kept
MAX_DISTANCES = 1000
FEW = 100  # validation samples; with fewer, too few lie in the farthest twentieth
PROBED = 4  # samples that show whether the features have changed


class Tap:
    """Notes what goes into a task's `feature_layer`, for each thread by itself."""

    def __init__(self, task: Task) -> None:
        self.is_video = bool(task.data_spec.window)
        self._noted: ContextVar[list[Tensor] | None] = ContextVar("features", default=None)
        layer = task.get_submodule(task.feature_layer or task.class_layer)
        self.hook = layer.register_forward_pre_hook(self._note)

    def _note(self, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if (noted := self._noted.get()) is not None:
            # A long video passes in pieces, of which only the direction of the sum matters.
            features = inputs[0].detach().float()
            noted.append(features.sum(0, keepdim=True) if self.is_video else features)

    @contextmanager
    def listening(self) -> Iterator[list[Tensor]]:
        noted: list[Tensor] = []
        token = self._noted.set(noted)
        try:
            yield noted
        finally:
            self._noted.reset(token)

    def features(self, noted: list[Tensor], samples: int) -> Tensor | None:
        """(B, D) unit vectors on the host, or None unless the layer has got one vector for each sample."""
        if not noted:
            return None
        features = torch.stack(noted).sum(0) if self.is_video else noted[0]  # later ones are `tta`'s views
        return unit(features.cpu()) if features.shape[:-1] == (samples,) else None


def unit(features: Tensor) -> Tensor:
    return F.normalize(features.double())  # which autocast leaves alone


def nearest(features: Tensor, references: Tensor) -> Tensor:
    """From (B, D) and (N, D) unit vectors to (B) distances."""
    return 1 - (features @ references.T).amax(1)


class Familiarity(pl.Callback):
    """Adds `references` and `distances` to checkpoints, measured with the very weights that each holds."""

    def on_fit_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        self.task, self.data = cast(Task, model), cast(DataModule, datamodule_of(trainer))
        self._measured: dict[str, Tensor] = {}
        self._probe, self._validated_at, self._is_on = torch.empty(0), -1, True
        spec, layer = self.task.data_spec, self.task.feature_layer or self.task.class_layer
        require(spec.window or not spec.dense, "model.familiarity is not for masks. Set it to false.")
        if not isinstance(self.data, DataModule):
            self._give_up("the data is no DataModule")
        elif layer not in dict(model.named_modules()):
            self._give_up(f"the model has no layer {layer}. Name another as its feature_layer")
        else:
            self.unseen = [self.data, *_unlabelled(trainer, self.task, self.data)]

    def _give_up(self, reason: str) -> None:
        """No error: bundled configs turn this on, and are used with other people's models and data."""
        self._is_on = False
        log.warning(f"model.familiarity has no effect, because {reason}.")

    def on_validation_end(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        if validated_in_training(trainer):
            self._validated_at = trainer.global_step

    def on_save_checkpoint(self, trainer: pl.Trainer, model: object, checkpoint: Checkpoint) -> None:
        if not (getattr(self, "_is_on", False) and trainer.is_global_zero):
            return
        # Without a cache this takes a pass over the samples, for which a stop signal leaves no time.
        is_final = getattr(getattr(trainer, "position", None), "finished", True)
        if is_final or self._validated_at == trainer.global_step or self.data.loads_quickly:
            with _as_saved(trainer, self.task):
                self._measure()
            checkpoint["familiarity"] = self._measured

    def _measure(self) -> None:
        data, index = self.data, self.data.index
        train = _shuffled(data, "train")
        _, probe = self._encode(data, train[:PROBED])
        if torch.equal(probe, self._probe):  # as with a frozen backbone
            return
        self._probe, self._measured = probe, {}
        if not len(probe):
            return
        room = min(MAX_REFERENCES, MAX_BYTES // (2 * probe.shape[1]))
        train, features = self._encode(data, _evenly(train, index.labels[train])[:room])
        references = features.half()
        unseen = [self._encode(own, _shuffled(own, "val")[:MAX_DISTANCES])[1] for own in self.unseen]
        distances = [nearest(own, unit(references)) for own in unseen if len(own)]
        if sum(map(len, distances)) < FEW:
            distances.append(_among_themselves(references, index.groups[train]))
        self._measured = {"references": references, "distances": torch.cat(distances).float().sort().values}

    def _encode(self, data: DataModule, rows: Rows) -> tuple[Rows, Tensor]:
        """Those of the rows that can be read, and their features."""
        tap = Tap(self.task)
        draws = EvalBatches(rows, 1 if tap.is_video else data.eval_batch_size, Shard())
        workers = 0 if data.loads_quickly or len(rows) <= PROBED else min(data.delivery.workers(), len(draws))
        batches = Batches(partial(data.load, training=False), data.collate, _checked)
        read, found = [], []
        with tap.hook:
            for batch in make_loader(batches, draws, workers):
                if not len(batch["index"]):
                    continue
                batch = self.task.trainer.precision_plugin.convert_input(batch)
                with suppress(UnreadableError), tap.listening() as noted:
                    self.task.infer(data.transfer_batch_to_device(batch, self.task.device, 0))
                    if (features := tap.features(noted, len(batch["index"]))) is None:
                        self._give_up("the model's feature_layer does not get one vector for each sample")
                        break
                    read += batch["index"].tolist()
                    found.append(features)
        return np.array(read, np.int64), torch.cat(found) if found else torch.empty(0)


def _unlabelled(trainer: pl.Trainer, task: Task, data: DataModule) -> list[DataModule]:
    """With few validation samples, a data module of the images that `suggest` has listed beside the table.

    The labelled ones were picked for being doubtful. By their distances, nearly anything would be familiar.
    """
    paths: list[str] = []
    listing = data.root.parent / f"{data.root.stem}.pool" if data.root and data.root.is_file() else None
    if listing and listing.is_file() and data.count("val") < FEW:
        used = {os.path.realpath(data.index.path(row)) for row in data.stage_rows("fit")}
        listed = [listing.parent / line for line in listing.read_text("utf-8", "replace").splitlines()]
        found = [os.path.abspath(path) for path in listed if os.path.isfile(path)]
        paths = [path for path in found if os.path.realpath(path) not in used][:MAX_DISTANCES]
        log.info(f"Familiarity is measured on {len(paths):,} unlabelled images, which {listing} lists.")
    if not (paths := ranks.gather(paths)[0]):
        return []
    pool = copy.copy(data)
    pool.trainer = trainer
    pool.catalogue.use_inputs(Index.of(data.index.roots[0], paths))
    pool.serve(task.data_spec, task.input_spec)
    pool.index.splits[:] = VAL  # for the cache, which has their features from `suggest`
    if (frozen := task.frozen_encoder()) is not None:
        for job in pool.fit_cache_jobs(Encoder(frozen, task.device, task.input_spec)):
            fill(job, trainer)
    return [pool]


def _shuffled(data: DataModule, split: str) -> Rows:
    rows = np.random.default_rng(0).permutation(data.index.rows(split))
    return rows[~np.isin(rows, list(data.unreadable))]


def _checked(batch: Batch) -> Batch:
    """Unreadable samples are left to the run's own loaders to report."""
    require("error" not in batch, batch.get("error", ""))
    return batch


@contextmanager
def _as_saved(trainer: pl.Trainer, model: pl.LightningModule) -> Iterator[None]:
    """The net as `predict` will find it: in evaluation mode, and with the averaged weights if any."""
    modes = {part: part.training for part in model.modules()}
    averages = [callback for callback in callbacks_of(trainer) if isinstance(callback, WeightAveraging)]
    for average in averages:
        average.on_validation_epoch_start(trainer, model)
    model.eval()
    try:
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):  # compiled code ignores a new hook
            yield
    finally:
        for part, mode in modes.items():
            part.training = mode
        for average in averages:
            average.on_validation_epoch_end(trainer, model)


def _evenly(rows: Rows, labels: Rows) -> Rows:
    """The classes in turns, so that a rare one is not lost where only the first rows are kept."""
    order = labels.argsort(kind="stable")
    turns = np.empty_like(order)
    turns[order] = np.arange(len(rows)) - labels[order].searchsorted(labels[order])
    return rows[turns.argsort(kind="stable")]


def _among_themselves(references: Tensor, groups: np.ndarray) -> Tensor:
    """Each one's distance to the nearest other. A copy, or one of its own group, is no stranger to it."""
    vectors, copies = unit(references), references.float().unique(dim=0, return_inverse=True)[1].numpy()
    some = slice(None, None, len(references) // MAX_DISTANCES + 1)
    is_kin = (copies[some, None] == copies) | ((groups[some, None] == groups) & (groups != b""))
    distances = 1 - (vectors[some] @ vectors.T).masked_fill(torch.from_numpy(is_kin), -torch.inf).amax(1)
    return distances[distances.isfinite()]

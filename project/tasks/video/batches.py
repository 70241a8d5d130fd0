"""How a video's steps reach a batch: decoded, from the user's features, or from the cache."""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from project.core.batches import send
from project.core.errors import UnreadableError
from project.data.augment import view_recipes
from project.data.encoder import Encoder
from project.data.feature_cache import FeatureCache, Owner, Recipe, view_seed
from project.data.index import Rows
from project.data.loader import HANDOVER_BYTES, Sample
from project.data.store import CacheJob
from project.spec import BLANK, Batch, DataSpec, InputSpec
from project.tasks.video.decoding import frames_shown
from project.tasks.video.features import load_features
from project.tasks.video.labels import StepLabels, label_steps, labelled, oddities
from project.tasks.video.sampling import StepSampler
from project.tasks.video.steps import Augmentation, Steps
from project.tasks.video.videos import Videos

STREAM_ABOVE = 256  # frames; a shorter video is decoded whole, in a worker


@dataclass
class StepLoader:
    """Serves one list of videos to one model. It gives a `target` only where they have segments."""

    videos: Videos
    model_spec: DataSpec
    input_spec: InputSpec
    class_ids: dict[str, int] | None  # the model's; None without segments
    sampler: StepSampler
    augment: Augmentation | None
    views: int  # augmented ones, which are cached beside the plain one
    cache: FeatureCache | None = None
    _arrays: dict[int, Steps] = field(default_factory=dict)  # opening one takes as long as reading it
    _labels: dict[int, StepLabels] = field(default_factory=dict)  # of the cached videos

    @property
    def decodes(self) -> bool:
        return not (self.cache or self.model_spec.encoded)

    def steps(self, row: int) -> Steps:
        if row in self._arrays:
            return self._arrays[row]
        videos, spec = self.videos, self.input_spec
        path, is_array = videos.index.content(row), videos.is_array(row)
        if is_array != self.model_spec.encoded:
            raise UnreadableError(f"{path}: this model takes {'videos' if is_array else '.npy features'}.")
        steps = Steps(path, videos.timing(row, spec.fps or 1), spec, videos.white_level)
        return self._arrays.setdefault(row, steps) if is_array else steps

    def labels(self, row: int, steps: Steps) -> StepLabels:
        """A step has the class, or the tags, of its middle frame."""
        spans = self.videos.index.columns["spans"][row]
        return label_steps(spans, steps.middles(), self.class_ids or {}, self.model_spec)

    def survey(self, note_unreadable: Callable[[int, str], None]) -> tuple[Rows, Counter[str]]:
        """The windows that each row's labelled steps would fill, and what is odd about the segments."""
        windows, found = np.zeros(len(self.videos.index), np.int64), Counter[str]()
        for row, spans in enumerate(self.videos.index.columns["spans"]):
            try:
                steps = self.steps(row)
            except UnreadableError as error:
                note_unreadable(row, str(error))
                continue
            found += oddities(spans, steps.middles(), steps.duration)
            windows[row] = math.ceil(len(labelled(self.labels(row, steps))) / self.sampler.window)
        if self.model_spec.label_kind == "tags":
            del found["gap"], found["overlap"]
        return windows, found

    def load(self, row: int, training: bool) -> Sample:
        steps = self.steps(row)
        labels = None if self.class_ids is None else self.labels(row, steps)
        chosen, view = self._draw(len(steps), labels) if training else (np.arange(len(steps)), 0)
        inputs = self._input(row, steps, chosen, view, training)
        sample = {"input": inputs, "length": len(chosen), "duration": steps.duration}
        return sample if labels is None else sample | {"target": torch.from_numpy(labels[chosen])}

    def cache_job(self, data: Owner, rows: Rows, encoder: Encoder) -> CacheJob:
        videos, rows = self.videos, np.setdiff1d(rows, list(data.unreadable))
        self._lengths, self._durations = np.zeros(len(videos.index), np.int64), np.zeros(len(videos.index))
        for row in rows.tolist():
            steps = self.steps(row)
            self._lengths[row], self._durations[row] = len(steps), steps.duration
        augmented = [videos.keyed(videos.frame_rate, view) for view in view_recipes(self.augment, self.views)]
        shared = "video", encoder.fingerprint(), self.input_spec
        recipe = Recipe(shared, [videos.keyed(videos.frame_rate), *augmented])
        self.cache = FeatureCache(
            data, rows, encoder, self._pieces, self.views, False, videos.identity, recipe, self._lengths
        )
        return self.cache.job()

    def gather(self, rows: Rows, seeds: list[int] | None) -> Batch | None:
        """What `load` and `collate` would give, at once from the cache."""
        if not self.cache or not self._lengths[rows].all():
            return None
        labels = [] if self.class_ids is None else [self._kept_labels(row) for row in rows.tolist()]
        chosen, views = [np.arange(length) for length in self._lengths[rows]], np.zeros_like(rows)
        for at, seed in enumerate(seeds or ()):
            if self.views or not self.sampler.keeps_whole(len(chosen[at])):
                random.seed(seed)  # for what `load` would draw
                chosen[at], views[at] = self._draw(len(chosen[at]), labels[at] if labels else None)
        lengths = np.array([len(steps) for steps in chosen])
        padding = np.arange(lengths.max()) >= lengths[:, None]
        within = np.zeros(padding.shape, np.int64)
        within[~padding] = np.concatenate(chosen)
        if (features := self.cache.gather(rows, views, within)) is None:
            return None
        if padding.any():
            features.masked_fill_(send(padding[..., None], features.device), 0)
        targets = [torch.from_numpy(own[steps]) for own, steps in zip(labels, chosen, strict=False)]
        return _batch(features, targets, lengths, self._durations[rows])

    def mean_features(self, row: int) -> Tensor:
        steps = self.steps(row)
        return cast(Tensor, self._input(row, steps, np.arange(len(steps)), 0, training=False)).mean(0)

    def _draw(self, length: int, labels: StepLabels | None) -> tuple[Rows, int]:
        """A training sample's steps, and its cached view."""
        chosen = self.sampler.choose(length, None if labels is None else labelled(labels))
        return chosen, random.randint(0, self.views) if self.cache and self.views else 0

    def _pieces(self, row: int, view: int) -> Iterator[Tensor]:
        steps, frames = self.steps(row), int(HANDOVER_BYTES / (3 * math.prod(self.input_spec.size or ())))
        if view and self.augment:
            return steps.augmented_pieces(frames, self.augment, view_seed(self.videos.index, row, view))
        return steps.pieces(frames)

    def _kept_labels(self, row: int) -> StepLabels:
        if row not in self._labels:
            self._labels[row] = self.labels(row, self.steps(row))
        return self._labels[row]

    def _input(self, row: int, steps: Steps, chosen: Rows, view: int, training: bool) -> Tensor | Steps:
        if self.model_spec.encoded:
            if self.videos.given_rate(row):
                chosen = frames_shown(steps.timing[:-1, 0], steps.times(chosen)[:, 0])
            return load_features(steps.path, chosen, self.model_spec.channels, self.videos.transposed)
        if self.cache and (cached := self.cache.get(row, view, chosen)) is not None:
            return cached
        if not training and steps.frame_count > STREAM_ABOVE:
            return steps
        return steps.augmented(chosen, self.augment if training else None)


def take_steps(samples: list[Sample], dense: bool) -> Batch:
    """Take what has steps out of the samples, and pad it to the longest."""
    inputs, lengths, durations = (
        [own.pop(key) for own in samples] for key in ("input", "length", "duration")
    )
    targets = [own.pop("target") for own in samples if dense and isinstance(own.get("target"), Tensor)]
    padded = inputs if isinstance(inputs[0], Steps) else pad_sequence(inputs, batch_first=True)
    return _batch(padded, targets, np.array(lengths), np.array(durations))


def _batch(inputs: object, targets: list[Tensor], lengths: Rows, durations: object) -> Batch:
    # Durations are no tensor, so that they are neither rounded with the inputs nor sent to a device without
    # float64. Reading `length` on the host would wait for the device.
    batch = {"input": inputs, "length": torch.tensor(lengths), "host_length": lengths, "duration": durations}
    return batch | {"target": pad_sequence(targets, True, BLANK)} if targets else batch

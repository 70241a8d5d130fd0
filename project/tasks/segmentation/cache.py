"""A frozen transformer's patch features, worked out once, and the masks that lie over them."""

import random
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2 import ColorJitter

from project.core.construct import describe, source_code
from project.core.errors import UnreadableError
from project.data.encoder import Encoder
from project.data.feature_cache import FeatureCache, Owner, Recipe
from project.data.images import resize
from project.data.index import Rows
from project.data.loader import Sample
from project.spec import Batch
from project.tasks.segmentation.source import DenseSource

CELLS = 4  # of a training mask, along each side of a patch
KEPT_BYTES = 10**9  # of such masks; further ones are read anew each time


class Scenes(Owner, Protocol):
    source: DenseSource
    chosen_source: DenseSource | None
    cache_views: int
    flip: bool
    scale_range: Sequence[float]
    jitter: ColorJitter | None
    white_level: int | None


class CachedPatches:
    """A view is the whole image, scaled and recoloured at random. With `flip`, the odd ones are mirrored.

    So a map always covers its whole mask, and the mask need only be resized to lie over it.
    """

    def __init__(
        self,
        data: Scenes,
        rows: Rows,
        encoder: Encoder,
        pixels: Callable[[int], Tensor],
        labels: Callable[[int, bool], Tensor],
    ) -> None:
        self._read_pixels, self._read_labels = pixels, labels
        self.data, self.views, source = data, data.cache_views, data.source
        reading = source_code(type(source).load_input), describe(data.chosen_source), data.white_level
        changes = data.flip, tuple(data.scale_range), repr(data.jitter)
        views = [(view, *changes) if view else (view,) for view in range(1 + self.views)]
        recipe = Recipe(["patches", encoder.fingerprint(), data.input_spec.size, *reading], views)
        self.features = FeatureCache(
            data, rows, encoder, self._pixels, self.views, True, self._identity, recipe
        )
        self._masks: dict[tuple[int, int], Tensor] = {}

    def training_sample(self, row: int) -> Sample | None:
        """It has no `input`, since no pixel is decoded."""
        view = random.randint(0, self.views)
        if (features := self.features.get(row, view)) is None:
            return None
        return {"features": features, "target": self._mask(row, view, features)}

    def training_batch(self, rows: Rows, seeds: list[int]) -> Batch | None:
        """The same for a batch, if all maps are of one size."""
        views = np.array([random.Random(seed).randint(0, self.views) for seed in seeds])
        if (features := self.features.gather(rows, views)) is None:
            return None
        try:
            masks = [self._mask(*own, features) for own in zip(rows.tolist(), views.tolist(), strict=True)]
        except UnreadableError:  # loading one by one reports it
            return None
        return {"features": features, "target": torch.stack(masks)}

    def _identity(self, row: int) -> object:
        return self.data.source.identity(self.data.index, row)

    def _is_mirrored(self, view: int) -> bool:
        return self.data.flip and view % 2 == 1

    def _pixels(self, row: int, view: int) -> Tensor:
        data, image = self.data, self._read_pixels(row)
        if not view:
            return image
        scale = random.uniform(*data.scale_range)
        height, width = (max(round(side * scale), 1) for side in image.shape[1:])
        image = resize(image.flip(-1) if self._is_mirrored(view) else image, (height, width))
        return data.jitter(image) if data.jitter and image.dtype == torch.uint8 else image

    def _mask(self, row: int, view: int, features: Tensor) -> Tensor:
        if (mask := self._masks.get((row, view))) is None:
            mask = self._read_labels(row, True)
            size = [CELLS * side for side in features.shape[-2:]]
            mask = resize_mask(mask.flip(-1) if self._is_mirrored(view) else mask, size).int()
            if len(self._masks) * mask.nbytes < KEPT_BYTES:
                self._masks[row, view] = mask
        return mask.long()


def resize_mask(mask: Tensor, size: Sequence[int]) -> Tensor:
    if mask.shape == tuple(size):
        return mask
    return F.interpolate(mask[None, None].float(), tuple(size), mode="nearest-exact")[0, 0].long()

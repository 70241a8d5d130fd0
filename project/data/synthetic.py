import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

from project.core.errors import UserError, require, require_range
from project.core.roles import Roles
from project.data.index import Index
from project.data.loader import Sample, stack
from project.data.module import DataModule
from project.spec import Batch, DataSpec, InputSpec


class SyntheticData(DataModule):
    """Noise with arbitrary labels, to try a recipe or to time a model. It touches no disk.

    Args:
        shape: Of one sample: an image [C, H, W], T steps of video [T, C, H, W], or features [T, D].
        num_classes: The number of classes.
        dense: A label for each pixel of an image, or for each step of a video.
        samples: Training samples. Validation and test each have a quarter as many.
    """

    argument_roles: ClassVar[Roles] = dict.fromkeys(("shape", "num_classes", "dense", "samples"), ("fixed",))

    def __init__(
        self,
        shape: Sequence[int] = (3, 224, 224),
        num_classes: int = 10,
        dense: bool = False,
        samples: int = 256,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(
            len(shape) in (2, 3, 4) and min(shape) > 0, f"data.shape needs 2 to 4 sizes above 0, not {shape}."
        )
        require_range("data.num_classes", num_classes, 2)
        require_range("data.samples", samples, 4)
        require(self.root is None, "SyntheticData reads no data.root.")
        self.shape, self.num_classes, self.dense, self.samples = tuple(shape), num_classes, dense, samples
        self.is_video, self.loads_quickly = len(shape) != 3, True
        self.root = Path()  # instead of the demo

    def read(self, root: Path) -> Index:
        splits = ["train"] * self.samples + ["val", "test"] * (self.samples // 4)
        classes = [str(number) for number in range(self.num_classes)]
        labels = [classes[row % min(self.num_classes, self.samples)] for row in range(len(splits))]
        return Index.of(root, [f"sample{row}" for row in range(len(splits))], labels, splits, classes=classes)

    def read_inputs(self, path: Path) -> Index:
        raise UserError("This model was trained on synthetic data. Name the real data module with --data.")

    def make_spec(self) -> DataSpec:
        spec = replace(super().make_spec(), dense=self.dense, window=self.shape[0] if self.is_video else None)
        if len(self.shape) == 2:
            return replace(spec, encoded=True, channels=self.shape[1])
        return replace(spec, channels=self.shape[-3], size=(self.shape[-2], self.shape[-1]))

    def serve(self, model_spec: DataSpec, input_spec: InputSpec) -> None:
        super().serve(model_spec, input_spec)
        clip = (input_spec.clip_frames,) if input_spec.clip_frames > 1 and len(self.shape) == 4 else ()
        self._input_shape = (*self.shape[:2], *clip, *self.shape[2:])
        # Every sample is a view of one block of noise, so that making it costs nothing.
        generator, count = torch.Generator().manual_seed(0), math.prod(self._input_shape) + len(self.index)
        self._noise = torch.rand(count, generator=generator, dtype=torch.float32, device="cpu")
        self._labels = (self._noise * self.num_classes).long() if self.dense else None
        if len(self.shape) > 2 and self.shape[-3] == 3:
            self._noise = (self._noise * 256).to(torch.uint8)

    def pixels(self, row: int, training: bool = False) -> Tensor:
        return self._noise[row : row + math.prod(self._input_shape)].view(self._input_shape)

    def load(self, row: int, training: bool) -> Sample:
        sample: Sample = {"input": self.pixels(row), "target": self.target(row)}
        if self._labels is not None:
            shape = self.shape[:1] if self.is_video else self.shape[1:]
            sample["target"] = self._labels[row : row + math.prod(shape)].view(shape)
        return sample | ({"length": self.shape[0], "duration": self.shape[0]} if self.is_video else {})

    def collate(self, samples: list[Sample]) -> Batch:
        return stack(samples) | {"size": self.shape[-2:]}

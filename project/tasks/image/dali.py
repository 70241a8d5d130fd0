"""Training crops from NVIDIA's DALI. Our sampler feeds it, so order, counts and crops stay ours."""

import random
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from project.core.errors import UserError, import_extra, require
from project.data.augment import Augment, crops_at_random, pixel_box
from project.data.loader import Sample, stack
from project.spec import Batch
from project.tasks.image.data import ImageData

END_OF_JPEG = b"\xff\xd9"


class Crop(NamedTuple):
    """An image that is still to be decoded."""

    jpeg: bytes
    corner: tuple[int, int]
    size: tuple[int, int]
    mirrored: bool


class DaliImageData(ImageData):
    """`ImageData` whose plain JPEG files are decoded and cropped by DALI in training.

    Evaluation, and images that need more care (turned, CMYK, other formats), take the usual path.

    Args:
        decode_on: Where DALI decodes.
    """

    def __init__(self, decode_on: Literal["cpu", "gpu"] = "cpu", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.decode_on = decode_on

    def setup(self, stage: str) -> None:
        if stage == "fit":
            import_extra("nvidia.dali", "dali", "DaliImageData")
            require(
                crops_at_random(self.augment) and not self.augment.changes,  # type: ignore[union-attr]
                "DaliImageData needs an Augment that crops, and that changes no colours.",
            )
            require(
                self.augment_on == "workers", "DALI crops while it decodes. Set --data.augment_on workers."
            )
            require(self.decode_on == "cpu" or torch.cuda.is_available(), "data.decode_on: there is no GPU.")
        super().setup(stage)

    def load(self, row: int, training: bool) -> Sample:
        if not training or self.cache or not self.index.path(row).is_file():
            return super().load(row, training)
        assert isinstance(self.augment, Augment)
        assert self.input_spec.size is not None
        with self.open(row) as opened:
            jpeg = self.index.path(row).read_bytes()
            is_plain = (opened.image.format, opened.image.mode, opened.orientation) == ("JPEG", "RGB", 1)
        if not (is_plain and jpeg.endswith(END_OF_JPEG)):  # DALI would fill a truncated file with grey
            return super().load(row, training)
        box = self.augment.choose_box(opened.height, opened.width, self.input_spec.size)
        left, top, right, bottom = pixel_box(box, opened.height, opened.width)
        crop = Crop(
            jpeg, (left, top), (right - left, bottom - top), self.augment.flip and random.random() < 0.5
        )
        return {"input": crop} | self._labelling(row)

    def collate(self, samples: list[Sample]) -> Batch:
        if not any(isinstance(sample["input"], Crop) for sample in samples):
            return super().collate(samples)
        inputs = [sample.pop("input") for sample in samples]
        return stack(samples) | {"input": inputs}

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        if isinstance(batch, dict) and isinstance(batch.get("input"), list):
            try:
                decoded = iter(self._decode([item for item in batch["input"] if isinstance(item, Crop)]))
            except RuntimeError as error:
                names = ", ".join(self.index.shown(row) for row in batch["index"].tolist())
                raise UserError(f"DALI cannot decode one of these; `check` tells which: {names}.") from error
            pixels = [
                next(decoded) if isinstance(item, Crop) else item.permute(1, 2, 0) for item in batch["input"]
            ]
            batch = batch | {"input": torch.stack([item.to(device) for item in pixels]).permute(0, 3, 1, 2)}
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def _decode(self, crops: list[Crop]) -> Tensor:
        jpegs, corners, sizes, mirrored = zip(*crops, strict=True)
        (images,) = self._pipeline.run(
            jpegs=[np.frombuffer(jpeg, np.uint8) for jpeg in jpegs],
            corners=np.array(corners, np.int32),
            sizes=np.array(sizes, np.int32),
            mirrored=np.array(mirrored, np.int32),
        )
        return torch.from_dlpack(images.as_tensor())

    @cached_property
    def _pipeline(self) -> Any:
        from nvidia.dali import Pipeline, fn

        on_gpu = self.decode_on == "gpu"
        threads = self.delivery.cores()
        device = torch.cuda.current_device() if on_gpu else None
        with Pipeline(self.batch_size, min(threads, 8), device, prefetch_queue_depth=1) as pipeline:
            jpegs, corners, sizes, mirrored = (
                fn.external_source(name=name) for name in ("jpegs", "corners", "sizes", "mirrored")
            )
            images: Any = fn.decoders.image_slice(jpegs, corners, sizes, device="mixed" if on_gpu else "cpu")
            images = fn.resize(images, size=[float(side) for side in self.input_spec.size or ()])
            pipeline.set_outputs(fn.flip(images, horizontal=mirrored))
        return pipeline

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_pipeline"}

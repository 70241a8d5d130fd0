import logging
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms import v2

import project.data
from project.core.batches import send
from project.core.construct import describe
from project.core.errors import UnreadableError, require, require_range
from project.core.palette import class_colours
from project.core.roles import Roles
from project.data.augment import coin_flips, in_chunks
from project.data.crops import Crops
from project.data.encoder import Encoder
from project.data.held import Held
from project.data.images import IMAGES, open_image, resize, stack_pixels, write_image
from project.data.index import Index, Rows
from project.data.loader import Sample
from project.data.module import DataModule
from project.data.sampler import Draw
from project.data.sources.manifest import read_inputs
from project.data.sources.source import choose_source
from project.data.splits import TRAIN
from project.data.store import CacheJob
from project.data.survey import survey_pixels
from project.spec import BLANK, Batch, DataSpec, InputSpec, height_and_width
from project.tasks.segmentation.cache import CachedPatches, resize_mask
from project.tasks.segmentation.mask_classes import MaskClasses, MaskValues, written
from project.tasks.segmentation.masks import MaskFolders
from project.tasks.segmentation.meanings import require_known, survey_classes
from project.tasks.segmentation.source import DenseSource

log = logging.getLogger(__name__)
LAYOUTS = (
    "MaskFolders",
    "HDF5Fields",
    "PascalVOC",
    "Cityscapes",
    "MasksBeside",
    "Polygons",
)  # as they are tried


class SegmentationData(DataModule):
    """Images or fields with a class for each pixel. Evaluation scores whole masks at their own size.

    A batch of N samples is a dict. Its `input` is (N, C, H, W) uint8 pixels or float32 fields, and its
    `index` is their (N) rows. Its `target` is (N, H, W) classes, with `BLANK` where a pixel is ignored, and
    is missing in `predict`. Outside training N is 1, and `target` has the file's own `size`, (height, width).

    With a cache, a batch also has `features`, (N, D, h, w). In training they take the place of `input`, and
    `target` is (N, 4h, 4w).

    Args:
        source: The layout or file format and its settings, such as `MaskFolders`. Unset, it is recognised.
        image_size: Inputs are resized to this number, or height and width. Unset, they keep their size.
        crop_size: Training takes random crops of this size. Unset, it takes whole inputs.
        scale_range: The least and the most by which a training crop is enlarged.
        flip: Mirror half of the training samples, left to right.
        color_jitter: How far an image's brightness, contrast and saturation vary, as a share.
        ignore_index: The mask value of pixels that are neither trained on nor scored.
        mask_values: A class for each value or colour of the masks, or for each name of shapes; or null.
        augment_on: `workers` augment samples one by one; the `device` does it by the batch.
        white_level: The value that is white in images of more than 8 bits, such as 4095 for 12.
        cache_features: While a transformer is frozen, work out each image's patch features once.
        cache_views: Views of each training image that are cached too: mirrored, scaled and recoloured.
    """

    demo_name = "shapes-1"
    argument_roles: ClassVar[Roles] = dict.fromkeys(("source", "ignore_index", "mask_values"), ("fixed",))

    def __init__(
        self,
        source: DenseSource | None = None,
        image_size: int | list[int] | None = None,
        crop_size: int | list[int] | None = None,
        scale_range: Sequence[float] = (1.0, 1.0),
        flip: bool = False,
        color_jitter: float = 0.0,
        ignore_index: int | None = 255,
        mask_values: MaskValues | None = None,
        batch_size: int = 4,
        augment_on: Literal["workers", "device"] = "workers",
        white_level: int | None = None,
        cache_features: bool = False,
        cache_views: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(batch_size=batch_size, **kwargs)
        require(
            len(scale_range) == 2 and 0.05 <= scale_range[0] <= scale_range[1] <= 20,
            f"data.scale_range must be [least, most], from 0.05 to 20, not {scale_range}.",
        )
        require_range("data.color_jitter", color_jitter, 0, 1)
        require_range("data.cache_views", cache_views, 0, 1000)
        require(
            not cache_views or flip or color_jitter or tuple(scale_range) != (1, 1),
            "data.cache_views needs something to vary. Set data.flip, scale_range or color_jitter.",
        )
        require(self.label_kind == "class", "A mask has a class for each pixel. Unset data.label_kind.")
        require(not self.balanced, "data.balanced needs one label a sample. Use model.class_weights.")
        self.chosen_source, self.source = source, source or MaskFolders()
        require_range("data.white_level", white_level, 1)
        self.white_level = self.source.white_level = white_level
        self.size = height_and_width(image_size, "data.image_size")
        self.crop_size = height_and_width(crop_size, "data.crop_size")
        self.scale_range, self.flip, self.augment_on = scale_range, flip, augment_on
        self.jitter = v2.ColorJitter(color_jitter, color_jitter, color_jitter) if color_jitter else None
        self.ignore_index, self.mask_values = ignore_index, mask_values
        self.cache_features, self.cache_views = cache_features, cache_views
        self._patches: CachedPatches | None = None
        self.mask_classes: MaskClasses | None = None
        self._takes_declared = True  # legends and nodata tags; not for a run that was trained without them
        self.eval_batch_size = 1  # inputs differ in size, and padding would change their results

    def read(self, root: Path) -> Index:
        known = [getattr(project.data, name)() for name in LAYOUTS if name in dir(project.data)]
        source, read = choose_source(root, self.chosen_source, [*known, MaskFolders()])
        ours, theirs = ((own.kind, own.mask_values, type(own).class_names) for own in (source, self.source))
        require(root is not self.val_root or ours == theirs, "data.val_root needs data.root's layout.")
        self.source, source.white_level, source.cache_dir = source, self.white_level, self.cache_dir
        source.report_missing = self.catalogue.note_missing
        if source.kind != IMAGES:
            self._arguments["source"] = describe(source)  # so that `predict` need not guess
        return read()

    def read_inputs(self, path: Path) -> Index:
        return read_inputs(path, self.source.kind)

    def write_input(self, sample: object, stem: Path) -> Path:
        if self.source.kind != IMAGES:
            return super().write_input(sample, stem)
        return write_image(sample, stem, self.white_level)

    def hold_input(self, held: Held) -> Index | None:
        return Index.holding(held) if self.source.kind == IMAGES else None

    def default_input_spec(self) -> InputSpec:
        return InputSpec(self.size, None)

    def probe(self, stage: str) -> None:
        """Find the classes, and count their pixels, in an even sample of the masks."""
        if stage == "predict":
            self.mask_classes = None
            return
        if stage == "fit" and self.source.kind == IMAGES:
            survey_pixels(
                lambda row: open_image(self.index.path(row), None, self.white_level), self.stage_rows(stage)
            )
        if stage == "fit" and self.mask_values and (names := self.source.class_names(self.index)):
            require_known(self.mask_values, names)
        self._find_classes()

    def _find_classes(self) -> None:
        mapping = self.mask_values or self.source.mask_values
        self.survey = survey_classes(
            self.source, self.index, mapping, self.ignore_index, self._takes_declared, self.note_unreadable
        )
        self.mask_classes = self.survey.classes
        self.index.classes = self.mask_classes.names

    def count_classes(self, rows: Rows) -> Rows:
        if not self.mask_classes:
            return np.zeros(len(self.index.classes), np.int64)
        return self.survey.count_classes(rows)

    def configured_spec(self) -> dict[str, Any]:
        return {"size": self.size}

    def make_spec(self) -> DataSpec:
        assert self.mask_classes is not None
        inputs = self.source.describe_input(self.index, self.index.rows("train"), self.cache_dir)
        values, colours = self.mask_classes.values(), [*map(written, self.mask_classes.colours or ())]
        spec = replace(super().make_spec(), dense=True, **inputs)
        return replace(spec, mask_values=values, mask_colours=colours or None)

    def serve(self, model_spec: DataSpec, input_spec: InputSpec) -> None:
        """Masks without class names are taken to be numbered like those that trained the model."""
        if self.mask_classes and self.mask_classes.hides_numbers(model_spec.classes):
            self._takes_declared = False
            self._find_classes()
        by_value = {str(value): number for number, value in enumerate(model_spec.mask_values or ())}
        super().serve(replace(model_spec, aliases=by_value), input_spec)
        self._patches, self.loads_quickly = None, False  # it may be of another model, or of other rows

    def state_dict(self) -> dict[str, Any]:
        is_declared = bool(self.mask_classes and self.mask_classes.is_declared)
        return super().state_dict() | {"declared_classes": is_declared}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """A run that took its masks' values as they are goes on doing so, whatever lies beside them now."""
        if state_dict:
            self._takes_declared = state_dict.get("declared_classes", False)
        super().load_state_dict(state_dict)

    def write_demo(self, folder: Path) -> None:
        from project.tasks.segmentation.demo import write_shapes

        write_shapes(folder)

    def cache_jobs(self, rows: Rows, encoder: Encoder | None) -> Iterator[CacheJob]:
        self._patches, self.loads_quickly = None, False
        if self.cache_features and encoder is not None:
            if self.crop_size:
                log.info("Cached features are those of whole images, so data.crop_size is not used.")
            self._patches, self.loads_quickly = (
                CachedPatches(self, rows, encoder, self._pixels, self._labels),
                True,
            )
            yield self._patches.features.job()

    def load(self, row: int, training: bool) -> Sample:
        if training and self._patches and (sample := self._patches.training_sample(row)):
            return sample
        image, target = self._read_input(row), self._labels(row, training) if self.mask_classes else None
        size = image.shape[1], image.shape[2]
        if target is not None and target.shape != size:
            raise UnreadableError(
                f"{self.index.path(row)} is of size {size}, and its labels are of size {tuple(target.shape)}."
            )
        image, smaller = self._shrink(image, target if training else None)
        if smaller is not None:
            target = resize_mask(smaller, image.shape[1:])
            # For the device, half as many bytes of labels travel.
            image, target = (
                (image, target.int()) if self.augment_on == "device" else self._augment(image, target)
            )
        features = self._patches.features.get(row) if self._patches and not training else None
        return {"input": image, "target": target, "size": size, "features": features}

    def load_batch(self, rows: Rows, draw: Draw) -> Batch | None:
        seeds = draw.sample_seeds
        return self._patches.training_batch(rows, seeds) if self._patches and seeds else None

    def _pixels(self, row: int) -> Tensor:
        """An input as the model sees it in evaluation."""
        return self._shrink(self._read_input(row), None)[0]

    def _labels(self, row: int, training: bool) -> Tensor:
        """The model's class for each pixel of the file."""
        assert self.mask_classes is not None
        mask = self.source.load_mask(self.index, row, training, self.mask_classes.in_colour)
        return torch.from_numpy(self.class_ids[self.mask_classes.translate(mask, self.index.path(row))])

    def _read_input(self, row: int) -> Tensor:
        image, wanted = self.source.load_input(self.index, row), self.model_spec.channels
        if len(image) != wanted:
            raise UnreadableError(
                f"{self.index.content(row)} has {len(image)} channels; the model takes {wanted}."
            )
        return image

    def _shrink(self, image: Tensor, target: Tensor | None) -> tuple[Tensor, Tensor | None]:
        image, target = self.source.downsample(image, target)
        return resize(image, self.input_spec.size) if self.input_spec.size else image, target

    def _augment(self, image: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        whole = image.shape[1:]
        height, width = map(min, self.crop_size or whole, whole)
        scale = max(random.uniform(*self.scale_range), height / whole[0], width / whole[1])
        rows, columns = _random_span(height / scale, whole[0]), _random_span(width / scale, whole[1])
        image = resize(image[:, rows, columns], (height, width))
        target = resize_mask(target[rows, columns], (height, width))
        if self.flip and random.random() < 0.5:
            image, target = image.flip(-1), target.flip(-1)
        return self.jitter(image) if self.jitter and image.dtype == torch.uint8 else image, target

    def augment_batch(self, batch: Batch, device: torch.device) -> Batch:
        """What `_augment` does for one sample."""
        if "features" in batch:
            return batch
        whole = batch.pop("shape")
        draws = torch.rand(len(whole), 3, dtype=torch.float64, device="cpu").numpy()
        sizes = np.minimum(self.crop_size or whole, whole)
        scales = np.maximum(np.interp(draws[:, 0], (0, 1), self.scale_range), (sizes / whole).max(1))
        lengths = np.rint(sizes / scales[:, None]).astype(np.int64).clip(1, whole)
        starts = (draws[:, 1:] * (whole - lengths + 1)).astype(np.int64)
        crops = Crops(starts, lengths, sizes, coin_flips(len(whole), self.flip))
        images = crops.of_images(send(batch["input"], device))
        if self.jitter and images.dtype == torch.uint8:
            images = torch.cat(in_chunks(self.jitter, images))
        return batch | {"input": images, "target": crops.of_masks(send(batch["target"], device))}

    def loading_remedies(self) -> list[str]:
        moves = self.jitter and self.augment_on == "workers"  # crops alone are cheaper than their transfer
        return super().loading_remedies() + (["--data.augment_on device"] if moves else [])

    def collate(self, samples: list[Sample]) -> Batch:
        """Training samples that are smaller than the others are padded with ignored pixels."""
        batch: Batch = {}
        for key in ("input", "features", "target"):
            if parts := [sample[key] for sample in samples if sample.get(key) is not None]:
                batch[key] = (stack_pixels if key != "target" else torch.stack)(_padded(parts))
        if "input" in batch and self.augment_on == "device":
            batch["shape"] = np.array([sample["input"].shape[1:] for sample in samples])
        return batch | ({"size": samples[0]["size"]} if "input" in batch else {})

    def inspect(self, row: int) -> tuple[dict[str, float], Tensor]:
        """The image is tinted with its classes' colours, which shows whether the mask is aligned."""
        sample = self.load(row, training=(training := self.index.splits[row] == TRAIN))
        if training and self.augment_on == "device":
            sample["input"], sample["target"] = self._augment(sample["input"], sample["target"].long())
        image = sample["input"]
        if image.dtype == torch.uint8:
            labels = resize_mask(sample["target"], image.shape[1:])
            colours = torch.from_numpy(class_colours(len(self.model_spec.classes)))[labels]
            image = image // 2 + colours.permute(2, 0, 1) // 2
        return dict(zip(("height", "width"), sample["size"], strict=True)), image


def _random_span(length: float, within: int) -> slice:
    steps = min(max(round(length), 1), within)
    start = random.randint(0, within - steps)
    return slice(start, start + steps)


def _padded(parts: list[Tensor]) -> list[Tensor]:
    """To the size of the largest: (C, H, W) maps with their own edges, and (H, W) masks with `BLANK`."""
    height, width = (max(part.shape[side] for part in parts) for side in (-2, -1))
    pad = partial(F.pad, value=BLANK) if parts[0].ndim == 2 else partial(F.pad, mode="replicate")
    margins = [(0, width - part.shape[-1], 0, height - part.shape[-2]) for part in parts]
    return [pad(part, own) if any(own) else part for part, own in zip(parts, margins, strict=True)]

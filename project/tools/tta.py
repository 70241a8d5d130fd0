"""Test-time augmentation: a prediction is the mean over those views that training has shown to be safe."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import center_crop, horizontal_flip

from project.core.construct import construct, is_node
from project.core.errors import require
from project.core.protocols import Checkpoint
from project.core.trust import foreign_modules, import_maker, trust_options
from project.data.augment import Augment
from project.data.images import resize
from project.models.task import Task

log = logging.getLogger(__name__)
View = Callable[[Tensor], Tensor]
CLOSE_UP = 0.8  # of the image's area


def average_views(task: Task, checkpoint: Checkpoint, trust: Sequence[str] = ()) -> None:
    """From now on, the task pools its output for each image with those for the image's other views."""
    require(not task.data_spec.window, "Views are averaged for images and masks, not videos. Leave out tta.")
    require(
        task.data_spec.label_kind != "none", "Views are averaged for labels and masks only. Leave out tta."
    )
    views = _safe_views(task, checkpoint, trust)
    if not views:
        log.warning("tta changes nothing, because this model was trained without flips and random crops.")
        return

    def pool(_: Task, inputs: tuple[Tensor], plain: Tensor) -> Tensor:
        others = [task.forward(view(*inputs)) for view in views]
        if task.data_spec.dense:  # a mask's only other view is the mirrored one
            others = [horizontal_flip(logits) for logits in others]
        by_sample = torch.stack([plain, *others], dim=1).float()
        return torch.stack([task.target_kind.pool(logits) for logits in by_sample])

    task.register_forward_hook(pool)


def _safe_views(task: Task, checkpoint: Checkpoint, trust: Sequence[str]) -> list[View]:
    settings = (checkpoint.get("data") or {}).get("init_args", {})
    if task.data_spec.dense:
        return [horizontal_flip] if settings.get("flip") else []
    if not is_node(node := settings.get("augment")):
        return []
    if modules := foreign_modules([node["class_path"]], trust):
        log.info(f"If {node['class_path']} extends Augment, tta can follow it: add {trust_options(modules)}.")
        return []
    kind = import_maker(node["class_path"], trust)
    if not (isinstance(kind, type) and issubclass(kind, Augment)):
        return []  # nothing tells what another transform does
    augment: Augment = construct(node, trust)
    flips, least_area = augment.flip, (augment.crop_scale or [1])[0]
    if settings.get("cache_features") and not settings.get("cache_views") and task.frozen_encoder():
        # The augmentation never ran. A close-up keeps a class, but it may change a measurement.
        log.info("tta mirrors nothing: no cached features were mirrored. Train with --data.cache_views 4.")
        flips, least_area = False, 1 if task.data_spec.label_kind == "numbers" else least_area
    views: list[View] = [partial(_close_up, area=max(least_area, CLOSE_UP))] if least_area < 1 else []
    return [*views, horizontal_flip, *map(_mirrored, views)] if flips else views


def _close_up(pixels: Tensor, area: float) -> Tensor:
    height, width = pixels.shape[-2:]
    # Equal margins, so that a mirrored image has the mirrored close-up.
    kept = [side - 2 * round(side * (1 - math.sqrt(area)) / 2) for side in (height, width)]
    enlarged = resize(center_crop(pixels, kept).float(), (height, width))  # only a CPU resizes bytes
    return (enlarged if pixels.is_floating_point() else enlarged.round()).to(pixels.dtype)


def _mirrored(view: View) -> View:
    return lambda pixels: horizontal_flip(view(pixels))

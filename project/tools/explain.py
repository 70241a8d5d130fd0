"""Pictures of what a model looked at: Grad-CAM, with each place's own gradient (HiResCAM)."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from project.callbacks.figures import caption, new_figure, show_pixels, to_png
from project.core.errors import UserError, require
from project.core.files import write_atomically
from project.data.module import DataModule
from project.models.steps import has_one_label
from project.models.task import Task
from project.nets.backbone import Backbone
from project.spec import Batch

MAX_PANELS = 4
PATCH_SIZES = (2, 4, 8, 14, 16, 32, 64)
MAX_EXTRA_TOKENS = 8  # for the class, and registers


class Explainer(pl.Callback):
    """Writes each input beside the heat of its predicted classes, tags or numbers."""

    def __init__(self, folder: Path, task: Task, data: DataModule) -> None:
        backbone = getattr(task, "backbone", None)
        if not has_one_label(task.data_spec) or task.data_spec.window or not isinstance(backbone, Backbone):
            raise UserError(f"--explain is for image classifiers, not a {type(task).__name__}. Leave it out.")
        require(folder.is_dir() or not folder.exists(), f"--explain: {folder} is a file. Name a folder.")
        self.task, self.backbone = task, backbone
        self.paths = [folder / name for name in data.index.output_names(".explained.png")]
        inputs = {os.path.realpath(data.index.path(row)) for row in range(len(data.index))}
        require(
            inputs.isdisjoint(map(os.path.realpath, self.paths)),
            f"--explain would overwrite inputs in {folder}. Name a folder outside --input.",
        )

    @torch.inference_mode(False)
    def on_predict_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        self.task.freezing.drop_fast_copies()  # they have no gradients
        self.layer = last_spatial_layer(self.backbone)

    @torch.inference_mode(False)
    def on_predict_batch_end(
        self, trainer: pl.Trainer, model: object, outputs: object, batch: Batch, *args: int
    ) -> None:
        for row, pixels in zip(batch["index"].tolist(), batch.get("input", ()), strict=True):
            write_atomically(self.paths[row], _draw(pixels.cpu(), heat_maps(self.task, self.layer, pixels)))


def last_spatial_layer(backbone: Backbone) -> nn.Module:
    """The last layer with weights whose output has a place for each part of the image, and is read there.

    In a convolutional net that is the last feature map. A transformer that keeps only its class token
    reads the patches for the last time in the attention of its last block.
    """
    pixels = (backbone.example(1) / 255).requires_grad_()
    with _recording(part for part in backbone.net.modules() if list(part.parameters())) as outputs:
        features = backbone(pixels)
    score = features.cumsum(1).sum()  # a plain sum would be constant after a LayerNorm
    for layer, output in reversed(outputs):
        if _as_map(output, pixels.shape) is not None:
            (gradient,) = torch.autograd.grad(score, output, retain_graph=True, materialize_grads=True)
            if (places := _as_map(gradient, pixels.shape)) is not None and places.any():
                return layer
    raise UserError("--explain finds no feature map and no patch tokens in this backbone. Leave it out.")


def heat_maps(task: Task, layer: nn.Module, pixels: Tensor) -> dict[str, Tensor]:
    """For one (C, H, W) uint8 image, an (h, w) map for each thing that is predicted, by its title."""
    with _recording([layer]) as outputs:
        logits = task((pixels[None] / 255).requires_grad_())[0].float()
    activation, maps = outputs[0][1], {}  # any later ones are of other views
    for title, score in _scores(task, logits).items():
        (gradient,) = torch.autograd.grad(score, activation, retain_graph=True)
        shares = _as_map(gradient.float() * activation.detach(), pixels.shape)
        assert shares is not None
        heat = shares.sum(0).cpu()
        # A number is explained by what lowers it too.
        maps[title] = (heat - heat.median()).abs() if task.data_spec.label_kind == "numbers" else heat.relu()
    return maps


def _scores(task: Task, logits: Tensor) -> dict[str, Tensor]:
    names, kind = [caption(name) for name in task.data_spec.classes], task.data_spec.label_kind
    if kind == "numbers":
        return {f"{n + 1}. {names[n]}: {value:.4g}": value for n, value in enumerate(logits[:MAX_PANELS])}
    if kind == "tags":
        chances, count = logits.sigmoid(), max(int((logits > 0).sum()), 1)
    else:  # what raises all classes alike decides nothing
        chances, count, logits = logits.softmax(0), task.top_k, logits - logits.mean()
    best = logits.argsort(descending=True)[: min(count, MAX_PANELS)].tolist()
    return {f"{place}. {names[n]}: {chances[n]:.0%}": logits[n] for place, n in enumerate(best, start=1)}


@contextmanager
def _recording(layers: Iterable[nn.Module]) -> Iterator[list[tuple[nn.Module, Tensor]]]:
    """The layers' outputs, in the order in which they are made."""
    outputs = []

    def record(layer: nn.Module, inputs: object, output: object) -> None:
        output = output[0] if isinstance(output, tuple) else output
        if isinstance(output, Tensor) and output.requires_grad:
            outputs.append((layer, output))

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(record))
        yield outputs


def _as_map(output: Tensor, image: torch.Size) -> Tensor | None:
    """One image's feature map or patch tokens as (D, h, w). None for any other output."""
    (height, width), layouts = image[-2:], []
    if len(output) == 1 and output.ndim == 4:
        layouts = [output[0], output[0].movedim(-1, 0)]
    elif len(output) == 1 and output.ndim == 3:
        for rows, columns in ((height // size, width // size) for size in PATCH_SIZES):
            if 0 <= (extra := output.shape[1] - rows * columns) <= MAX_EXTRA_TOKENS:
                layouts.append(output[0, extra:].T.reshape(output.shape[2], rows, columns))
    for layout in layouts:
        rows, columns = layout.shape[1:]
        if rows * columns > 1 and abs(rows * width - columns * height) < max(height, width):
            return layout  # it has the image's proportions
    return None


def _draw(pixels: Tensor, maps: dict[str, Tensor]) -> bytes:
    height, width = pixels.shape[1:]
    with new_figure(2.6 * (1 + len(maps)), 2.6 * min(height / width, 2) + 0.3, layout=None) as figure:
        figure.subplots_adjust(0.01, 0.01, 0.99, 1 - 0.3 / figure.get_figheight(), wspace=0.03)
        first, *others = figure.subplots(1, 1 + len(maps))
        show_pixels(first, pixels, "input")
        for axes, (title, heat) in zip(others, maps.items(), strict=True):
            show_pixels(axes, pixels.float().mean(0, keepdim=True), title)  # grey, so that colour is heat
            extent = axes.images[0].get_extent()
            axes.imshow(heat.numpy(), "inferno", alpha=0.6, vmin=0, extent=extent, interpolation="bicubic")
        return to_png(figure)

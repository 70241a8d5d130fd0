"""A vision transformer as a map of features, with a place for each patch of the image."""

from typing import Protocol, cast

import timm
import torch
import torch.nn.functional as F
from timm.layers import to_2tuple
from torch import Tensor, nn

from project.core.errors import UserError, require, require_range
from project.core.exports import optional
from project.nets import pretrained as zoo
from project.nets.normalize import Normalize, dense_spec
from project.nets.tiles import tiled
from project.spec import Blueprint, DataSpec, InputSpec

TIMM_FAMILIES = ("vision_transformer", "deit", "eva")  # those that take images of any size
MAX_EXTRA_TOKENS = 16  # for the class, and registers
OTHER = "Name a plain vision transformer, such as facebook/dinov2-small."


class Transformer(Protocol):
    def tokens(self, images: Tensor, layers: list[int]) -> list[Tensor]:
        """The (B, N, D) outputs of these blocks, counted from 1. The patches are the last tokens."""


class PatchBackbone(nn.Module):
    """From (B, C, H, W) pixels of any size to a (B, width, h, w) map that covers the whole image.

    An image is stretched to the next whole number of patches, so h is about H / 14 for DINOv2.

    Args:
        name: A vision transformer of timm or of Hugging Face.
        pretrained: `True` downloads its weights, a path reads them, `False` starts from none.
        data: What the task's `build` is given.
        layers: The blocks whose features are joined, counted from 1. Unset, an early one and the last.
        tile: An image with a longer side is encoded in tiles of this size.
        blueprint: The task's own, with which a checkpoint opens without the network.
    """

    def __init__(
        self,
        name: str,
        pretrained: bool | str,
        data: DataSpec,
        layers: list[int] | None = None,
        tile: int = 672,
        blueprint: Blueprint | None = None,
    ) -> None:
        super().__init__()
        self.net, spec, self.patch, depth = _create(name, pretrained, data, blueprint or Blueprint())
        self.layers, self.tile = sorted(set(layers or [max(depth // 4, 1), depth])), tile
        for layer in self.layers:
            require_range(f"Each of model.layers, for {name},", layer, 1, depth)
        require_range("model.tile", tile, 2 * max(self.patch))
        self.spec, self.takes_pixels = dense_spec(spec, data)
        self.normalize = Normalize(self.spec.mean, self.spec.std)
        try:
            with torch.no_grad():
                self.width = self.eval()(self.example()[:1]).shape[1]
        except (RuntimeError, AssertionError, ValueError) as error:
            reason = zoo.short_reason(error)
            raise UserError(f"model.backbone: {name} cannot take this input ({reason}). {OTHER}") from error
        self.train()

    @staticmethod
    def takes(source: str | nn.Module, blueprint: Blueprint) -> bool:
        """Whether `source` names one of timm's vision transformers, or any model of Hugging Face."""
        if not isinstance(source, str):
            return False
        return _is_hugging_face(source, blueprint) or timm.models.is_model_in_modules(
            zoo.timm_architecture(source, blueprint), TIMM_FAMILIES
        )

    def forward(self, pixels: Tensor) -> Tensor:
        rows, columns = self._grid(pixels)
        size = rows * self.patch[0], columns * self.patch[1]
        images = F.interpolate(self.normalize(pixels), size, mode="bilinear")
        if torch.compiler.is_exporting() or max(pixels.shape[-2:]) <= self.tile:
            return self._encode(images)
        parts = list(tiled(self._encode, images, self.tile, (rows, columns), self.patch))
        whole = parts[0][2].new_empty(*parts[0][2].shape[:2], rows, columns)
        for down, across, part in parts:
            whole[..., down, across] = part
        return whole

    def _grid(self, images: Tensor) -> tuple[int, int]:
        (height, width), (down, across) = images.shape[-2:], self.patch
        return (height + down - 1) // down, (width + across - 1) // across

    def _encode(self, images: Tensor) -> Tensor:
        (rows, columns), maps = self._grid(images), []
        for tokens in cast(Transformer, self.net).tokens(images, self.layers):
            extra = tokens.shape[1] - rows * columns
            if tokens.ndim != 3 or not 0 <= extra <= MAX_EXTRA_TOKENS:
                raise ValueError("it does not keep one token for each patch")
            # Layers differ in scale, and only the last has a norm of its own.
            maps.append(F.layer_norm(tokens[:, extra:], tokens.shape[2:]))
        return torch.cat(maps, 2).unflatten(1, (rows, columns)).permute(0, 3, 1, 2)

    def example(self) -> Tensor:
        return self.normalize.example((6 * self.patch[0], 8 * self.patch[1]), self.takes_pixels)

    def extra_repr(self) -> str:
        return f"layers={self.layers}"  # cached features are keyed by this


class TimmTokens(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.timm = model

    def tokens(self, images: Tensor, layers: list[int]) -> list[Tensor]:
        blocks = [layer - 1 for layer in layers]
        return self.timm.forward_intermediates(  # type: ignore[operator]
            images, blocks, stop_early=True, output_fmt="NLC", intermediates_only=True
        )


def _is_hugging_face(name: str, blueprint: Blueprint) -> bool:
    with optional():
        from project.nets.huggingface import is_named

        return is_named(name, blueprint)
    return False


def _create(
    name: str, pretrained: bool | str, data: DataSpec, blueprint: Blueprint
) -> tuple[nn.Module, InputSpec, tuple[int, int], int]:
    """The net, its preprocessing, the size of its patches, and the number of its blocks."""
    refusal = f"model.backbone: {name} does not divide an image into patches. {OTHER}"
    require(PatchBackbone.takes(name, blueprint), refusal)
    if _is_hugging_face(name, blueprint):
        from project.nets.huggingface import create

        net, spec = create(name, pretrained, blueprint)
        settings = blueprint.transformers_models[name]["config"]
        patch, depth = settings.get("patch_size"), settings.get("num_hidden_layers")
        require(patch and depth, refusal)
        return net, spec, to_2tuple(patch), cast(int, depth)
    options = {"num_classes": 0, "in_chans": data.channels, "dynamic_img_size": True}
    model = zoo.create_timm(name, pretrained, None, blueprint, **options)
    patch, blocks = model.patch_embed.patch_size, model.get_submodule("blocks")  # type: ignore[union-attr]
    return TimmTokens(model), zoo.timm_input_spec(model), to_2tuple(patch), len(list(blocks.children()))

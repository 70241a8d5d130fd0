import copy
import hashlib
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from project.core.construct import settings_of, source_code
from project.core.errors import UserError, require
from project.core.exports import optional
from project.nets import pretrained as zoo
from project.nets.layout import channels_last, feature_axis
from project.nets.normalize import Normalize
from project.spec import Blueprint, DataSpec, InputSpec


class Backbone(nn.Module):
    """A network and its preprocessing: from images (B, C, H, W) or clips (B, C, L, H, W) to (B, width)."""

    def __init__(self, net: nn.Module, spec: InputSpec, finds_axis: bool = True) -> None:
        super().__init__()
        self.spec = spec
        self.normalize = Normalize(spec.mean, spec.std)
        self.net = net if spec.clip_frames > 1 else channels_last(net)
        # In a list, so that it is neither saved nor moved with this module.
        self._fast: list[tuple[nn.Module, torch.device]] = []
        self.work_device: str | None = None  # where the fast copy runs, if not beside the rest of the model
        output = self._try_example()
        if finds_axis and spec.feature_axis is None and feature_axis(net, output) != 1:
            self.spec = replace(spec, feature_axis=-1)
        self.width = self._pool(output).shape[1]

    @classmethod
    def create(
        cls,
        source: str | nn.Module,
        pretrained: bool | str,
        data: DataSpec,
        keep_head: bool = False,
        clip_frames: int | None = None,
        blueprint: Blueprint | None = None,
        work_device: str | None = None,
    ) -> "Backbone":
        """From the name of an image net or of a torchvision 3-D net, or from a module."""
        blueprint = blueprint or Blueprint()
        try:
            torch.empty(0, device=work_device)
        except (RuntimeError, AssertionError) as error:
            raise UserError(f"model.backbone_device: this machine has no device {work_device}.") from error
        if isinstance(source, nn.Module):
            net, spec = source, getattr(source, "input_spec", InputSpec(size=(224, 224)))
            if isinstance(pretrained, str):
                zoo.load_weights(net, pretrained)
        elif zoo.is_clip_net(source):
            net, spec = zoo.create_clip_net(source, pretrained)
            if blueprint.format_1:
                spec = replace(spec, fps=15.0, clip_frames=16)
        else:
            net, spec = _image_net(source, pretrained, data, keep_head, blueprint)
        if blueprint.format_1:
            spec = replace(spec, crop_mode="center", feature_axis=None)
        configured: dict[str, Any] = {"size": data.size, "fps": data.fps, "clip_frames": clip_frames}
        spec = replace(spec, **{name: value for name, value in configured.items() if value})
        backbone = cls(net, replace(spec, crop=None) if data.whole_picture else spec, not blueprint.format_1)
        backbone.work_device = work_device
        return backbone

    def take_head(self, data: DataSpec) -> tuple[nn.Module, DataSpec]:
        """Give up timm's classifier, so that it trains while this is frozen. The spec gets its classes."""
        require(
            data.label_kind == "class",
            f"A pretrained head gives no {data.label_kind}. Unset model.keep_head.",
        )
        net: Any = self.net
        require(
            hasattr(net, "get_classifier") and isinstance(net.get_classifier(), nn.Linear),
            "model.keep_head needs a timm backbone that ends in one linear classifier.",
        )
        head, (classes, aliases) = net.get_classifier(), zoo.timm_classes(net)
        if data.classes != classes:
            data = replace(data, classes=classes, aliases=aliases, class_counts=None)
        net.reset_classifier(0)
        self.width = net.head_hidden_size
        return head, data

    def example(self, count: int = 2) -> Tensor:
        clip = (self.spec.clip_frames,) if self.spec.clip_frames > 1 else ()
        shape = (count, len(self.spec.mean), *clip, *(self.spec.size or (224, 224)))
        generator = torch.Generator().manual_seed(0)
        noise = torch.randint(256, shape, dtype=torch.uint8, generator=generator, device="cpu")
        return noise.to(self.normalize.mean.device)

    def forward(self, pixels: Tensor) -> Tensor:
        if not self._fast:
            features = self.net(self.normalize(pixels))
        else:
            net, device = self._fast[0]
            with torch.no_grad():
                features = net(self.normalize(pixels).to(device)).to(pixels.device)
        return self._pool(features)

    def _pool(self, output: Tensor) -> Tensor:
        if output.ndim == 2:
            return output
        return output.movedim(self.spec.feature_axis or 1, 1).flatten(2).mean(2)

    def use_fast_copy(self, device: str | torch.device) -> None:
        """While frozen, run a temporary copy on `device`, with BatchNorm folded into its convolutions."""
        from torch.fx.experimental.optimization import fuse

        if self._fast:
            return
        net = copy.deepcopy(self.net).eval().requires_grad_(False)
        try:
            net = fuse(net, inplace=True)
        except Exception:  # not every network can be traced; those run as they are
            net = copy.deepcopy(self.net).eval().requires_grad_(False)
        device = self.work_device or device
        net = net.to(device)
        self._fast = [(net if self.spec.clip_frames > 1 else channels_last(net), torch.device(device))]

    def drop_fast_copy(self) -> None:
        self._fast = []

    def fingerprint(self) -> str:
        """Changes whenever the features of a given image could."""
        about = f"{self.net} {source_code(self.net)} {settings_of(self.net)} {self.spec}"
        digest = hashlib.blake2b(about.encode(), digest_size=16)
        for name, tensor in self.net.state_dict().items():
            digest.update(name.encode())
            digest.update(tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def _try_example(self) -> Tensor:
        example = self.example(1)
        self.eval()
        try:
            with torch.no_grad():
                output = self.net(self.normalize(example))
        except (RuntimeError, AssertionError, ValueError) as error:
            raise UserError(
                f"model.backbone cannot take input of shape {tuple(example.shape)}: {error} "
                "Check data.image_size, and for video model.clip_frames."
            ) from error
        finally:
            self.train()
        require(
            isinstance(output, Tensor) and output.ndim > 1,
            "model.backbone must return one tensor: (B, D) features, (B, N, D) tokens or a (B, D, H, W) map.",
        )
        return output


def _image_net(
    name: str, pretrained: bool | str, data: DataSpec, keep_head: bool, blueprint: Blueprint
) -> tuple[nn.Module, InputSpec]:
    with optional():
        from project.nets.huggingface import create, is_named

        if is_named(name, blueprint):
            return create(name, pretrained, blueprint)
    options = {} if keep_head else {"num_classes": 0}
    net = zoo.create_timm(name, pretrained, data.size, blueprint, **options)
    return net, zoo.timm_input_spec(net)

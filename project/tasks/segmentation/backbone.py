from typing import Any

import torch
from torch import Tensor, nn

from project.core.errors import UserError, require
from project.nets import pretrained as zoo
from project.nets.layout import channels_last
from project.nets.normalize import Normalize, dense_spec
from project.spec import Blueprint, DataSpec, InputSpec
from project.tasks.segmentation.deeplab import DeepLabDecoder


class DenseBackbone(nn.Module):
    """A network and its preprocessing: from (B, C, H, W) images to the maps that a decoder takes."""

    def __init__(
        self,
        source: str | nn.Module,
        pretrained: bool | str,
        data: DataSpec,
        output_stride: int,
        blueprint: Blueprint | None = None,
    ) -> None:
        super().__init__()
        self.output_stride, self.is_encoder = output_stride, isinstance(source, str)
        if isinstance(source, str):
            options = {"features_only": True, "in_chans": data.channels, "output_stride": output_stride}
            net: Any = zoo.create_timm(source, pretrained, None, blueprint or Blueprint(), **options)
            spec, strides = zoo.timm_input_spec(net), net.feature_info.reduction()
            require(4 in strides, f"model.backbone: {source} has no map at stride 4, which DeepLabv3+ needs.")
            self.detail = strides.index(4)
        else:
            net, spec = source, getattr(source, "input_spec", InputSpec())
            if isinstance(pretrained, str):
                zoo.load_weights(net, pretrained)
        self.spec, self.takes_pixels = dense_spec(spec, data)
        self.normalize = Normalize(self.spec.mean, self.spec.std)
        self.net = channels_last(net)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        maps = self.net(self.normalize(images))
        if self.is_encoder:
            return maps[self.detail], maps[-1]
        return (maps["out"] if isinstance(maps, dict) else maps,)  # torchvision's nets return a dict

    def create_decoder(self, transposed: bool) -> tuple[nn.Module, int]:
        """The module that turns these maps into one, and the width of that."""
        example = self.example()
        try:
            with torch.no_grad():
                maps = self.eval()(example)
                widths = [features.shape[1] for features in maps]
                decoder: Any = nn.Identity()
                if self.is_encoder:
                    decoder = DeepLabDecoder(widths[0], widths[1], self.output_stride, transposed)
                width = decoder.eval()(*maps).shape[1]
        except (RuntimeError, ValueError) as error:
            raise UserError(
                f"model.backbone cannot take input of shape {tuple(example.shape)}: {error}"
            ) from error
        self.train()
        return decoder.train().to(memory_format=torch.channels_last), width

    def example(self) -> Tensor:
        return self.normalize.example((96, 128), self.takes_pixels)

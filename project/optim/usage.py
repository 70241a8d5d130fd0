"""Which code is known to give every trainable weight a gradient in every step.

No trial step can show that, since a net may skip a layer at random, and so it is a list.
"""

from project.core import PACKAGE
from project.core.one_lightning import our_name

OURS = """nets.backbone nets.convnet nets.normalize optim.lag optim.larc optim.losses callbacks.profile
tasks.video.heads tasks.segmentation.backbone tasks.segmentation.deeplab
tasks.segmentation.patch_decoder"""
TIMM = "resnet convnext efficientnet vision_transformer _efficientnet_blocks _features"
FILES = {f"{PACKAGE}.{name}" for name in OURS.split()} | {f"timm.models.{name}" for name in TIMM.split()}
LIBRARIES = ("torch.nn.modules.", "timm.layers.", "pytorch_lightning.callbacks.weight_averaging")


def skips_no_weight(part: object) -> bool:
    """Of a module or a callback. A class may say so itself, but that holds for none of its subclasses."""
    home = our_name(type(part).__module__)
    return vars(type(part)).get("skips_no_weight", home in FILES or home.startswith(LIBRARIES))

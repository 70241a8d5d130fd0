"""A video backbone learns from nothing but the labels."""

from pathlib import Path

import numpy as np
import pytest
from torch import nn

from project import fit
from tests import make

pytestmark = pytest.mark.slow
SIDE, FRAMES = 16, 8


class SmallNet(nn.Sequential):
    """For clips or for single frames. It gives two features, too few for random weights to be of use."""

    def __init__(self, clips: bool) -> None:
        conv, norm = (nn.Conv3d, nn.BatchNorm3d) if clips else (nn.Conv2d, nn.BatchNorm2d)
        super().__init__(conv(3, 8, 3), norm(8), nn.ReLU(), conv(8, 2, 3))


def write_pans():
    """Each texture slides to the right in one video, and the same frames run backwards in another."""
    generator = np.random.default_rng(0)
    for number in range(64):
        texture = generator.integers(0, 256, (SIDE // 2, SIDE // 2, 3), np.uint8).repeat(2, 0).repeat(2, 1)
        frames = [np.roll(texture, shift, axis=1) for shift in range(FRAMES)]
        for label, order in (("right", frames), ("left", frames[::-1])):
            path = Path("pans", "train" if number < 32 else "val", label, f"{number}.mp4")
            make.video(path, order, FRAMES, "libx264rgb", "rgb24", options={"qp": "0"})  # without loss


def accuracy(name, clip_frames, freeze):
    overrides = {
        "model.backbone": {"class_path": f"{__name__}.SmallNet", "init_args": {"clips": clip_frames > 1}},
        "model.pretrained": False,
        "model.freeze": freeze,
        "model.clip_frames": clip_frames,
        "model.head": "PerStep",  # so that only the backbone can see motion
        "model.dropout": 0.0,
        "model.optimizer.lr": 0.02,
        "data.root": "pans",
        "data.image_size": SIDE,
        "data.batch_size": 16,
        "data.num_workers": 0,
        "trainer.max_epochs": 8,
        "trainer.check_val_every_n_epoch": 8,
        "trainer.logger": False,
        "pictures": False,
    }
    return fit("video", overrides, run_dir=name).summary["val/acc"]


def test_a_trainable_clip_backbone_learns_what_single_frames_cannot():
    write_pans()
    assert accuracy("clips", FRAMES, freeze=False) >= 0.95
    assert accuracy("frames", 1, freeze=False) <= 0.55  # both classes hold the very same frames
    assert accuracy("frozen", FRAMES, freeze=True) <= 0.8

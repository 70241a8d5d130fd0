"""The segmenter on a frozen transformer, whose patch features are cached."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from project.core.seeds import reseed
from project.data import Encoder, SegmentationData
from project.data.sampler import Draw
from project.nets import follow_edges
from project.spec import InputSpec
from tests import make
from tests.run import TROUBLE, assert_same_run, checkpoint, cli, column, fit, scores

FROZEN = "--model.backbone test_vit --model.freeze true --model.refine 2 --model.optimizer.lr 0.005"
FROZEN += " --data.cache_features true --data.cache_views 2"


class Colours(torch.nn.Module):
    """Its features are the pixels at the corners of each patch's cells."""

    def forward(self, pixels):
        return F.pixel_unshuffle(F.interpolate(pixels.float(), scale_factor=0.5, mode="nearest-exact"), 4)


def cached(root, **options):
    data = SegmentationData(root=str(root), cache_features=True, cache_dir="cache", **options)
    make.served(data, InputSpec((48, 48), None))
    make.fill_caches(data, Encoder(Colours(), torch.device("cpu")))
    return data


@pytest.mark.parametrize("scales", [(1, 1), (1.5, 1.5)])
def test_each_views_mask_lies_over_its_features(scenes, scales):
    data, sizes, masks = cached(scenes, cache_views=2, flip=True, scale_range=scales), set(), set()
    for _ in range(30):
        sample = data.load(data.index.rows("train")[0], training=True)
        shown = F.pixel_shuffle(sample["features"], 4).flip(0).argmax(0)  # blue, green, red
        labelled = sample["target"] != -1
        assert (shown == sample["target"])[labelled].float().mean() > 0.93
        sizes.add(sample["features"].shape[1]), masks.add(sample["target"].numpy().tobytes())
    assert sizes == {6, 6 * scales[0]}
    assert len(masks) == len(sizes) + 1
    assert data._patches.features.entries.dtype == np.float16


def test_a_whole_batch_is_what_its_samples_would_be(scenes):
    data = cached(scenes, cache_views=1, flip=True)
    rows, seeds = data.index.rows("train")[:6], [3, 1, 4, 15, 9, 26]
    samples = [(reseed(seed), data.load(row, True))[1] for row, seed in zip(rows, seeds, strict=True)]
    batch = data.load_batch(rows, Draw(rows.tolist(), seeds))
    torch.testing.assert_close(batch, data.collate(samples), rtol=0, atol=0)


def test_a_cached_run_resumes_exactly_and_scores_as_validate_does(scenes, troubled):
    whole = fit("segmentation", scenes, f"{FROZEN} {TROUBLE}", run_dir="whole")
    assert "Cached features: 26 of 26" in whole.out
    troubled("SIGTERM train 5", "segmentation", scenes, f"{FROZEN} {TROUBLE}", status=143)
    assert "all there" in fit("segmentation", scenes, f"{FROZEN} {TROUBLE}").out
    assert_same_run("run", "whole")
    scored = scores("run/checkpoints/last.ckpt")
    for name in ("val/miou", "val/loss"):
        assert scored[name] == pytest.approx(column("run", name)[-1], abs=0.005)
    cli(f"predict --ckpt_path run --input {scenes}/images --tta true --output masks")
    assert Image.open("masks/1.png").size == Image.open(scenes / "images/1.png").size


def test_a_transformer_that_is_not_frozen_trains(scenes):
    options = f"{FROZEN} --model.freeze false --model.refine 0"
    fit("segmentation", scenes, f"{options} --trainer.max_steps 1", run_dir="first")
    said = fit("segmentation", scenes, f"{options} --trainer.max_steps 2 --trainer.logger true").out
    first, second = (checkpoint(run)["state_dict"] for run in ("first", "run"))
    assert not torch.equal(*(own["backbone.net.timm.pos_embed"] for own in (first, second)))
    assert "Cached" not in said
    assert "no graph" not in said


def test_a_border_moves_to_the_edge_in_the_image():
    image = torch.zeros(1, 3, 32, 64, dtype=torch.uint8)
    image[..., 34:] = 200
    ramp = (torch.arange(8) - 3.5).expand(1, 1, 4, 8)  # undecided at 32
    logits = torch.cat([-ramp, ramp], 1)
    labels = F.interpolate(follow_edges(logits, image, 3), (32, 64), mode="bilinear").argmax(1)
    assert torch.equal(labels, (image[:, 0] > 0).long())

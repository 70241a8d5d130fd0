import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from project.data.crops import Crops
from project.spec import BLANK


def some_crops(seed, shape, count=4):
    """Boxes that are enlarged, shrunk and mirrored, to sizes that differ."""
    generator = np.random.default_rng(seed)
    lengths = generator.integers(1, np.add(shape, 1), (count, 2))
    starts = generator.integers(0, shape - lengths + 1)
    return Crops(starts, lengths, generator.integers(1, 24, (count, 2)), generator.random(count) < 0.5)


def expected(crops, values, mode):
    """Each box through torch's own resizing."""
    results, (height, width) = [], crops.sizes.max(0)
    for number, ((top, left), (rows, columns), size) in enumerate(
        zip(crops.starts, crops.lengths, crops.sizes.tolist(), strict=True)
    ):
        box = values[number : number + 1, :, top : top + rows, left : left + columns]
        crop = F.interpolate(box, size, mode=mode, antialias=mode == "bilinear")
        crop = crop.flip(-1) if crops.mirrored[number] else crop
        padding = {"mode": "replicate"} if mode == "bilinear" else {"value": BLANK}
        results.append(F.pad(crop, (0, width - size[1], 0, height - size[0]), **padding))
    return torch.cat(results)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.integers(0, 2**32), st.integers(1, 70), st.integers(1, 70))
def test_a_crop_by_products_is_within_a_grey_level_of_the_workers_crop(seed, height, width):
    crops, generator = some_crops(seed, (height, width)), torch.Generator().manual_seed(seed)
    images = torch.randint(256, (4, height, width, 3), generator=generator).byte().permute(0, 3, 1, 2)
    workers, products = crops.one_by_one(images), crops.by_products(images)
    assert products.dtype == torch.uint8
    assert products.is_contiguous(memory_format=torch.channels_last)
    assert (products.int() - workers.int()).abs().max() <= 1
    assert (products - expected(crops, images.float(), "bilinear")).abs().max() < 0.51


@pytest.mark.parametrize("way", ["one_by_one", "by_products"])
def test_fields_keep_their_values(way):
    crops, fields = (
        some_crops(0, (30, 40)),
        torch.randn(4, 30, 40, 5, generator=torch.Generator()).movedim(3, 1),
    )
    torch.testing.assert_close(
        getattr(crops, way)(fields), expected(crops, fields, "bilinear"), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_mask_takes_the_label_under_each_centre_and_is_padded_with_blanks(seed):
    crops, masks = some_crops(seed, (30, 40)), torch.arange(4 * 30 * 40).view(4, 30, 40)
    crops.lengths -= 1 - crops.lengths % 2  # so that no centre lies on an edge between two pixels
    assert crops.of_masks(masks.int()).equal(
        expected(crops, masks[:, None].float(), "nearest-exact")[:, 0].long()
    )

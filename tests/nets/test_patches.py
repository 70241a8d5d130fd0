import pytest
import timm
import torch
import torch.nn.functional as F

from project import UserError
from project.nets import PatchBackbone
from project.nets.tiles import tiled
from project.spec import DataSpec

DATA = DataSpec(["a", "b"], dense=True)


def noise(*size):
    return torch.randint(256, (1, 3, *size), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("name", ["test_vit", "test_vit4"])  # with a class token; with a register
@torch.no_grad()
def test_the_map_holds_timms_own_patch_features(name):
    backbone, pixels = PatchBackbone(name, False, DATA, layers=[1, 2]).eval(), noise(48, 80)
    theirs = timm.create_model(name, num_classes=0, dynamic_img_size=True).eval()
    theirs.load_state_dict(backbone.net.timm.state_dict())
    maps = theirs.forward_intermediates(backbone.normalize(pixels), [0, 1], intermediates_only=True)
    expected = [F.layer_norm(own.movedim(1, 3), own.shape[1:2]).movedim(3, 1) for own in maps]
    torch.testing.assert_close(backbone(pixels), torch.cat(expected, 1), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("size", "grid"), [((5, 17), (1, 2)), ((50, 33), (4, 3)), ((200, 90), (13, 6))])
def test_an_image_of_any_size_is_covered(size, grid):
    assert PatchBackbone("test_vit", False, DATA, tile=128)(noise(*size)).shape[2:] == grid


def test_a_large_image_goes_in_tiles_that_keep_each_patch_in_its_place(monkeypatch):
    backbone, pixels, seen = PatchBackbone("test_vit", False, DATA, tile=128), noise(320, 208), []

    def means(images, layers):
        seen.append(max(images.shape[2:]))
        return [F.avg_pool2d(images, 16).flatten(2).mT]

    monkeypatch.setattr(backbone.net, "tokens", means)
    expected = F.layer_norm(F.avg_pool2d(backbone.normalize(pixels), 16).movedim(1, 3), [3]).movedim(3, 1)
    torch.testing.assert_close(backbone(pixels), expected, atol=1e-3, rtol=0)
    assert len(seen) > 1
    assert max(seen) <= 128


def test_tiles_of_pixels_are_put_together_again():
    images, whole = noise(100, 70).float(), torch.zeros(1, 3, 100, 70)
    for rows, columns, part in tiled(torch.neg, images, 32, (100, 70)):
        whole[..., rows, columns] = part
    assert torch.equal(whole, -images)


@pytest.mark.parametrize(
    ("name", "layers", "words"), [("test_resnet", None, "dinov2-small"), ("test_vit", [7], "between 1 and 6")]
)
def test_what_it_cannot_take_is_named(name, layers, words):
    with pytest.raises(UserError, match=words):
        PatchBackbone(name, False, DATA, layers)

import pytest
import torch
from PIL import Image

from tests import make
from tests.parts import seen
from tests.run import fit

pytest.importorskip("nvidia.dali")


@pytest.fixture(autouse=True)
def visible_gpus():
    """In place of the fixture that hides them."""


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param("gpu", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")),
    ],
)
def test_dali_serves_our_samples_in_our_order_with_our_crops(device):
    for path in make.photos("root", suffix="jpg").glob("*/*"):
        Image.open(path).resize((60, 50), Image.Resampling.BICUBIC).save(path, quality=98)
    make.picture("root/red/other_format.png")
    options = f"--data.image_size 32 --trainer.callbacks+ tests.parts.Witness --trainer.accelerator {device}"
    ours = seen(fit("image", "root", options, "ours").folder)
    dali = seen(fit("image", "root", f"{options} --data DaliImageData --data.decode_on {device}").folder)
    assert dali["rows"] == ours["rows"]
    assert (torch.cat(dali["inputs"]).float() - torch.cat(ours["inputs"])).abs().mean() < 2

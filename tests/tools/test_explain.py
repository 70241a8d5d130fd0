from pathlib import Path

import pytest
import timm
import torch

from project.models import ImageClassifier
from project.nets import ConvNet
from project.spec import DataSpec
from project.tools.explain import heat_maps, last_spatial_layer
from tests.run import cli

# With more blocks, a net may carry the mark to other patches before it reads it.
VIT = {"img_size": (32, 48), "patch_size": 8, "embed_dim": 16, "depth": 1, "num_heads": 2, "num_classes": 0}
VIT |= {"init_values": None}


def with_mark(row, column, channel):
    pixels = torch.zeros(3, 32, 48, dtype=torch.uint8)
    pixels[channel, 8 * row : 8 * row + 8, 8 * column : 8 * column + 8] = 255
    return pixels


@pytest.mark.parametrize("kind", ["convolutions", "transformer"])
def test_the_heat_lies_on_what_decides_the_class(kind):
    torch.manual_seed(0)
    net = ConvNet(widths=[8, 8], depth=1) if kind == "convolutions" else timm.create_model("test_vit", **VIT)
    model = ImageClassifier(backbone=net, pretrained=False)
    model.data_spec = DataSpec(["red", "green"], size=(32, 48))
    model.connect()
    marks = [(row, column, channel) for row in range(4) for column in range(6) for channel in (0, 1)]
    images, optimizer = (
        torch.stack([with_mark(*mark) for mark in marks]),
        torch.optim.Adam(model.parameters(), 3e-3),
    )
    for _ in range(60):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), torch.tensor(marks)[:, 2]).backward()
        optimizer.step()
    layer = last_spatial_layer(model.eval().backbone)
    for row, column, channel in [(0, 4, 0), (3, 1, 1)]:
        ((title, heat),) = heat_maps(model, layer, with_mark(row, column, channel)).items()
        down, across = divmod(int(heat.argmax()), heat.shape[1])
        assert model.data_spec.classes[channel] in title
        assert (down * 4 // heat.shape[0], across * 6 // heat.shape[1]) == (row, column)


def test_each_input_gets_a_picture_and_the_same_prediction(trained, photos):
    line = f"predict --ckpt_path {trained('image')} --input {photos}/red/0.png"
    cli(f"{line} --output plain.csv"), cli(f"{line} --explain why --top_k 1")
    assert [path.name for path in Path("why").iterdir()] == ["0.explained.png"]
    assert Path("plain.csv").read_text() == Path("predictions.csv").read_text()


def test_masks_are_refused(trained, scenes):
    line = f"predict --ckpt_path {trained('segmentation')} --input {scenes}/images --explain why"
    assert "is for image classifiers" in cli(line, 1).err

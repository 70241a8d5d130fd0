import numpy as np
import pytest
import torch
from PIL import Image

from project import Predictor
from tests import make


def test_each_validation_image_has_its_features_label_and_thumbnail(trained):
    folder = trained("image") / "tensorboard/projector"
    features = torch.tensor(np.loadtxt(folder / "features.tsv"), dtype=torch.float32)
    header, *lines = (line.split("\t") for line in (folder / "labels.tsv").read_text().splitlines())
    assert header == ["label", "path"]
    assert len(lines) == len(features) == 6
    predictor = Predictor(trained("image") / "checkpoints/last.ckpt", "cpu")
    confidences = predictor.model.classifier(features).softmax(1).amax(1).tolist()
    assert confidences == pytest.approx([predictor(path)[0]["confidence"] for _, path in lines], abs=1e-4)
    colours = np.array(Image.open(folder / "thumbnails.jpg").reduce(64)).reshape(9, 3)[:6]
    assert colours.argmax(1).tolist() == [np.argmax(make.COLOURS[label]) for label, _ in lines]

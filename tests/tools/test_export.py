import json
import re
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tifffile
import torch
from PIL import Image

from project import Predictor
from project.data.images import evaluation_view, open_image
from project.models import Task
from project.spec import InputSpec
from tests import make, manual
from tests.data.test_pixels import save_png
from tests.run import REPOSITORY, cli, fit


def exported(run):
    cli(f"export --ckpt_path {run}")
    session = onnxruntime.InferenceSession("model.onnx")
    return session, {
        key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()
    }


def assert_documented(about):
    assert set(about) <= set(re.findall(r"`(\w+)`", (REPOSITORY / "docs/guides/export.md").read_text()))


def documented_way():
    """What the example in the docs defines."""
    names = {}
    blocks = manual.blocks("docs/guides/export.md", "python")
    exec(next(block for block in blocks if "onnxruntime" in block), names)
    return names


def test_the_documented_way_gives_the_model_the_pixels_that_predict_does(photos):
    run = fit("image", photos, "--data.white_level 4095 --trainer.max_epochs 1").folder
    cli(f"export --ckpt_path {run}")
    make.picture("photo.jpg", size=(40, 30))
    way = documented_way()

    deep = np.random.default_rng(0).integers(4096, size=(21, 34, 3), dtype=np.uint16)
    Image.fromarray(deep[..., 0]).save("grey.png"), save_png("colour.png", deep)
    tifffile.imwrite("plain.tif", deep), tifffile.imwrite("packed.tif", deep, compression="zlib")
    Image.fromarray(np.uint8(deep[..., [0, 1, 2, 0]] // 16)).save("clear.png")
    for name in ("photo.jpg", "grey.png", "colour.png", "plain.tif", "packed.tif", "clear.png"):
        with open_image(Path(name), white_level=4095) as opened:
            assert np.array_equal(way["read"](name), opened.rgb()), name

    sizes = np.random.default_rng(0).integers(9, 90, (30, 2)).tolist()
    for crop, mode in ((0.875, "center"), (0.9, "border"), (0.9, "squash"), (None, "center")):
        spec = InputSpec((16, 21), crop, "bicubic", crop_mode=mode)
        way["about"] |= asdict(spec) | {"input_size": spec.size}
        for photo in map(Image.open("photo.jpg").resize, sizes):
            assert np.array_equal(way["prepare"](photo), evaluation_view(photo, spec).permute(1, 2, 0))


def test_onnx_runtime_alone_gives_the_predictors_answer(trained, photos):
    session, about = exported(trained("image"))
    assert (about["classes"], about["input_size"]) == (["blue", "green", "red"], [8, 8])
    Image.open(photos / "red/0.png").crop((0, 0, 8, 8)).save("crop.png")
    logits = session.run(None, {"input": np.array(Image.open("crop.png")).transpose(2, 0, 1)[None]})[0][0]
    (row,) = Predictor(trained("image"), "cpu")("crop.png")
    assert about["classes"][logits.argmax()] == row["label"]
    assert np.exp(logits).max() / np.exp(logits).sum() == pytest.approx(row["confidence"], abs=1e-5)


@pytest.mark.parametrize("head", ["DilatedConvolutions", "Recurrent", "Pooling", "MultiStage"])
def test_a_video_model_takes_any_number_of_frames(timelines, head):
    if head == "Recurrent" and torch.__version__ < "2.14":
        pytest.skip("older exporters fix a recurrent layer's number of steps")
    session, about = exported(fit("video", timelines, f"--model.head {head} --trainer.max_epochs 1").folder)
    assert session.run(None, {"input": np.zeros((5, 37, 3, 8, 8), np.uint8)})[0].shape == (5, 3, 37)
    assert (about["fps"], about["dense"], about["transposed"]) == (5, True, False)
    assert_documented(about)


def test_a_segmenter_takes_any_size(trained):
    session, about = exported(trained("segmentation"))
    assert (about["mask_values"], about["tile"]) == ([0, 1, 2], 1280)
    assert_documented(about)
    assert session.run(None, {"input": np.zeros((3, 3, 21, 50), np.uint8)})[0].shape == (3, 3, 21, 50)


def test_an_export_that_differs_is_not_written(trained, monkeypatch, tmp_path):
    from project.tools import export

    convert = export._convert

    def convert_then_change(model, example):
        graph = convert(model, example)
        model.classifier.bias = torch.nn.Parameter(model.classifier.bias + 1)
        return graph

    monkeypatch.setattr(export, "_convert", convert_then_change)
    with pytest.raises(Exception, match="differs from torch"):
        export.export_onnx(Task.load_from_checkpoint(trained("image")), tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()


def test_weights_too_large_for_one_file_lie_beside_it(trained, monkeypatch, tmp_path):
    from project.tools import export

    monkeypatch.setattr(export, "MAX_INLINE_BYTES", 0)
    model = Task.load_from_checkpoint(trained("image"))
    export.export_onnx(model, tmp_path / "out/large.onnx")
    folder = (tmp_path / "out").rename(tmp_path / "moved")
    assert {file.name for file in folder.iterdir() if file.stat().st_size} == {
        "large.onnx",
        "large.onnx.data",
    }
    session, example = onnxruntime.InferenceSession(folder / "large.onnx"), model.example_input()
    np.testing.assert_allclose(
        session.run(None, {"input": example.numpy()})[0], model(example).detach(), atol=1e-4
    )

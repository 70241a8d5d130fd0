import http.client
import io
import json
import re
import shutil
import subprocess
import sys
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from project.core import PACKAGE
from project.core.errors import UserError
from project.core.text import escape_cell
from project.data import images
from project.models import ImageClassifier
from project.nets import tiled
from project.spec import InputSpec
from project.tools.bundle import masks, pixels, predict, write
from project.tools.bundle.card import code
from project.tools.bundle.folder import drafting
from project.tools.bundle.model import Model
from tests import make
from tests.data.test_pixels import save_png
from tests.run import cli, fit, read_csv

NAME = "=`a`|<img src=x>"
# Runs a script as if nothing but the bundle's requirements were installed.
BARE = (
    f"import runpy, sys; sys.modules.update(dict.fromkeys(['torch', 'tifffile', '{PACKAGE}'])); "
    "sys.path.insert(0, sys.argv.pop(1)); runpy.run_module(sys.argv.pop(1), run_name='__main__')"
)
NOISE = np.random.default_rng(0)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    """Its run lies beside it."""
    folder = tmp_path_factory.mktemp("deployed")
    root = make.photos(folder / "photos")
    (root / "red").rename(root / NAME)
    fit("image", root, "--data.white_level 4095 --model.familiarity true", run_dir=folder / "run")
    cli(f"export --ckpt_path {folder}/run --bundle {folder}/bundle")
    return folder / "bundle"


def assert_same_table(one, other):
    for ours, theirs in zip(read_csv(one), read_csv(other), strict=True):
        assert list(ours) == list(theirs)
        assert bool(ours.pop("error", "")) == bool(theirs.pop("error", ""))
        for name, cell in ours.items():
            assert cell == theirs[name] or float(cell) == pytest.approx(float(theirs[name]), 1e-4, 1e-5)


def test_without_torch_a_bundle_writes_what_predict_does(bundle):
    for number, colour in enumerate(NOISE.integers(256, size=(12, 3))):
        make.picture(f"new/{'inner/' * (number % 2)}{number}.jpg", colour, (20 + number, 25))
    make.picture("new/known.png", make.COLOURS["red"], seed=2000), make.picture("new/.hidden.png")
    Image.fromarray(NOISE.integers(4096, size=(9, 9), dtype=np.uint16)).save("new/deep.png")
    Path("new/broken.jpg").write_bytes(Path("new/0.jpg").read_bytes()[:-50])
    options = "--top_k 2 --unknown true --output"
    cli(f"predict --ckpt_path {bundle.parent}/run --input new {options} ours.csv", status=1)
    line = [sys.executable, "-c", BARE, bundle, "predict", "new", *options.split(), "theirs.csv"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 1
    assert "1 of 15 inputs could not be read" in done.stderr
    assert_same_table("ours.csv", "theirs.csv")
    assert {row["label"] for row in read_csv("theirs.csv") if not row["error"]} > {""}


def test_the_card_has_the_facts_and_keeps_names_as_text(bundle):
    card = (bundle / "README.md").read_text()
    assert "24 train, 6 val" in card
    assert f"- `` {NAME} `` (training images: 8)" in card
    assert re.search(r"`val/acc` \| [\d.]+ \| [\d.]+ to [\d.]+", card)
    assert all(fact in card for fact in ("ConvNet", "4095", "8×8", "On 6 of the run's images"))
    assert code("a\n# b\x1b") == r"`a\n# b\x1b`"
    assert not [
        file
        for file in bundle.iterdir()
        if str(Path(pixels.__file__).parents[2]).encode() in file.read_bytes()
    ]


@pytest.fixture
def export(monkeypatch):
    """Gives the warnings and the card, without the slow comparison with `predict`."""
    monkeypatch.setattr(write, "check_bundle", lambda *_: "")
    monkeypatch.setattr(write, "export_onnx", lambda *_: None)
    return lambda options: (cli(f"export --bundle out {options}").err, Path("out/README.md").read_text())


def test_the_card_scores_no_training_image_of_moved_data(bundle, export):
    shutil.copytree(bundle.parent / "photos", "pics")
    warnings, card = export(f"--ckpt_path {bundle.parent}/run --data.root pics")
    assert "measured on 6 validation images" in card
    assert "24 images have the paths" in warnings
    assert "too good" not in warnings


@pytest.mark.parametrize("whole", [False, True])
def test_the_card_of_a_run_that_trained_on_everything_needs_other_images(whole, export):
    files = list(make.photos("p/photos", 2).glob("*/*.png"))
    lines = [f"{file.absolute() if whole else file.relative_to('p')},{file.parent.name}" for file in files]
    table = Path("far/labels.csv" if whole else "p/labels.csv")
    table.parent.mkdir(exist_ok=True), table.write_text("\n".join(["path,label", *lines]))
    fit("image", table, "--data.val_fraction 0 --trainer.max_epochs 1")
    for options in ("", "--data.root p/photos"):
        warnings, card = export(f"--ckpt_path run {options}")
        assert "name labelled images that the run has not trained on" in warnings
        assert "was not scored" in card
    make.photos("p/photos", 3)
    assert "measured on 3 validation images" in export("--ckpt_path run --data.root p/photos")[1]


def test_validation_images_with_the_names_of_training_images_are_scored(export):
    fit("image", make.photos("one", 2), f"--data.val_root {make.photos('two', 2)} --trainer.max_epochs 1")
    for options in ("", "--data.root two"):
        assert "measured on 6 validation images" in export(f"--ckpt_path run {options}")[1]


def test_the_server_refuses_bad_requests_and_goes_on(bundle):
    photo = make.picture("photo.png", make.COLOURS["green"]).read_bytes()
    Image.new("1", (2000, 2000)).save(huge := io.BytesIO(), "PNG")
    limits = ["--port", "0", "--max_bytes", "9000", "--max_pixels", "1000000"]
    with subprocess.Popen(
        [sys.executable, "-c", BARE, bundle, "serve", *limits], stderr=-1, text=True
    ) as server:
        try:
            port = next(found for line in server.stderr if (found := re.search(r"127.0.0.1:(\d+)", line)))[1]

            def ask(body, path="/predict", **headers):
                with closing(http.client.HTTPConnection("127.0.0.1", int(port), timeout=30)) as client:
                    client.request(
                        "GET" if body is None else "POST", path, body, {"Connection": "close"} | headers
                    )
                    return (reply := client.getresponse()).status, json.load(reply)

            assert ask(b"")[0] == ask(photo, "/predict?top_k=0")[0] == 400
            assert ask(photo[:-200])[0] == 422
            assert ask(b"photo.png")[0] == ask(photo, **{"Content-Type": "multipart/form-data"})[0] == 415
            assert "1,000,000 pixels" in ask(huge.getvalue())[1]["detail"]
            for body in (
                huge.getvalue(),
                bytes(20_000_000),
                iter([bytes(5000)] * 2),
                iter([bytes(2**20)] * 20),
            ):
                assert ask(body)[0] == 413
            assert ask(b"", **{"Content-Length": str(10**12)})[0] == 413
            for path, status in (("/predict?top_k=two", 422), ("/", 404), ("/health", 405)):
                assert ask(bytes(20_000_000), path)[0] == status
            assert ask(None, "/health") == (200, {"status": "ok"})
            expected = Model(bundle / "model.onnx")("photo.png", unknown=True)
            assert ask(photo, "/predict?unknown=true") == (200, expected)
        finally:
            server.kill()


def test_predictions_replace_no_input(bundle):
    photo, model = make.picture("photo.png"), Model(bundle / "model.onnx")
    Path("list.csv").write_text("path\nphoto.png\n")
    for output in (photo, Path("list.csv")):
        with pytest.raises(ValueError, match="overwrite"):
            predict.predict(model, [Path("list.csv")], output, 1, False)
    cells = ["=1", "'=1", "-1", "-1e-8", "-1a", "-1\n", "@a", "a=", "\t"]
    predict.write_table(Path("cells.csv"), [{"path": cell} for cell in cells])
    assert [row["path"] for row in read_csv("cells.csv")] == list(map(escape_cell, cells))


def read(path, white_level=None):
    with open(path, "rb") as file:
        return torch.tensor(np.array(pixels.read(file, white_level))).permute(2, 0, 1)


@pytest.mark.parametrize("white", [None, 4095])
def test_files_are_read_as_the_library_does_or_refused(white):
    deep = NOISE.integers(4096, size=(21, 34, 3), dtype=np.uint16)
    Path("same").mkdir(), Path("refused").mkdir()
    Image.fromarray(deep[..., 0]).save("same/grey.png"), save_png("same/colour.png", deep)
    Image.fromarray(np.uint8(deep[..., [0, 1, 2, 0]] // 16)).save("same/clear.png")
    tifffile.imwrite("same/plain.tif", deep), tifffile.imwrite("same/packed.tif", deep, compression="zlib")
    tifffile.imwrite("same/floats.tif", np.float32(deep[..., 0] / 4096), byteorder=">", compression="zlib")
    with tifffile.TiffWriter("same/thumbnail.tif") as tiff:
        tiff.write(deep), tiff.write(deep[::4, ::4])
    for orientation in range(1, 9):
        (exif := Image.Exif())[images.ORIENTATION_TAG] = orientation
        make.picture(f"same/{orientation}.jpg", exif=exif), make.picture(f"same/{orientation}.tif", exif=exif)
    for path in Path("same").iterdir():
        assert torch.equal(read(path, white), images.read_image(path, white)), path

    tifffile.imwrite("refused/several pages.tif", np.stack([deep[..., 0]] * 2), photometric="minisblack")
    planes = np.uint8(deep // 16).transpose(2, 0, 1)
    tifffile.imwrite("refused/TIFF.tif", planes, photometric="minisblack", planarconfig="separate")
    tifffile.imwrite("refused/BigTIFF.tif", deep, bigtiff=True, byteorder=">")
    tifffile.imwrite("refused/NaN.tif", np.full((4, 4), np.nan, np.float32))
    for path in Path("refused").iterdir():
        with pytest.raises(pixels.UnreadableError, match=path.stem):
            read(path, white)


def test_public_test_files_are_read_as_the_library_does(real_data):
    files = [path for path in real_data.glob("formats/*/*") if path.suffix in images.IMAGES.suffixes]
    assert len(files) > 50
    assert [path for path in files if not torch.equal(read(path), images.read_image(path))] == []


def test_images_are_resized_as_the_library_does():
    assert set(predict.SUFFIXES.split()) == images.IMAGES.suffixes
    for size in [*NOISE.integers(1, 90, (25, 2)).tolist(), (2, 900), (700, 3), (16, 21)]:
        array = NOISE.integers(256, size=(*size, 3), dtype=np.uint8)
        photo = Image.fromarray(array)
        for crop, mode in ((0.875, "center"), (0.9, "border"), (0.9, "squash"), (None, "center")):
            spec = InputSpec((16, 21), crop, "bicubic", crop_mode=mode)
            seen = pixels.view(photo, asdict(spec) | {"input_size": spec.size})
            assert np.array_equal(seen, images.evaluation_view(photo, spec).permute(1, 2, 0)), (size, spec)
        expected = images.resize(images.to_tensor(photo), (16, 21)).permute(1, 2, 0)
        assert np.array_equal(pixels.resize(array, [16, 21]), expected), size


@pytest.mark.parametrize("size", [(50, 75), (131, 97), (20, 31)])
def test_tiles_are_joined_as_the_library_does(size, monkeypatch):
    monkeypatch.setattr(masks, "AT_ONCE", 500)
    array = NOISE.integers(256, size=(50, 75, 3), dtype=np.uint8)

    def net(part):  # what it says depends on all that it sees
        return (part - part.float().mean((2, 3), keepdim=True)).cumsum(3)

    def as_batch(part):
        return torch.tensor(part).permute(2, 0, 1)[None]

    expected = np.empty(size)
    for rows, columns, logits in tiled(net, as_batch(array), 32, size):
        expected[rows, columns] = logits[0].argmax(0)
    found = masks.segment(lambda part: net(as_batch(part))[0].numpy(), array, 32, size)
    assert (found == expected).mean() > 0.999


def test_only_a_bundles_own_unchanged_files_are_replaced():
    def export(folder, text, names=("serve.py",)):
        with drafting(Path(folder)) as draft:
            for name in names:
                (draft / name).write_text(text)

    export("out", "first", ["serve.py", "familiarity.npz"])
    Path("out/notes.txt").write_text("mine")
    export("out", "second")
    with pytest.raises(KeyError), drafting(Path("out")):
        raise KeyError
    assert {file.name for file in Path("out").iterdir()} == {"serve.py", "notes.txt", "bundle.json"}
    assert Path("out/serve.py").read_text() == "second"
    with pytest.raises(UserError, match="has its own notes"):
        export("out", "third", ["notes.txt"])
    Path("out/serve.py").write_text("edited")
    with pytest.raises(UserError, match=r"changes to serve\.py"):
        export("out", "third")
    Path("out/bundle.json").write_text("[]")
    with pytest.raises(UserError, match="no bundle"):
        export("out", "third")
    assert [Path("out", name).read_text() for name in ("serve.py", "notes.txt")] == ["edited", "mine"]


def test_a_video_model_is_refused(trained):
    assert "not videos" in cli(f"export --ckpt_path {trained('video')} --bundle out", status=1).err
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_a_bundle_that_differs_from_predict_is_not_written(trained, monkeypatch):
    monkeypatch.setattr(ImageClassifier, "infer", lambda self, batch: self(255 - batch["input"]))
    assert "predict says" in cli(f"export --ckpt_path {trained('image')} --bundle out", status=1).err
    assert not list(Path().iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tags", "numbers"])
def test_calibrated_tags_and_numbers_without_the_data(kind):
    table = make.mixtures("data")[kind]
    columns = "[price,dose]" if kind == "numbers" else "label"
    fit("image", table, f"--data.label_kind {kind} --data.label_columns {columns} --model.calibrate true")
    shutil.move("data", "new")
    result = cli("export --ckpt_path run --bundle out")
    assert "no new scores" in result.out + result.err
    assert "These are from training" in Path("out/README.md").read_text()
    cli("predict --ckpt_path run --input new --output ours.csv")
    predict.predict(model := Model("out/model.onnx"), [Path("new")], Path("theirs.csv"), 1, False)
    assert_same_table("ours.csv", "theirs.csv")
    with pytest.raises(ValueError, match=r"model\.familiarity true"):
        model("new/0.png", unknown=True)


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "--data.image_size [40,50]"])
def test_masks_of_several_tiles(options):
    values = "--data.mask_values '{0: a, 7: b, 90: c, 255: null}'"
    fit("segmentation", make.scenes("data", values=(0, 7, 90)), f"--model.tile 32 {values} {options}")
    cli("export --ckpt_path run --bundle out")
    for name in ("new/a.png", "new/a.jpg", "new/inner/b.png"):
        Path(name).parent.mkdir(exist_ok=True)
        Image.open("data/images/0.png").resize((101, 70)).save(name)
    cli("predict --ckpt_path run --input new --output ours")
    rows = predict.predict(model := Model("out/model.onnx"), [Path("new")], Path("theirs"), 1, False)
    assert read_csv("ours/predictions.csv") == read_csv("theirs/predictions.csv") == rows
    for row in rows:
        ours, theirs = (Image.open(Path(folder, row["mask"])) for folder in ("ours", "theirs"))
        assert ours.getpalette() == theirs.getpalette()
        assert len(np.unique(ours)) > 1
        assert np.mean(np.array(ours) == np.array(theirs)) > 0.999
    with pytest.raises(ValueError, match="overwrite"):
        predict.predict(model, [Path("new/a.jpg")], Path("new"), 1, False)

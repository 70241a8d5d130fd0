"""The tasks' models and data modules, each without the other, and `Predictor` without files."""

import io
import math
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from PIL import Image
from pytorch_lightning.tuner import Tuner
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import project
from project.data import DataModule, ImageData, Index, SegmentationData, Source, VideoData
from project.models import ImageClassifier, Segmenter, VideoClassifier
from tests import make
from tests.parts import Plain
from tests.python_runs import TRAINERS, make_model, make_trainer
from tests.run import REPOSITORY, checkpoint, cli, fit, read_json

COLOURS = torch.tensor(list(make.COLOURS.values())) / 255
LABELS = torch.arange(24) % 3
IMAGES = COLOURS[LABELS, :, None, None].expand(-1, -1, 8, 8)
QUICK = {"optimizer": lambda weights: torch.optim.Adam(weights, 0.1)}


@pytest.mark.parametrize(
    ("data", "task", "shape"),
    [
        (ImageData, "image", (2, 3, 8, 8)),
        (VideoData, "video", (3, 8, 8)),
        (SegmentationData, "segmentation", (2, 3, 8, 8)),
    ],
)
def test_a_data_module_yields_batches_without_a_model(roots, data, task, shape):
    data = data(root=roots[task], image_size=8, batch_size=2)
    data.setup("fit")
    batch = next(iter(data.train_dataloader()))
    assert (batch["input"].shape[-len(shape) :], batch["input"].dtype, len(batch["target"])) == (
        shape,
        torch.uint8,
        2,
    )


class Theirs(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def training_step(self, batch):
        x, y = batch
        return F.cross_entropy(self.linear(x.mean((2, 3))), y)

    def validation_step(self, batch):
        self.log("val_acc", (self.linear(batch[0].mean((2, 3))).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.2)


def test_a_data_module_serves_someone_elses_model(photos):
    data = (
        f"--data ImageData --data.root {photos} --data.image_size 8 --data.batch_size 4 --data.as_tuples true"
    )
    cli(f"fit --model {__name__}.Theirs {data} --data.cache_pixels true --trainer.max_epochs 4 --run_dir run")
    assert read_json("run/summary.json")["val_acc"] == 1
    assert "val_acc  1.0000" in cli(f"validate --ckpt_path run --trust {__name__}").out
    trainer = make_trainer("stock", max_epochs=4)
    trainer.fit(Theirs(), ImageData(8, root=photos, batch_size=4, as_tuples=True))
    assert trainer.callback_metrics["val_acc"] == 1


@pytest.mark.parametrize("kind", TRAINERS)
@pytest.mark.parametrize("task", ["image", "video", "segmentation"])
def test_a_model_learns_from_ordinary_loaders(kind, task):
    make_model()
    if task == "image":
        model, tensors = (
            ImageClassifier(backbone=Plain(), classes=list(make.COLOURS), **QUICK),
            (IMAGES, LABELS),
        )
    elif task == "video":
        model = VideoClassifier(backbone=Plain(), classes=3, optimizer=torch.optim.Adam)
        tensors = (IMAGES[:, None].expand(-1, 4, -1, -1, -1), LABELS)
    else:
        masks = LABELS[:, None, None].repeat(1, 8, 8).index_fill(1, torch.tensor(0), 255).byte()
        model, tensors = Segmenter(nn.Conv2d(3, 4, 1), classes=3, **QUICK), (IMAGES, masks)
    loader = DataLoader(TensorDataset(*tensors), batch_size=6)
    trainer = make_trainer(kind, max_epochs=4)
    trainer.fit(model, loader, loader)
    assert trainer.callback_metrics["val/acc"] == 1
    assert len(trainer.predict(model, loader)[0]) == 6


def test_a_run_of_a_model_with_plain_data_and_its_checkpoint():
    data = pl.LightningDataModule.from_datasets(*[TensorDataset(IMAGES, LABELS)] * 2, batch_size=6)
    with pytest.raises(project.UserError, match=r"Set model\.classes"):
        project.fit(model=make_model(), data=data)
    run = project.fit(
        overrides={"trainer.max_epochs": 5}, model=make_model(classes=["b", "g", "r"]), data=data
    )
    model = ImageClassifier.load_from_checkpoint(run.folder, backbone=Plain())
    assert [rows[0]["label"] for rows in model.predict_step(IMAGES[:3])] == ["b", "g", "r"]


def test_hooks_can_be_replaced_without_super(photos, trained):
    hooks = "setup configure_model configure_callbacks on_fit_start on_train_start on_train_epoch_start "
    hooks += "on_train_batch_end on_train_epoch_end on_validation_start on_validation_epoch_end teardown "
    hooks += "on_save_checkpoint on_load_checkpoint"
    globals()["Deaf"] = type("Deaf", (ImageClassifier,), dict.fromkeys(hooks.split(), lambda *_, **__: None))
    run = fit("image", photos, f"--model {__name__}.Deaf --trainer.max_epochs 1").folder
    cli("fit --run_dir run --trainer.max_epochs 2")
    own, usual = checkpoint(run), checkpoint(trained("image"))
    for part in ("state_dict", "metrics"):
        torch.testing.assert_close(own[part], usual[part], rtol=0, atol=0)
    assert own["data_spec"] == usual["data_spec"]


@pytest.mark.parametrize("kind", TRAINERS)
def test_the_tuner_takes_our_parts(photos, kind):
    model, data, trainer = make_model(), ImageData(8, root=photos, batch_size=2), make_trainer(kind)
    assert (
        Tuner(trainer).scale_batch_size(model, datamodule=data, max_trials=2, margin=0) == data.batch_size > 2
    )
    trainer.fit(model, data)
    assert trainer.global_step == math.ceil(24 / data.batch_size)


class Swatches(DataModule):
    def read(self, root):
        return Index.of(root, [str(row) for row in range(24)], [str(label) for label in LABELS.tolist()])

    def load(self, row, training):
        return {"input": (255 * IMAGES[row]).byte(), "target": self.target(row)}


def test_the_classifier_draws_any_data_module():
    options = (
        f"--data {__name__}.Swatches --data.root . --data.batch_size 4 --pictures true --trainer.logger true"
    )
    assert fit("image", None, options).err == ""


def test_a_picture_that_fails_costs_no_run(photos, monkeypatch):
    monkeypatch.setattr("project.tasks.image.plots.image_grid", None)
    assert "cannot draw" in fit("image", photos, "--pictures true").err
    assert checkpoint("run")["global_step"] == 12


class NamedAfterClass(Source):
    def read(self, root):
        names = sorted(path.name for path in root.iterdir())
        return Index.of(root, names, [name.partition("_")[0] for name in names])


def test_a_layout_of_ones_own(photos):
    Path("flat").mkdir()
    for path in photos.glob("*/*"):
        Path(f"flat/{path.parent.name}_{path.name}").symlink_to(path)
    overrides = {"data.root": Path("flat"), "data.source": NamedAfterClass()}
    run = project.fit(REPOSITORY / "tests/configs/image.yaml", overrides)
    assert checkpoint(run.folder)["data_spec"]["classes"] == list(make.COLOURS)


@pytest.mark.parametrize("task", ["image", "segmentation"])
def test_the_predictor_takes_images_in_any_form(trained, photos, task):
    predictor, path = project.Predictor(trained(task), "cpu"), photos / "red/0.png"
    array, turned, tag = np.array(Image.open(path)), io.BytesIO(), Image.Exif()
    tag[0x0112] = 3
    Image.open(path).rotate(180).save(turned, "PNG", exif=tag)
    forms = [path.read_bytes(), Image.open(path), Image.open(turned), array, array / 255]
    rows = predictor([path, *forms, torch.tensor(array).permute(2, 0, 1)])
    assert [row.pop("path") for row in rows] == [str(path), *(f"input {n}" for n in range(1, 7))]
    rows += predictor(array)
    assert rows[-1].pop("path") == "input 0"
    assert rows == [rows[0] if task == "segmentation" else pytest.approx(rows[0], abs=1e-6)] * 8
    for wrong in (array.transpose(2, 0, 1), array * 1.0, 7):
        with pytest.raises(project.UserError, match=r"array|floats must run from 0 to 1"):
            predictor(wrong)


def test_the_predictor_batches_a_list(trained, photos):
    predictor, sizes = project.Predictor(trained("image"), "cpu"), []
    predictor.model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    predictor([Image.open(path) for path in photos.glob("red/*")])
    assert sizes == [4, 4, 2]


def test_the_predictor_takes_a_video_as_bytes_or_frames(trained, timelines):
    predictor, path = project.Predictor(trained("video"), "cpu"), timelines.with_name("v0.mp4")
    assert [row | {"path": str(path)} for row in predictor(path.read_bytes())] == predictor(path)
    assert predictor(np.stack([make.flat(make.COLOURS["red"])] * 10))[-1]["end"] == 10 / 5


def test_a_trainer_goes_on_from_a_task_to_another_module(photos):
    trainer, data = make_trainer("stock"), ImageData(8, root=photos, batch_size=4, as_tuples=True)
    trainer.fit(make_model(freeze=True), ImageData(8, root=photos, batch_size=4))
    assert trainer.validate(Theirs(), data, verbose=False)[0].keys() == {"val_acc"}


@pytest.mark.parametrize(("images", "warnings"), [(IMAGES, 0), (4 * IMAGES - 2, 1), (255 * IMAGES, 1)])
def test_pixels_of_another_range_get_one_warning(caplog, images, warnings):
    make_trainer("stock").fit(make_model(classes=3), DataLoader(TensorDataset(images, LABELS), 6))
    assert caplog.text.count("normalises them itself") == warnings

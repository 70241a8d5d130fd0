from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.special import softmax
from sklearn.metrics import jaccard_score
from torch import nn

from project.models import Segmenter
from project.spec import BLANK, DataSpec
from project.tasks.segmentation.losses import sampled_weights
from tests import make
from tests.run import cli, fit, read_csv, scores

WEIGHTS = np.array([0.5, 0.0, 3.0])


def built(backbone=None, channels=3, **options):
    model = Segmenter(backbone or nn.Conv2d(3, 4, 3, padding=1), pretrained=False, **options)
    model.data_spec = DataSpec(["a", "b", "c"], dense=True, channels=channels)
    model.connect()
    return model


def batch():
    torch.manual_seed(0)
    return {
        "input": torch.randint(256, (2, 3, 6, 7), dtype=torch.uint8),
        "target": torch.randint(-1, 3, (2, 6, 7)),
    }


def dice(chances, labels):
    truth = np.eye(3)[labels]
    return 1 - ((2 * (chances * truth).sum(0) + 1) / (chances.sum(0) + truth.sum(0) + 1)).mean()


# From the labelled pixels: every class's probability, the true class's, and the labels.
LOSSES = [
    ({"loss": "weighted", "class_weights": list(WEIGHTS)}, lambda _, p, y: -(WEIGHTS[y] * np.log(p)).sum()),
    ({"class_weights": list(WEIGHTS)}, lambda _, p, y: -(WEIGHTS[y] * np.log(p)).sum() / (y != 1).sum()),
    ({"loss": "focal"}, lambda _, p, y: -((1 - p) ** 2 * np.log(p)).mean()),
    ({"loss": "dice"}, lambda chances, _, y: dice(chances, y)),
    ({"dice": 0.5, "loss_scale": 8}, lambda chances, p, y: 8 * (-np.log(p).mean() + 0.5 * dice(chances, y))),
]


@pytest.mark.parametrize(("options", "formula"), LOSSES)
def test_a_loss_matches_its_formula_in_float64(options, formula):
    output, target = built(**options).step(batch()), batch()["target"].numpy()
    chances = softmax(output["logits"].detach().double().numpy(), 1).transpose(0, 2, 3, 1)[target != BLANK]
    labels = target[target != BLANK]
    assert output["loss"].item() == pytest.approx(
        formula(chances, chances[range(len(labels)), labels], labels), 1e-5
    )


@pytest.mark.parametrize("options", [*(options for options, _ in LOSSES), {"pixels_per_class": 5}])
def test_only_ignored_pixels_give_a_loss_of_zero(options):
    model = built(**options)
    loss = model.step(batch() | {"target": torch.full((2, 6, 7), BLANK)})["loss"]
    loss.backward()
    assert loss == 0
    assert all(weight.grad.eq(0).all() for weight in model.parameters())


def test_the_random_mask_keeps_about_n_pixels_of_each_class():
    torch.manual_seed(0)
    target = torch.tensor([0] * 50_000 + [1] * 5_000 + [2] * 100 + [BLANK] * 900).view(1, 56, 1000)
    kept = sampled_weights(target, 3, 1000)
    assert [kept[target == label].sum().item() for label in (0, 1, 2, BLANK)] == pytest.approx(
        [1000, 1000, 100, 0], 0.1
    )


@pytest.mark.parametrize(
    ("stride", "decoder", "channels"), [(8, "bilinear", 16), (16, "transposed", 1), (8, "transposed", 3)]
)
def test_deeplab_trains_on_one_picture_of_any_size(stride, decoder, channels):
    model = built("test_resnet", channels, output_stride=stride, decoder=decoder)
    images = torch.rand(1, channels, 65, 47)
    assert model(images).shape == (1, 3, 65, 47)
    assert model.backbone(images)[1].shape[-2] == -(-65 // stride)


def test_tiles_join_without_seams():
    model, images = built(tile=32), torch.randint(256, (1, 3, 70, 101), dtype=torch.uint8)
    torch.testing.assert_close(model.infer({"input": images, "size": (70, 101)}), model(images))


@pytest.mark.parametrize("options", ["", "--data.image_size 12", "--data.ignore_index 0"])
def test_mean_iou_from_the_predicted_masks_equals_validates(options):
    ignored = 0 if "ignore" in options else 255
    for split in ("train", "val"):
        make.scenes(f"scenes/{split}", 6, values=(1, 2, 3))
    for path in Path("scenes").glob("*/masks/*"):
        Image.open(path).point(lambda value: ignored if value == 255 else value).save(path)
    run = fit("segmentation", "scenes", f"--trainer.max_epochs 1 --model.optimizer.lr 0.01 {options}").folder
    cli(f"predict --ckpt_path {run} --input scenes/val/images --output masks")
    true, said = (
        np.concatenate([np.ravel(Image.open(f"{folder}/{n}.png")) for n in range(6)])
        for folder in ("scenes/val/masks", "masks")
    )
    expected = jaccard_score(true[true != ignored], said[true != ignored], average="macro")
    assert 0 < expected < 1
    assert scores(run)["val/miou"] == pytest.approx(expected, abs=1e-7)


def test_each_term_of_the_loss_is_logged(scenes):
    for row in read_csv(
        fit("segmentation", scenes, "--model.loss focal --model.dice 1").folder / "metrics.csv"
    ):
        assert float(row["train/loss"]) == pytest.approx(
            float(row["train/loss_focal"]) + float(row["train/loss_dice"])
        )


def test_pictures_are_saved_in_the_run_folder(trained):
    assert {path.name for path in trained("segmentation").glob("pictures/*8.png")} == {
        "train_step0000008.png",
        "val_step0000008.png",
    }


def test_inputs_with_one_stem_keep_their_own_masks(trained):
    sizes = {"a.png": (9, 8), "a.jpg": (10, 8), "sub/a.png": (11, 8)}
    for name, size in sizes.items():
        make.picture(f"in/{name}", size=size)
    cli(f"predict --ckpt_path {trained('segmentation')} --input in --output out")
    rows = read_csv("out/predictions.csv")
    assert {row["path"]: Image.open(f"out/{row['mask']}").size for row in rows} == {
        f"in/{n}": s for n, s in sizes.items()
    }
    assert (
        "overwrite"
        in cli(f"predict --ckpt_path {trained('segmentation')} --input in --output in", status=1).err
    )


def test_predict_never_overwrites_true_masks_but_may_repeat_itself(trained):
    line = f"predict --ckpt_path {trained('segmentation')} --input {make.scenes('scenes', 2)}/images --output"
    assert "overwrite" in cli(f"{line} scenes/masks", status=1).err
    cli(f"{line} said"), cli(f"{line} said")


def test_masks_without_class_names_are_scored_by_their_values():
    make.scenes("named").joinpath("classes.txt").write_text("blue\ngreen\nred")
    run = fit("segmentation", "named").folder
    assert scores(run, f"--data.root {make.scenes('bare')}")["val/recall/green"] > 0.8

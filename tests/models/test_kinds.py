"""Tags and numbers, from a table to their scores, files and pictures."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from sklearn import metrics
from torchvision.ops import sigmoid_focal_loss

from project import Predictor, UserError
from project.models import Classes, Numbers, Tags
from project.models.objectives import headings
from project.optim import FocalLoss
from project.spec import BLANK, DataSpec
from tests import make
from tests.run import TROUBLE, assert_same_run, checkpoint, cli, fit, read_csv, scores, tiny

TAGS = ["blue", "green", "red"]
LEARN = "--data.augment null --model.dropout 0 --trainer.max_epochs 12"
LEARN += " --data.batch_size 8 --data.cache_pixels true --trainer.check_val_every_n_epoch 6"


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return make.mixtures(tmp_path_factory.mktemp("mixtures"))


@pytest.fixture(scope="module")
def runs(tables, tmp_path_factory):
    done = {}

    def run_of(kind):
        if kind not in done:
            options = f"{KINDS[kind]} {LEARN} --pictures true --trainer.logger true"
            done[kind] = fit("image", tables[kind], options, tmp_path_factory.mktemp(kind) / "run").folder
        return done[kind]

    return run_of


KINDS = {
    "tags": "--data.label_kind tags",
    "numbers": "--data.label_kind numbers --data.label_columns [price,dose]",
}


def predicted_and_true(run, table, columns):
    """Of the validation samples, from the file that `predict` writes."""
    cli(f"predict --ckpt_path {run} --input {table}")
    splits = {row["path"]: row["split"] for row in read_csv(run / "source/split.csv")}
    pairs = zip(read_csv("predictions.csv"), read_csv(table), strict=True)
    said, true = zip(*(pair for pair in pairs if splits[pair[0]["path"]] == "val"), strict=True)
    assert list(said[0]) == ["path", *columns]
    return said, true


def test_tags_are_learned_and_scored_as_scikit_learn_does(runs, tables):
    said, true = predicted_and_true(runs("tags"), tables["tags"], ["label", *TAGS])
    chances = np.array([[row[tag] for tag in TAGS] for row in said], float)
    marks = np.array([[tag in row["label"].split() for tag in TAGS] for row in true])
    found = scores(runs("tags"), "--predictions beside.csv")
    assert found["val/map"] == pytest.approx(metrics.average_precision_score(marks, chances))
    assert found["val/auroc"] == pytest.approx(metrics.roc_auc_score(marks, chances))
    assert found["val/f1"] == pytest.approx(metrics.f1_score(marks, chances > 0.5, average="macro"))
    assert found["val/loss"] == pytest.approx(metrics.log_loss(marks.ravel(), chances.ravel()), rel=1e-4)
    assert found["val/map"] > 0.9
    assert found["val/count/red"] == marks[:, 2].sum()
    assert [row["label"].split() for row in said] == [np.array(TAGS)[own > 0.5].tolist() for own in chances]
    beside = [(row["label"], row["prediction"]) for row in read_csv("beside.csv")]
    assert beside == [(t["label"], s["label"]) for t, s in zip(true, said, strict=True)]


def test_numbers_are_learned_and_scored_in_their_own_units(runs, tables):
    names = ["price", "dose"]
    rows = predicted_and_true(runs("numbers"), tables["numbers"], names)
    said, true = (np.array([[row[name] for name in names] for row in own], float) for own in rows)
    found = scores(runs("numbers"), "--predictions beside.csv")
    assert found["val/mae"] == pytest.approx(metrics.mean_absolute_error(true, said), rel=1e-4)
    assert found["val/rmse"] == pytest.approx(metrics.root_mean_squared_error(true, said), rel=1e-4)
    assert found["val/r2"] == pytest.approx(metrics.r2_score(true, said), rel=1e-4)
    assert (
        min(found["val/r2/price"], found["val/r2/dose"]) > 0.7
    )  # one is in thousands, the other in millionths
    first = read_csv("beside.csv")[0]
    assert [float(first[n]) for n in ("dose", "dose_prediction")] == pytest.approx(
        [true[0, 1], said[0, 1]], 1e-4
    )


@pytest.mark.parametrize(
    ("kind", "monitor", "pick", "picture"),
    [("tags", "val/map", max, "val/tags"), ("numbers", "val/mae", min, "val/predicted_against_true")],
)
def test_a_kind_has_its_monitor_pictures_check_and_export(runs, tables, kind, monitor, pick, picture):
    run = runs(kind)
    logged = [float(row[monitor]) for row in read_csv(run / "metrics.csv") if row[monitor]]
    assert checkpoint(run, "best")["metrics"][monitor] == pytest.approx(pick(logged))
    events = next(run.rglob("events*")).read_bytes()
    assert all(tag.encode() in events for tag in (picture, "train/batch"))
    assert "cannot draw" not in (run / "train.log").read_text()
    assert "No errors" in cli(f"check {tiny('image', tables[kind])} {KINDS[kind]}").out
    cli(f"export --ckpt_path {run}")
    session, predictor = onnxruntime.InferenceSession("model.onnx"), Predictor(run, "cpu")
    assert json.loads(session.get_modelmeta().custom_metadata_map["label_kind"]) == kind
    pixels = np.full((8, 8, 3), (200, 30, 200), np.uint8)
    outputs = torch.tensor(session.run(None, {"input": pixels.transpose(2, 0, 1)[None]})[0][0])
    (row,) = predictor(pixels)
    expected = (outputs.sigmoid() if kind == "tags" else outputs).tolist()
    assert [row[name] for name in predictor.classes] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_a_stopped_run_ends_like_an_unbroken_one(tables, troubled, kind):
    options = f"{KINDS[kind]} {TROUBLE} --model.mixup 0.4 --data.batch_size 16 --trainer.log_every_n_steps 2"
    whole = fit("image", tables[kind], options, "whole").folder
    troubled("SIGTERM train 2", "image", tables[kind], options, status=143)
    assert_same_run(whole, fit("image", tables[kind], options).folder)


def test_another_tables_columns_are_matched_by_name(runs, tables):
    options = f"--data.root {tables['numbers']} --data.val_fraction 0.2"
    swapped = scores(runs("numbers"), f"{options} --data.label_columns [dose,price]")
    assert swapped == scores(runs("numbers"), options)
    refusal = cli(f"validate --ckpt_path {runs('numbers')} --data.label_columns dose", 1).err
    assert "has the numbers dose, not price, dose" in refusal


@pytest.mark.parametrize(("kind", "loss"), [("tags", "FocalLoss"), ("numbers", "torch.nn.L1Loss")])
def test_a_named_loss_is_used_and_its_checkpoint_needs_no_trust(tables, kind, loss):
    run = fit("image", tables[kind], f"{KINDS[kind]} --model.loss {loss} --trainer.max_steps 2").folder
    found = scores(run, "--predictions beside.csv")
    if kind == "numbers":
        deviations = checkpoint(run)["data_spec"]["label_std"]
        expected = np.mean(np.divide([found["val/mae/price"], found["val/mae/dose"]], deviations))
    else:
        rows = read_csv("beside.csv")
        chances = torch.tensor([[float(row[tag]) for tag in TAGS] for row in rows])
        marks = torch.tensor([[float(tag in row["label"]) for tag in TAGS] for row in rows])
        expected = sigmoid_focal_loss(chances.logit(), marks, alpha=-1, reduction="mean")
    assert found["val/loss"] == pytest.approx(float(expected), rel=1e-4)


def random(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape)))


def test_the_focal_loss():
    logits, classes, marks = random(6, 3), torch.tensor([0, 1, 2, 2, 1, 0]), (random(3, 6).T > 0).float()
    right = logits.softmax(1)[range(6), classes]
    torch.testing.assert_close(FocalLoss(1.5)(logits, classes), (-((1 - right) ** 1.5) * right.log()).mean())
    torch.testing.assert_close(
        FocalLoss(2, 0.25)(logits, marks), sigmoid_focal_loss(logits, marks, reduction="mean")
    )


def test_a_loss_for_classes_takes_mixed_targets_and_timelines_with_gaps():
    objective, logits = Classes(DataSpec(TAGS), loss=FocalLoss(0)), random(4, 3)
    labels = F.one_hot(torch.tensor([0, 0, 1, 2])).float()
    mixed = 0.3 * labels + 0.7 * labels.roll(1, 0)
    torch.testing.assert_close(objective.loss(logits, mixed)["loss"], F.cross_entropy(logits, mixed))
    logits, steps = random(2, 3, 2), torch.tensor([[0, BLANK], [2, 1]])
    found = objective.loss(logits, steps)
    torch.testing.assert_close(found["loss"], F.cross_entropy(logits, steps, ignore_index=BLANK))
    assert found["weight"] == 3


def test_balanced_tags_weigh_as_much_present_as_absent_and_padding_weighs_nothing():
    spec = DataSpec(TAGS, dense=True, class_counts=[1, 5, 8], samples=10)
    logits, marks = random(1, 3, 5), (random(1, 5, 3) > 0).float()
    expected = F.binary_cross_entropy_with_logits(
        logits[0].T[:4], 0.9 * marks[0, :4] + 0.05, pos_weight=torch.tensor([9, 1, 0.25])
    )
    marks[0, 4] = BLANK
    torch.testing.assert_close(Tags(spec, "balanced", 0.1).loss(logits, marks)["loss"], expected)


def test_a_tag_that_never_occurs_is_left_out_of_the_means():
    (metric,), logits = Tags(DataSpec(TAGS)).metrics(False).values(), random(40, 3) - torch.tensor([0, 0, 9])
    marks = (logits + random(3, 40).T > 0).float()
    metric.update(logits[:7], marks[:7]), metric.update(logits[7:], marks[7:])
    found, marks, logits = metric.compute(), marks[:, :2].numpy(), logits[:, :2].numpy()
    assert found["map"] == pytest.approx(metrics.average_precision_score(marks, logits))
    assert found["auroc"] == pytest.approx(metrics.roc_auc_score(marks, logits))
    assert found["f1"] == pytest.approx(metrics.f1_score(marks, logits > 0, average="macro"))


def test_numbers_keep_their_digits_under_half_precision():
    objective = Numbers(DataSpec(["year"], label_mean=[1990.5], label_std=[2.0]))
    assert objective.output_layer().bfloat16()(torch.tensor([[0.25]]).bfloat16()).item() == 1991
    with pytest.raises(UserError, match="Set bf16-mixed"):
        objective.loss(torch.ones(1, 1), torch.ones(1, 1).bfloat16())


def test_a_name_that_the_file_needs_itself_gets_another_heading():
    assert headings(["error", "label", "label_", "x"], {"label"}) == ["error__", "label__", "label_", "x"]

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from scipy.optimize import minimize_scalar
from sklearn.metrics import f1_score, roc_auc_score
from torchmetrics.functional.classification import multiclass_calibration_error

from project import Predictor
from project.models.confidence import CalibrationError, TwoClassAuroc
from project.spec import BLANK
from tests import make
from tests.run import TROUBLE, assert_same_run, checkpoint, cli, column, fit, read_csv, read_json, scores

GENERATOR = torch.Generator().manual_seed(0)
LOGITS, LABELS = 2 * torch.randn(300, 4, generator=GENERATOR), torch.randint(4, (300,), generator=GENERATOR)
CALIBRATE = "--model.calibrate true"


def test_the_calibration_error_is_torchmetrics_and_skips_gaps():
    metric = CalibrationError()
    metric.update(LOGITS[:100], LABELS[:100])
    metric.update(LOGITS[100:].T[None], LABELS[None, 100:])
    metric.update(LOGITS[:5], torch.full([5], BLANK))
    expected = multiclass_calibration_error(LOGITS.softmax(1), LABELS, 4, n_bins=15)
    assert metric.compute()["ece"] == pytest.approx(float(expected), abs=1e-6)


def test_two_classes_have_an_auroc_once_both_occur():
    metric, labels = TwoClassAuroc(), LABELS % 2
    metric.update(LOGITS[labels == 0, :2], labels[labels == 0])
    assert metric.compute() == {}
    metric.update(LOGITS[labels == 1, :2], labels[labels == 1])
    assert metric.compute()["auroc"] == pytest.approx(roc_auc_score(labels, LOGITS[:, :2].softmax(1)[:, 1]))


def test_the_temperature_minimises_the_loss_and_reaches_predict_and_onnx(photos):
    options = "--data.val_fraction 0.5 --model.optimizer.lr 0.003"
    plain, run = (
        fit("image", photos, options, "plain").folder,
        fit("image", photos, f"{options} {CALIBRATE}").folder,
    )
    assert_same_run(plain, run)

    def logits(folder):
        cli(f"predict --ckpt_path {folder}/checkpoints/last.ckpt --input {photos} --top_k 3")
        cells = [list(row.values())[1:] for row in read_csv("predictions.csv")]
        chances = [[float(c) for _, c in sorted(zip(row[::2], row[1::2], strict=True))] for row in cells]
        return torch.tensor(chances).log()

    before, temperature = logits(plain), checkpoint(run)["calibration"]["temperature"]
    torch.testing.assert_close(logits(run).exp(), (before / temperature).softmax(1), atol=1e-4, rtol=0)
    held = torch.tensor([row["split"] == "val" for row in read_csv(run / "source/split.csv")])
    labels = torch.arange(3).repeat_interleave(10)[held]
    best = minimize_scalar(
        lambda t: float(F.cross_entropy(before[held] / t, labels, label_smoothing=1 / 17)), bounds=(0.1, 10)
    )
    assert temperature == pytest.approx(best.x, rel=0.03)
    assert abs(temperature - 1) > 0.2

    cli(f"export --ckpt_path {run}")
    pixels = np.full((8, 8, 3), 90, np.uint8)
    (exported,) = onnxruntime.InferenceSession("model.onnx").run(None, {"input": pixels.T[None]})
    said = Predictor(run, "cpu")(pixels)[0]["confidence"]
    assert float(torch.tensor(exported).softmax(1).max()) == pytest.approx(said, abs=1e-4)


def test_each_tags_threshold_has_the_best_f1():
    table = make.mixtures("mixtures")["tags"]
    options = "--data.label_kind tags --data.val_fraction 0.5 --trainer.max_epochs 1"
    plain, run = (
        fit("image", table, options, "plain").folder,
        fit("image", table, f"{options} {CALIBRATE}").folder,
    )
    cli(f"validate --ckpt_path {plain} --predictions p.csv")
    found, rows = scores(run), read_csv("p.csv")
    for tag in make.COLOURS:
        logits = torch.tensor([float(row[tag]) for row in rows]).logit().numpy()
        true = [tag in row["label"] for row in rows]
        best = max(f1_score(true, logits > threshold / 10) for threshold in range(-15, 16))
        assert found[f"val/f1/{tag}"] == pytest.approx(best)
    assert found["val/f1"] > read_json(plain / "summary.json")["val/f1"]


def test_a_stopped_run_trains_on_without_the_temperature(photos, troubled):
    options = f"{CALIBRATE} {TROUBLE}"
    whole = fit("image", photos, options, "whole").folder
    stopped = troubled("SIGTERM train 8", "image", photos, options, status=143).folder
    assert checkpoint(stopped)["calibration"]["temperature"] != 1
    assert_same_run(whole, fit("image", photos, options).folder)
    assert checkpoint(stopped)["calibration"] == checkpoint(whole)["calibration"]


@pytest.mark.parametrize("task", ["image", "video", "segmentation"])
def test_a_temperature_changes_no_choice(roots, task):
    run = fit(task, roots[task], CALIBRATE).folder
    trained, used = read_json(run / "summary.json"), scores(run / "checkpoints/last.ckpt")
    assert used["val/acc"] == pytest.approx(trained["val/acc"], abs=1e-3)
    assert used["val/loss"] != pytest.approx(trained["val/loss"], rel=0.02)


def test_a_typed_key_decides_whether_a_checkpoint_is_calibrated(photos, trained):
    fit("image", photos, "--model.calibrate true")
    uncalibrated = column("run", "val/loss")[-1]
    last = "run/checkpoints/last.ckpt"
    assert scores(last, "--model.calibrate false")["val/loss"] == pytest.approx(uncalibrated)
    assert scores(last)["val/loss"] != pytest.approx(uncalibrated, rel=0.01)
    assert "no calibration" in cli(f"validate --ckpt_path {trained('image')} --model.calibrate true").err

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from sklearn import metrics as sk
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torchmetrics import ClasswiseWrapper, MeanAbsoluteError, Metric, PearsonCorrCoef
from torchmetrics.classification import MulticlassRecall

from project.data import SyntheticData
from project.models import ImageClassifier, Segmenter, Task, VideoClassifier
from project.models.metrics import Accuracy, Confusion
from project.models.tally import Tally
from project.nets.normalize import Standardize
from project.spec import BLANK, DataSpec
from tests.parts import Plain
from tests.run import cli, fit, read_json

QUIET = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


class Largest(TorchDispatchMode):
    """Notes the most elements that any operation returns."""

    elements = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.elements = max(self.elements, result.numel())
        return result


class Regression(Task):
    def build(self, data):
        self.classifier = nn.Linear(1, 1)

    def step(self, batch):
        said = self.classifier(batch["input"].flatten(1)[:, :1].float() / 255)
        target = batch["target"][:, None].float()
        return {"loss": (said - target).square().mean(), "logits": said, "target": target}

    def metrics(self, training):
        return {"mae": MeanAbsoluteError(), "pearson": PearsonCorrCoef()}


class Total(Metric):
    """As users write one: it says nothing of `full_state_update`, and computes a dict."""

    higher_is_better = False

    def __init__(self):
        super().__init__()
        self.add_state("total", torch.zeros(()), dist_reduce_fx="sum")

    def update(self, logits, target):
        self.total += target.sum()

    def compute(self):
        return {"labels": self.total}


def built(model, **spec):
    model.data_spec = DataSpec(["a", "b", "c"], **spec)
    model.connect()
    return model


def output(logits, target):
    return {"loss": torch.tensor(0.3), "weight": len(target), "logits": logits, "target": target}


def test_a_metric_says_which_way_is_better():
    model = built(Regression())
    expected = {"val/mae": False, "train/mae_epoch": False, "test/loss": False, "val/acc": None, "lr": None}
    assert {name: model.higher_is_better(name) for name in expected} == expected
    assert Regression().higher_is_better("val/mae") is None


def test_higher_is_better_for_all_our_scores():
    video = built(VideoClassifier(), dense=True, encoded=True, window=4)
    for name in ("train/acc_epoch", "val/acc", "val/acc_top5", "val/f1", "val/f1_50", "test/edit"):
        assert video.higher_is_better(name) is True
    masks = built(Segmenter(nn.Conv2d(3, 4, 1), dice=1.0), dense=True)
    assert (masks.higher_is_better("val/miou"), masks.higher_is_better("val/loss_dice")) == (True, False)


def test_the_entries_of_a_dict_have_their_metrics_direction():
    recall = ClasswiseWrapper(MulticlassRecall(2, average=None), ["road", "terrain"], prefix="recall_")
    tally = Tally(["loss"], {"recall": recall, "total": Total()})
    tally.update(output(torch.eye(2), torch.arange(2)))
    tally.take()
    assert (tally.higher_is_better["recall_terrain"], tally.higher_is_better["labels"]) == (True, False)


@pytest.mark.parametrize("classes", [7, 3000])
def test_scores_are_scikit_learns(classes):
    torch.manual_seed(0)
    logits, target = torch.randn(200, classes), torch.randint(BLANK, 6, (200,))
    logits[:, :6] += 3
    metric = Confusion(classes, iou=True)
    for part in zip(logits.split(64), target.split(64), strict=True):
        metric.update(*part)
    found = metric.compute()
    true, said = (labels[target != BLANK].numpy() for labels in (target, logits.argmax(1)))
    assert found["acc"] == pytest.approx(sk.accuracy_score(true, said))
    assert found["f1"] == pytest.approx(sk.f1_score(true, said, average="macro"))
    assert found["miou"] == pytest.approx(sk.jaccard_score(true, said, average="macro"))
    expected = sk.precision_recall_fscore_support(true, said, labels=range(6), average=None)
    for name, values in zip(("precision", "recall", "f1", "count"), expected, strict=True):
        np.testing.assert_allclose(found["class_scores"][name][:6], values)
    if classes == 7:
        np.testing.assert_array_equal(found["confusion"], sk.confusion_matrix(true, said, labels=range(7)))


@pytest.mark.parametrize("shape", [(64, 3000), (1, 21, 40, 40)])
def test_counting_takes_no_more_memory_than_the_logits(shape):
    logits = torch.randn(shape)
    torch.use_deterministic_algorithms(True)
    try:
        with Largest() as largest:
            metric = Confusion(shape[1])
            metric.update(logits, logits.argmax(1))
            assert metric.compute()["acc"] == 1
    finally:
        torch.use_deterministic_algorithms(False)
    assert largest.elements <= 2 * logits.numel()


def test_validate_scores_each_of_many_classes():
    data = "--data SyntheticData --data.shape [3,8,8] --data.num_classes 2000 --data.samples 8"
    fit("image", None, f"{data} --data.batch_size 4 --pictures true --trainer.max_epochs 1")
    cli("validate --ckpt_path run --output scores.json")
    assert sum(value for name, value in read_json("scores.json").items() if "/count/" in name) == 2


def test_sums_are_not_cast_with_the_model():
    tally = Tally(["loss"], {"acc": Accuracy(), "total": Total()})
    nn.Sequential(tally).to(torch.bfloat16)
    for _ in range(301):
        tally.update(output(torch.eye(2, dtype=torch.bfloat16)[1:], torch.tensor([1])))
    assert tally.take() == pytest.approx({"loss": 0.3, "acc": 1, "labels": 301})
    assert tally.to("meta").losses.sums.is_meta


def test_feature_statistics_are_not_cast_with_the_model():
    scaler, features = Standardize(1).bfloat16(), torch.linspace(0, 1, 601).bfloat16()
    for value in features:
        assert scaler(value.view(1, 1)).dtype == torch.bfloat16
    assert (scaler.count, scaler.mean.item()) == (601, pytest.approx(0.5, abs=1e-3))


def test_true_half_precision_gives_the_mean_loss_and_exact_sums():
    class Counting(ImageClassifier):
        def metrics(self, training):
            return {"total": Total()}

    model = Counting(backbone=Plain(), class_weights=[1.0, 3.0, 2.0])
    data = SyntheticData((3, 4, 4), 3, samples=1200, batch_size=7, num_workers=0)
    pl.Trainer(precision="bf16-true", **QUIET).validate(model, data, verbose=False)
    rows = data.index.rows("val")
    target = torch.tensor([data.target(row) for row in rows])
    logits = model(torch.stack([data.pixels(row) for row in rows])).float()
    loss = nn.functional.cross_entropy(logits, target, torch.tensor([1.0, 3.0, 2.0]))
    assert model.latest == pytest.approx({"val/loss": loss.item(), "val/labels": target.sum().item()}, 1e-3)


def test_a_correlation_is_worked_out_over_the_whole_epoch():
    class Keep(pl.Callback):
        def on_train_batch_end(self, trainer, model, outputs, *_):
            pairs.append(torch.cat([outputs["logits"], outputs["target"]], dim=1))

    model, pairs = Regression(), []
    trainer = pl.Trainer(max_epochs=1, log_every_n_steps=2, callbacks=[Keep()], **QUIET)
    trainer.fit(model, SyntheticData((3, 2, 2), samples=40, batch_size=8, num_workers=0))
    expected = np.corrcoef(torch.cat(pairs).T)[0, 1]
    assert model.latest["train/pearson_epoch"] == pytest.approx(expected, abs=1e-5)


def test_any_metric_continues_from_its_stored_state(caplog):
    def fresh():
        wrapped = ClasswiseWrapper(MulticlassRecall(3, average=None), prefix="recall_")
        return Tally(["loss"], {"pearson": PearsonCorrCoef(), "recall": wrapped, "total": Total()})

    torch.manual_seed(0)
    said, true = torch.randint(3, (2, 40)).float()
    before, after = fresh(), fresh()
    before.update(output(said[:25], true[:25]))
    after.restore([before.state()])
    after.update(output(said[25:], true[25:]))
    found = after.take()
    assert found["pearson"] == pytest.approx(np.corrcoef(said, true)[0, 1], abs=1e-6)
    assert found["recall_1"] == pytest.approx(sk.recall_score(true, said, average=None)[1])
    assert found["labels"] == true.sum()
    after.restore([before.state(), before.state()])
    assert "train/pearson misses some samples" in caplog.text

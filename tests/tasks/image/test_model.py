import pytest
import torch
import torch.nn.functional as F

from project.models import ImageClassifier
from project.nets import ConvNet
from project.spec import DataSpec
from tests.parts import Plain, seen
from tests.run import checkpoint, column, fit

WITNESS = "--trainer.callbacks+ tests.parts.Witness"


def built(backbone, **options):
    model = ImageClassifier(backbone=backbone, pretrained=False, **options)
    model.data_spec = DataSpec(["a", "b", "c"], class_counts=[6, 3, 1], size=(16, 16))
    model.connect()
    return model


def batch():
    pixels = torch.randint(256, (6, 3, 16, 16), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    return {"input": pixels, "target": torch.tensor([0, 0, 0, 1, 1, 2])}


@pytest.mark.parametrize(
    ("weights", "expected"),
    [("balanced", [10 / 18, 10 / 9, 10 / 3]), ({"b": 4}, [1, 4, 1]), (None, [1, 1, 1])],
)
def test_the_loss_is_torchs_weighted_and_smoothed_cross_entropy(weights, expected):
    output = built(Plain(), class_weights=weights, label_smoothing=0.1).step(batch())
    reference = F.cross_entropy(
        output["logits"], batch()["target"], torch.tensor(expected).float(), label_smoothing=0.1
    )
    torch.testing.assert_close(output["loss"], reference)


@pytest.mark.parametrize("kind", ["mixup", "cutmix"])
def test_mixing_changes_training_only(kind):
    torch.manual_seed(0)
    model = built(Plain(), **{kind: 5.0})
    plain = F.cross_entropy(model(batch()["input"]), batch()["target"])
    assert model.step(batch())["loss"] != plain
    torch.testing.assert_close(model.eval().step(batch())["loss"], plain)


def test_folding_batchnorm_changes_neither_output_nor_saved_weights():
    model = built(ConvNet())
    model(batch()["input"])  # so that BatchNorm has statistics
    expected, keys = model.eval()(batch()["input"]), list(model.state_dict())
    model.backbone.use_fast_copy("cpu")
    torch.testing.assert_close(model(batch()["input"]), expected, atol=1e-5, rtol=1e-4)
    assert list(model.state_dict()) == keys


def changed(before, after):
    return {name for name in before if not before[name].equal(after[name])}


@pytest.mark.parametrize(
    ("freeze", "prefix"), [("true", "backbone."), ("[layers.1]", "backbone.net.layers.1.")]
)
def test_a_frozen_part_is_bit_identical_until_it_is_unfrozen(photos, freeze, prefix):
    run = fit(
        "image",
        photos,
        f"--model.freeze {freeze} --model.unfreeze_at_epoch 3 --trainer.max_epochs 3 {WITNESS}",
    )
    first, _, third = seen(run.folder)["weights"]
    frozen = {name for name in first if name.startswith(prefix)}
    assert any("running_mean" in name for name in frozen)
    assert changed(first, third) == set(first) - frozen
    assert changed(third, checkpoint(run.folder)["state_dict"]) == set(first)


@pytest.mark.parametrize(
    "optimizer", ["SGD --model.optimizer.momentum 0.9 --model.optimizer.nesterov true", "RMSprop", "Adam"]
)
def test_other_optimizers_learn(photos, optimizer):
    options = f"--model.optimizer {optimizer} --model.optimizer.lr 0.005 --trainer.gradient_clip_val 1"
    first, second = column(fit("image", photos, options).folder, "train/loss_epoch")
    assert second < first


def test_momentum_copes_with_parts_that_join_later(photos):
    options = "--model.optimizer SGD --model.optimizer.momentum 0.9 --model.backbone.depth 2"
    run = fit("image", photos, f"{options} --model.freeze [layers.0] --model.unfreeze_at_epoch 2").folder
    assert len(checkpoint(run)["optimizer_states"][0]["state"]) == 8


def test_accumulation_equals_a_larger_batch(photos):
    plain = (
        "--model.backbone tests.parts.Plain --model.dropout 0 --model.optimizer SGD --model.optimizer.lr 0.5"
    )
    small = fit("image", photos, f"{plain} --trainer.accumulate_grad_batches 3", "small").folder
    large = fit("image", photos, f"{plain} --data.batch_size 12", "large").folder
    torch.testing.assert_close(checkpoint(small)["state_dict"], checkpoint(large)["state_dict"])


def test_weight_averaging_saves_the_average(photos):
    run = fit(
        "image", photos, f"--config trainer/ema --trainer.callbacks.decay 0.5 --data.batch_size 24 {WITNESS}"
    )
    saved, after_one_step = checkpoint(run.folder), seen(run.folder)["weights"][1]["classifier.bias"]
    expected = (after_one_step + saved["current_model_state"]["classifier.bias"]) / 2
    torch.testing.assert_close(saved["state_dict"]["classifier.bias"], expected)

"""The heads for few clips, and the one that refines timelines."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from project.nets import AttentionPooling, Motion, MultiStage
from project.spec import BLANK
from tests.run import fit, read_json
from tests.tasks.video.test_model import built


def test_motion_is_the_mean_the_drift_and_the_sizes_of_the_first_two_differences():
    features = torch.randn(1, 9, 3)
    values = features[0].numpy()
    drift = [np.cov(column, np.arange(9) / 9, bias=True)[0, 1] for column in values.T]
    sizes = [np.abs(np.diff(values, order, axis=0)).mean(0) for order in (1, 2)]
    expected = np.r_[0.5 * values.mean(0), 0.25 * np.array(drift), *sizes]
    summary = Motion(3, appearance=0.5, direction=0.25).eval()(features)[0]
    np.testing.assert_allclose(
        summary * 1.01**0.5, np.tile(expected, (9, 1)), atol=1e-5
    )  # the scaler's floor


@pytest.mark.parametrize("length", [1, 2])
def test_motion_takes_the_shortest_videos(length):
    assert Motion(3, attention=True)(torch.randn(2, length, 3)).isfinite().all()


def test_attention_starts_as_the_mean():
    features = torch.randn(2, 7, 3)
    torch.testing.assert_close(AttentionPooling(3)(features)[:, 0], features.mean(1))


def accuracy(make_clip, options):
    """On 60 held-out clips of two classes, each in a scene of its own."""
    generator, lines = np.random.default_rng(0), ["path,label,split"]
    for number in range(160):
        np.save(f"{number}.npy", make_clip(generator, number % 2).astype(np.float32))
        lines.append(f"{number}.npy,{number % 2},{'train' if number < 100 else 'val'}")
    with open("clips.csv", "w") as file:
        file.write("\n".join(lines))
    short = "--data.batch_size 25 --trainer.max_epochs 20 --trainer.check_val_every_n_epoch 20"
    run = fit("video", "clips.csv", f"{options} {short} --checkpoint false", options.split()[1]).folder
    return read_json(run / "summary.json")["val/acc"]


def test_motion_tells_a_drift_from_its_reverse_where_pooling_cannot():
    def clip(generator, label):
        return 3 * generator.normal(size=4) + np.linspace(-1, 1, 8)[:: 2 * label - 1, None]

    assert accuracy(clip, "--model.head Motion") == 1
    assert accuracy(clip, "--model.head Pooling --model.head.span null") < 0.7


def test_attention_finds_the_one_step_that_tells():
    def clip(generator, label):
        steps = np.c_[np.zeros(40), 2 * generator.normal(size=40)]
        steps[generator.integers(40)] = 5, 4 * label - 2
        return steps

    assert accuracy(clip, "--model.head AttentionPooling --model.optimizer.lr 0.05") > 0.95
    assert accuracy(clip, "--model.head PerStep --model.optimizer.lr 0.05") < 0.75


def test_each_stage_adds_its_cross_entropy_and_its_truncated_smoothing_loss():
    model = built(head=lambda width: MultiStage(width, stages=2, width=4, dropout=0, smoothing=0.5)).train()
    stages = []
    for layer in (model.head.classifiers[0], model.classifier):
        layer.weight.data *= 30  # so that some jumps are truncated
        layer.register_forward_hook(lambda layer, inputs, output: stages.append(output[0, :6].detach()))
    target = torch.tensor([[0, 0, 1, 1, 2, 2, BLANK, BLANK]])
    loss = model.step({"input": torch.randn(1, 8, 6), "target": target, "length": torch.tensor([6])})["loss"]
    jumps = [logits.log_softmax(1).diff(dim=0).abs() for logits in stages]
    expected = [
        F.cross_entropy(logits, target[0, :6]) + 0.5 * own.clamp(max=4).square().sum() / (6 * 3)
        for logits, own in zip(stages, jumps, strict=True)
    ]
    assert torch.cat(jumps).max() > 4
    assert loss.item() == pytest.approx(np.mean(expected), rel=1e-4)


def test_a_head_is_refused_for_labels_that_it_cannot_learn(timelines):
    assert "MultiStage" in fit("video", timelines, "--model.head Motion", status=1).err
    with pytest.raises(Exception, match=r"set --model\.head Motion"):
        built(dense=False, head=MultiStage)

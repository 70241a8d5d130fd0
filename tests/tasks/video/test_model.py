from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from project import Predictor
from project.models import VideoClassifier
from project.nets import (
    AttentionPooling,
    DilatedConvolutions,
    Motion,
    MultiStage,
    PerStep,
    Pooling,
    Recurrent,
)
from project.spec import BLANK, DataSpec
from project.tasks.video.timeline import SegmentScores
from tests import make
from tests.run import cli, column, fit, read_csv, scores

HEADS = [
    PerStep,
    Pooling,
    partial(Pooling, span=None),
    Recurrent,
    partial(Recurrent, cell="lstm", layers=2),
    DilatedConvolutions,
]


def built(dense=True, window=100, **options):
    model = VideoClassifier(**options)
    model.data_spec = DataSpec(["a", "b", "c"], dense=dense, encoded=True, channels=6, window=window)
    model.connect()
    return model.eval()


@pytest.mark.parametrize(
    ("head", "dense"),
    [
        *product(HEADS, [True, False]),
        *product([Motion, partial(Motion, attention=True), AttentionPooling], [False]),
        (MultiStage, True),
    ],
)
def test_padding_changes_no_output(head, dense):
    model, features = built(dense, head=head), torch.randn(2, 30, 6)
    for weight in model.parameters():  # some start at 0
        weight.data += 0.01 * torch.randn_like(weight)
    padded = model(features, torch.arange(30) < torch.tensor([[30], [11]]))
    alone = model(features[1:, :11])[0]
    torch.testing.assert_close(padded[1, :, :11] if dense else padded[1], alone, atol=1e-5, rtol=1e-4)


def test_pooling_is_the_mean_and_the_deviation():
    features = torch.randn(1, 9, 2)
    expected = np.r_[features[0, 2:7].numpy().mean(0), features[0, 2:7].numpy().std(0)]
    np.testing.assert_allclose(Pooling(2, span=5)(features)[0, 4], expected, atol=1e-3)


@pytest.mark.parametrize("dropout", ["input_dropout", "recurrent_dropout"])
def test_recurrent_dropout_acts_in_training_only(dropout):
    head = Recurrent(6, **{"input_dropout": 0, "recurrent_dropout": 0, dropout: 0.5})
    features = torch.randn(1, 5, 6)
    assert not head(features).equal(head.eval()(features))
    assert head(features).equal(head(features))


@pytest.mark.parametrize(("reduction", "divisor"), [("mean", 5), ("sum", 2)])
def test_the_loss_counts_labelled_steps_only(reduction, divisor):
    target = torch.tensor([[0, 1, BLANK, 2], [2, 2, BLANK, BLANK]])
    batch = {"input": torch.randn(2, 4, 6), "target": target, "length": torch.tensor([4, 2])}
    output = built(reduction=reduction).step(batch)
    log_p = output["logits"].double().log_softmax(1)
    total = -sum(log_p[video, target[video, step], step] for video, step in (target != BLANK).nonzero())
    assert output["loss"].item() == pytest.approx(total.item() / divisor, rel=1e-5)


def test_a_whole_video_is_the_mean_over_its_windows():
    model, features = built(dense=False, window=4), torch.randn(1, 9, 6)
    expected = torch.cat([model(features[:, start : start + 4]) for start in (0, 2, 4, 5)]).softmax(1).mean(0)
    torch.testing.assert_close(
        model.infer({"input": features, "length": torch.tensor([9])})[0].exp(), expected
    )


def segment_scores(said, true, background=None):
    def labels(text):
        return torch.tensor([[BLANK if char == "_" else "abc".index(char) for char in text]])

    metric = SegmentScores(background)
    metric.update(F.one_hot(labels(said), 3).mT.float(), labels(true))
    return list(metric.compute().values())


def test_segment_scores_by_hand():
    assert segment_scores("aaabbbcc", "aaabbbcc") == [1, 1, 1, 1]
    # Against a×6 b×4: a (IoU 1/6), b (none), a (4/6, but taken at 0.1), b (1/4), c. Three insertions.
    assert segment_scores("abaaaabccc", "aaaaaabbbb") == pytest.approx([4 / 7, 4 / 7, 2 / 7, 1 - 3 / 5])
    assert segment_scores("aabcbb", "aa__bb") == [1, 1, 1, 1]
    assert segment_scores("abba", "acca", background=0) == [0, 0, 0, 0]


@pytest.mark.parametrize("head", ["Recurrent", "DilatedConvolutions"])
def test_a_label_in_the_last_clip_alone_is_learned(head):
    generator = np.random.default_rng(0)
    for name, colour in make.COLOURS.items():
        for number in range(8):
            greys = [make.flat(generator.integers(60, 200)) for _ in range(2 * generator.integers(3, 7))]
            make.video(f"clips/{name}/{number}.mp4", [*greys, make.flat(colour), make.flat(colour)])
    options = f"--model.head {head} --model.optimizer.lr 5e-3 --data.batch_size 6 --trainer.max_epochs 15"
    run = fit(
        "video", "clips", f"{options} --trainer.check_val_every_n_epoch 15 --data.val_fraction 0.4"
    ).folder
    assert column(run, "val/acc") == [1]


def test_predict_writes_the_merged_timeline(timelines):
    run = fit("video", timelines, "--trainer.max_epochs 12 --trainer.check_val_every_n_epoch 12").folder
    cli(f"predict --ckpt_path {run} --input {timelines.parent}/v3.mp4")
    rows = read_csv("predictions.csv")
    assert list(rows[0]) == ["path", "start", "end", "label", "confidence"]
    expected = [row for row in read_csv(timelines) if row["path"] == "v3.mp4"]
    found, expected = (
        [(float(r["start"]), float(r["end"]), r["label"]) for r in part] for part in (rows, expected)
    )
    assert found == expected


def test_a_stream_gives_what_a_whole_video_gives(trained, timelines, monkeypatch):
    predictor, path = Predictor(trained("video"), "cpu"), timelines.parent / "v0.mp4"
    whole = predictor(path)
    monkeypatch.setattr("project.tasks.video.batches.STREAM_ABOVE", 0)
    monkeypatch.setattr("project.tasks.video.steps.PIECE_FRAMES", 3)
    assert predictor(path) == [
        row | {"confidence": pytest.approx(row["confidence"], abs=1e-5)} for row in whole
    ]


def test_validate_without_the_cache_repeats_the_runs_score(trained):
    found = scores(trained("video"))
    best = max(
        zip(
            column(trained("video"), "val/acc"),
            [-x for x in column(trained("video"), "val/loss")],
            strict=True,
        )
    )
    assert (found["val/acc"], -found["val/loss"]) == pytest.approx(best, abs=1e-5)
    assert {"val/f1_10", "val/f1_25", "val/f1_50", "val/edit", "val/f1"} <= set(found)


def test_the_users_own_features_train_and_predict():
    generator = np.random.default_rng(0)
    for place, name in enumerate("ab"):
        Path("features", name).mkdir(parents=True)
        for number in range(6):
            np.save(f"features/{name}/{number}.npy", 1000 * generator.normal(3 * place, 1, (4 + number, 5)))
    assert column(fit("video", "features").folder, "val/acc")[-1] == 1
    assert Predictor("run", "cpu")("features/b/0.npy")[0]["label"] == "b"


def test_a_3d_net_encodes_clips(timelines):
    fit("video", timelines, "--model.backbone r3d_18 --model.clip_frames 4 --trainer.max_epochs 1")
    rows = Predictor("run", "cpu")(timelines.parent / "v0.mp4")
    assert all(round(row["start"] / 0.8, 6) % 1 == 0 for row in rows)
    assert rows[-1]["end"] == pytest.approx(
        max(float(r["end"]) for r in read_csv(timelines) if r["path"] == "v0.mp4")
    )

"""The shipped configs on the demos and on real data."""

import shutil
import statistics
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image

from project.nets.pretrained import timm_classes
from tests.parts import seen
from tests.run import cli, read_csv, read_json, scores

pytestmark = pytest.mark.slow
LEAN = "--trainer.logger false --pictures false --trainer.check_val_every_n_epoch 100"


def final(options, run_dir="run", metric="val/acc"):
    cli(f"fit {options} {LEAN} --run_dir {run_dir}")
    return read_json(f"{run_dir}/summary.json")[metric]


def test_the_digits():
    assert final("--config image") >= 0.97


def test_flowers_and_a_checkpoint_that_stands_alone(real_data, monkeypatch):
    shutil.copytree(real_data / "flowers", "data/flowers"), shutil.copy(real_data / "flowers.csv", "data")
    cli("fit --config finetune --data.root data/flowers.csv --data.image_size 160 --run_dir run")
    accuracy = scores("run")["val/acc"]
    assert accuracy >= 0.85
    Path("data").rename("moved")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.delattr("timm.models._builder.load_pretrained")
    rows = [row for row in read_csv("moved/flowers.csv") if row["split"] == "val"]
    Path("moved/val.csv").write_text("\n".join(["path", *(row["path"] for row in rows)]))
    cli("predict --ckpt_path run --input moved/val.csv")
    hits = [
        said["label"] == row["label"] for said, row in zip(read_csv("predictions.csv"), rows, strict=True)
    ]
    assert sum(hits) / len(hits) == accuracy


def test_keep_head_agrees_with_timm(real_data):
    paths = sorted(real_data.glob("flowers/*/*.jpg"))[::7]
    Path("photos.csv").write_text("\n".join(["path", *map(str, paths)]))
    cli("predict --config finetune --model.keep_head true --input photos.csv")
    net = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform, names = (
        timm.data.create_transform(**timm.data.resolve_model_data_config(net)),
        timm_classes(net)[0],
    )
    with torch.no_grad():
        theirs = [names[net(transform(Image.open(path).convert("RGB"))[None]).argmax()] for path in paths]
    assert (
        statistics.mean(
            r["label"] == name for r, name in zip(read_csv("predictions.csv"), theirs, strict=True)
        )
        >= 0.99
    )


@pytest.mark.parametrize(("root", "least"), [("actions/segments.csv", 0.92), ("actions/clips", 0.87)])
def test_actions(real_data, root, least):
    options = f"--config video --data.root {real_data / root} --data.image_size 96 --checkpoint false"
    assert (
        statistics.mean(final(f"{options} --seed_everything {seed}", f"run{seed}") for seed in range(3))
        >= least
    )


def test_on_the_demo_a_temporal_head_beats_a_per_frame_one():
    options = "--config video --data.image_size 64 --checkpoint false"
    assert final(options) > 0.9
    assert final(f"{options} --model.head PerStep", "per_frame") < 0.5


def test_phone_videos_with_untidy_segments_train(real_data):
    options = "--data.image_size 32 --trainer.max_epochs 2 --checkpoint false"
    warnings = cli(f"fit --config video --data.root {real_data}/falls/segments.csv {options} {LEAN}").err
    assert all(words in warnings for words in ("gaps", "overlaps", "ends past the video's (cut): 1"))


@pytest.mark.parametrize(("folder", "train", "val"), [("flowers", 112, 28), ("imagenet_layout", 512, 128)])
def test_tensorflows_shards(real_data, folder, train, val):
    options = f"--data.root {real_data}/tfrecord/{folder} --trainer.callbacks+ tests.parts.Witness"
    final(f"--config image {options} --trainer.max_epochs 1")
    rows = [row for batch in seen("run")["rows"] for row in batch]
    judged = sum(count for name, count in scores("run").items() if name.startswith("val/count/"))
    assert len(rows) == len(set(rows)) == pytest.approx(train, abs=2 * (folder == "flowers"))
    assert len(rows) + judged == train + val


def test_the_segmenter_learns_street_scenes(real_data):
    """A short run at a third of the size. The full one is in docs/reference/results.md."""
    smaller = "--data.image_size [120,160] --data.crop_size 96 --trainer.max_epochs 3 --checkpoint false"
    assert (
        final(f"--config segmentation --data.root {real_data}/camvid --data.ignore_index 11 {smaller}") > 0.7
    )


def test_the_strong_segmenter_learns_from_polygons(real_data):
    """At half the size. The full runs are in docs/reference/results.md."""
    options = f"--config segmentation_strong --data.root {real_data}/weeds --data.image_size 224"
    assert final(options, metric="val/miou") > 0.7


def test_a_compiled_runs_checkpoint_loads_uncompiled():
    if not shutil.which("g++"):
        pytest.skip("torch.compile needs a C++ compiler")
    options = "--config image --config trainer/compile --model.backbone.widths [4] --model.backbone.depth 1"
    accuracy = final(f"{options} --trainer.max_steps 5 --data.val_fraction 0.0178 --data.batch_size 30")
    assert scores("run")["val/acc"] == pytest.approx(accuracy)

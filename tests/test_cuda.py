"""Every path that only a GPU takes. Without a card, most of these run on the pretend one, as slow tests."""

import os
from contextlib import nullcontext

import pytest
import torch

from tests.data.test_crops import some_crops
from tests.pretend import pretend
from tests.run import assert_same_run, checkpoint, cli, column, fit, read_json, scores, tiny

HAS_CARD = torch.cuda.is_available()
pytestmark = [] if HAS_CARD else pytest.mark.slow
needs_a_card = pytest.mark.skipif(not HAS_CARD, reason="needs a real GPU")
GPU = "--trainer.accelerator cuda"


@pytest.fixture(autouse=True)
def visible_gpus():
    """In place of the fixture that hides them."""
    precision = torch.get_float32_matmul_precision()
    with nullcontext() if HAS_CARD else pretend():
        yield
    torch.set_float32_matmul_precision(precision)


@pytest.mark.parametrize("task", ["image", "video", "segmentation"])
def test_a_gpu_trains_in_mixed_precision_and_its_checkpoint_loads_on_a_cpu(roots, task):
    result = fit(task, roots[task], f"{GPU} --data.num_workers 2 --pictures true --trainer.logger true")
    assert "-mixed" in result.out
    assert checkpoint("run")["optimizer_states"][0]["param_groups"][0]["fused"]
    assert scores("run")["val/loss"] == pytest.approx(
        checkpoint("run", "best")["metrics"]["val/loss"], abs=0.05
    )
    assert min(column("run", "time/peak_memory_gb")) > 0


@pytest.mark.parametrize("overlay", ["fp16", "fp16_static", "bf16"])
def test_mixed_precision_resumes_with_its_loss_scale(photos, monkeypatch, overlay):
    options = f"{GPU} --config trainer/{overlay} --trainer.deterministic warn --trainer.gradient_clip_val 1"
    options += " --model.backbone.grid 1 --trainer.callbacks+ tests.parts.Trouble"
    whole = fit("image", photos, options, "whole").folder
    monkeypatch.setenv("TROUBLE", "SIGTERM train 3")
    fit("image", photos, options, status=143)
    assert_same_run(whole, fit("image", photos, options).folder)


def test_steps_that_fp16_skips_do_not_stop_the_run(photos):
    fit("image", photos, f"{GPU} --config trainer/fp16_static --trainer.plugins.scale 1e30")
    assert checkpoint("run")["global_step"] == 12


@pytest.mark.parametrize(("head", "backbone"), [("cpu", "cuda"), ("cuda", "cpu")])
@pytest.mark.parametrize("cached", ["true", "false"])
def test_the_extractor_may_sit_on_another_device(timelines, head, backbone, cached):
    options = (
        f"--trainer.accelerator {head} --model.backbone_device {backbone} --data.cache_features {cached}"
    )
    run = fit("video", timelines, f"{options} --trainer.precision 32 --model.head.dropout 0").folder
    assert column(run, "val/loss")[-1] < column(run, "train/loss")[0]


def test_recurrent_dropout_runs_on_cudnn(timelines):
    first, second = column(
        fit("video", timelines, f"{GPU} --model.head Recurrent").folder, "train/loss_epoch"
    )
    assert second < first


@needs_a_card
def test_the_profile_has_gpu_kernels(photos):
    run = fit("image", photos, f"{GPU} --config trainer/profile --trainer.callbacks.first_step 2").folder
    assert any(event.get("cat") == "kernel" for event in read_json(run / "trace_rank0.json")["traceEvents"])


@needs_a_card
def test_tf32_and_the_memory_fraction_are_set(photos):
    try:
        fit("image", photos, f"{GPU} --runtime.gpu_memory_fraction 0.5")
        assert torch.cuda.get_per_process_memory_fraction() == pytest.approx(0.5, abs=1e-3)
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize("mode", ["train", "inference"])
def test_the_benchmark_names_the_card(photos, mode):
    cli(f"benchmark {tiny('image', photos)} {GPU} --mode {mode} --steps 3")
    assert read_json("benchmark.json")["device"] == torch.cuda.get_device_name()


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_synchronised_batchnorm_over_nccl_matches_one_process(photos):
    from tests.ranks import run_ranks

    options = f"{GPU} --trainer.precision 32 --runtime.tf32 false --model.dropout 0 --model.optimizer SGD"
    one = fit("image", photos, f"{options} --data.batch_size 8", "one").folder
    ended = run_ranks(f"fit {tiny('image', photos)} {options} --trainer.sync_batchnorm true --run_dir two", 2)
    assert "nccl" in ended.out
    torch.testing.assert_close(
        checkpoint(one)["state_dict"], checkpoint(os.path.abspath("two"))["state_dict"], atol=1e-4, rtol=1e-3
    )


def test_crops_by_products_are_within_a_grey_level_of_the_workers_under_tf32():
    torch.set_float32_matmul_precision("high")
    crops, images = some_crops(0, (320, 320), 64), torch.randint(256, (64, 3, 320, 320), dtype=torch.uint8)
    assert (crops.of_images(images.cuda()).cpu().int() - crops.of_images(images)).abs().max() <= 1


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("image", "--data.cache_pixels true --data.augment_on device"),
        ("image", "--model.freeze true --data.cache_features true"),
        ("video", "--data.window 8"),
    ],
)
def test_a_cache_on_the_gpu_trains_like_one_on_disk(roots, task, options):
    options += f" {GPU} --trainer.deterministic warn --model.backbone.grid 1"
    resident = fit(task, roots[task], options, "resident")
    assert "stay on cuda" in resident.out
    assert "from disk" not in resident.out
    assert_same_run(resident.folder, fit(task, roots[task], f"{options} --data.resident_gb 0").folder)

import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests import make
from tests.parts import seen
from tests.run import (
    REPOSITORY,
    WITNESS,
    assert_same_run,
    checkpoint,
    cli,
    column,
    fit,
    read_csv,
    read_json,
    tiny,
)


def test_help_answers_before_torch_is_imported():
    code = "import sys; from project.cli import main; main(['--help']); print('torch' in sys.modules)"
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=REPOSITORY).stdout
    assert "predict" in out
    assert out.endswith("False\n")


def test_a_commands_help_lists_the_configs_keys():
    out = cli("fit --config image --help").out
    assert all(
        key in out for key in ("--model.optimizer.lr", "--data.root", "--checkpoint.keep", "--run_dir")
    )


def test_the_run_folder_is_complete(trained):
    run = trained("image")
    for name in ("config.yaml", "checkpoints/best.ckpt", "checkpoints/last.ckpt", "source/project/spec.py"):
        assert (run / name).is_file()
    assert Image.open(run / "curves.png").width > 600
    assert "torch==" in (run / "source/versions.txt").read_text()
    assert [row["split"] for row in read_csv(run / "source/split.csv")].count("val") == 6
    assert column(run, "step") == list(range(1, 13))
    summary = read_json(run / "summary.json")
    assert (summary["epochs"], summary["steps"]) == (2, 12)
    assert summary["val/acc"] == pytest.approx(column(run, "val/acc")[-1])
    log = (run / "train.log").read_text()
    assert all(text in log for text in ("24 train, 6 val", "blue, green, red", "6 per epoch", "epoch 2/2"))


@pytest.mark.parametrize(
    ("task", "pictures"),
    [
        ("image", {"train/batch", "val/confusion", "val/mistakes"}),
        ("video", {"val/confusion", "val/timelines"}),
        ("segmentation", {"val/confusion", "train/masks", "val/masks"}),
    ],
)
def test_tensorboard_has_every_panel(trained, task, pictures):
    tags = EventAccumulator(str(trained(task) / "tensorboard")).Reload().Tags()
    assert set(tags["images"]) == pictures
    assert {"lr", "train/loss", "val/acc", "time/step", "time/data_wait"} <= set(tags["scalars"])
    assert tags["graph"]


def test_the_saved_config_reproduces_the_run(trained):
    cli(f"fit --config {trained('image')}/config.yaml --pictures false")
    (again,) = Path("runs").iterdir()
    assert_same_run(trained("image"), again)


@pytest.mark.parametrize("task", ["image", "video", "segmentation"])
def test_workers_and_logging_change_nothing(trained, roots, task):
    assert_same_run(trained(task), fit(task, roots[task], "--data.num_workers 2").folder)


def test_another_seed_is_another_run_on_the_same_split(trained, photos):
    other = fit("image", photos, "--seed_everything 1").folder
    assert column(other, "train/loss") != column(trained("image"), "train/loss")
    assert read_csv(other / "source/split.csv") == read_csv(trained("image") / "source/split.csv")


def test_the_demo_trains_without_a_warning():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        result = cli("fit --config image --trainer.max_steps 3 --trainer.limit_val_batches 1")
    assert "1,438 train, 359 val" in result.out
    assert [line for line in result.err.splitlines() if "guess" not in line] == []  # 3 steps learn nothing
    assert [str(w.message) for w in caught if issubclass(w.category, UserWarning | FutureWarning)] == []


def test_every_sample_trains_once_an_epoch(photos):
    rows = seen(fit("image", photos, f"--data.batch_size 5 {WITNESS}").folder)["rows"]
    first, second = ([row for batch in part for row in batch] for part in (rows[:5], rows[5:]))
    assert len(first) == len(set(first)) == 24
    assert sorted(first) == sorted(second)
    assert first != second


def test_the_users_own_transform_and_backbone(photos):
    options = f"--data.augment tests.parts.Invert --model.backbone tests.parts.Plain {WITNESS}"
    witnessed = seen(fit("image", photos, options).folder)
    for row, pixels in zip(witnessed["rows"][0], witnessed["inputs"][0], strict=True):
        expected = 255 - torch.tensor(list(make.COLOURS.values())[row // 10])
        assert (pixels.float().mean((1, 2)) - expected).abs().max() < 10


def test_validation_every_n_steps_runs_across_epochs(photos):
    run = fit("image", photos, "--trainer.val_check_interval 4 --trainer.max_epochs 3").folder
    assert [row["step"] for row in read_csv(run / "metrics.csv") if row["val/acc"]] == [
        "4",
        "8",
        "12",
        "16",
        "18",
    ]


def test_validation_every_n_epochs_includes_the_last(photos):
    run = fit("image", photos, "--trainer.check_val_every_n_epoch 2 --trainer.max_epochs 3").folder
    assert [row["epoch"] for row in read_csv(run / "metrics.csv") if row["val/acc"]] == ["2", "3"]


def test_a_run_may_be_measured_in_steps_or_in_time(photos):
    by_steps = fit("image", photos, "--trainer.max_epochs null --trainer.max_steps 1e1", "steps").folder
    assert read_json(by_steps / "summary.json")["steps"] == 10
    options = "--trainer.max_epochs null --trainer.max_time 00:00:00:01 --schedule Cosine"
    rates = column(fit("image", photos, options, "time").folder, "lr")
    assert rates == sorted(rates, reverse=True)
    assert "already finished" in fit("image", photos, options, "time").out


def test_only_the_newest_periodic_checkpoints_are_kept(photos):
    run = fit("image", photos, "--checkpoint.every_n_steps 4 --checkpoint.keep 2").folder
    names = {path.stem for path in (run / "checkpoints").iterdir()}
    assert names == {"best", "last", "epoch002_step0000008", "epoch002_step0000012"}


def test_best_follows_the_monitor(photos):
    run = fit(
        "image", photos, "--checkpoint.monitor val/loss --checkpoint.mode max --trainer.max_epochs 3"
    ).folder
    losses = column(run, "val/loss")
    assert checkpoint(run, "best")["global_step"] == 6 * (1 + losses.index(max(losses)))
    assert checkpoint(run)["global_step"] == 18


@pytest.mark.parametrize("off", ["--checkpoint false", "--trainer.enable_checkpointing false"])
def test_checkpoints_can_be_turned_off(photos, off):
    assert not (fit("image", photos, off).folder / "checkpoints").exists()
    assert "has finished" in fit("image", photos, off).out


def test_init_from_keeps_the_head_only_for_the_same_classes(trained, photos, tmp_path):
    theirs = checkpoint(trained("image"), "best")["state_dict"]
    options = f"--init_from {trained('image')} {WITNESS} --trainer.max_epochs 1"
    same = seen(fit("image", photos, options, "same").folder)
    torch.testing.assert_close(same["weights"][0], dict(theirs))
    assert same["fresh_optimizer"][0]
    (make.photos(tmp_path / "other") / "red").rename(tmp_path / "other/scarlet")
    other = seen(fit("image", "other", options, "renamed").folder)["weights"][0]
    assert {name for name in other if not other[name].equal(theirs[name])} == {
        "classifier.weight",
        "classifier.bias",
    }


@pytest.mark.parametrize(
    "overlay", ["trainer/debug", "trainer/bf16", "trainer/ema", "trainer/larc", "schedules/constant"]
)
def test_overlays_train(photos, overlay):
    losses = column(fit("image", photos, f"--config {overlay}").folder, "train/loss_epoch")
    assert len(losses) == 2
    assert all(0 < loss < 2 for loss in losses)


def test_fast_dev_run_takes_one_step(photos):
    assert column(fit("image", photos, "--trainer.fast_dev_run true").folder, "step") == [1]
    assert column(fit("image", photos).folder, "step")[-1] == 12


def test_a_set_without_validation_trains(photos):
    run = fit("image", photos, "--data.val_fraction 0").folder
    assert checkpoint(run)["global_step"] == 16
    assert "no val split" in cli(f"validate --ckpt_path {run}", status=1).err


def test_the_profile_holds_the_chosen_steps(photos):
    options = "--config trainer/profile --trainer.callbacks.first_step 2 --trainer.callbacks.steps 3"
    names = [
        event["name"]
        for event in read_json(fit("image", photos, options).folder / "trace_rank0.json")["traceEvents"]
    ]
    assert [names.count(phase) for phase in ("data", "forward", "backward", "optimizer")] == [3, 3, 3, 3]


def test_a_tilde_is_the_home_folder(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "pictures").symlink_to(photos)
    cli(f"fit {tiny('image', '~/pictures')} --run_dir ~/run --trainer.max_steps 1")
    assert (tmp_path / "run/summary.json").exists()
    assert not Path("~").exists()


def test_a_batch_shrinks_to_the_data(photos):
    result = fit("image", photos, "--data.batch_size 32")
    assert "There are 24 training samples, so a batch holds 24, not 32." in result.out
    assert read_json("run/summary.json")["steps"] == 2

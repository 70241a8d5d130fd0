import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from project.data import ImageData
from tests import make
from tests.run import TROUBLE, assert_same_run, checkpoint, cli, column, fit, read_json

EVERYTHING = (
    "--config trainer/ema --trainer.callbacks+ GradientLag --schedule Plateau --schedule.patience 1 "
    "--schedule.monitor val/acc --trainer.accumulate_grad_batches 2 --trainer.val_check_interval 2 "
    "--trainer.log_every_n_steps 2 --data.batch_size 5 --model.mixup 0.4 --trainer.max_epochs 3"
)
UNFREEZING = "--model.freeze true --model.unfreeze_at_epoch 2 --schedule Cosine --trainer.max_epochs 3"
REGIMES = (
    "--schedule Regimes --schedule.rows '[[1,1,0.02,0.1],[2,open,0.01,0]]' --schedule.reset_optimizer true"
)


@pytest.mark.parametrize(
    ("task", "options", "troubles"),
    [
        (
            "image",
            "--schedule Cosine",
            ["SIGTERM train 2", "SIGINT train 5", "SIGUSR1 train 6", "SIGTERM val 12"],
        ),
        ("image", EVERYTHING, ["SIGTERM train 0", "SIGTERM val 2", "SIGTERM train 2", "SIGINT val 6"]),
        ("image", UNFREEZING, ["SIGTERM train 3", "SIGTERM val 6", "SIGTERM train 8"]),
        ("image", f"{REGIMES} --data.num_workers 2", ["SIGTERM train 5", "SIGTERM train 8"]),
        ("video", "--model.head Recurrent --data.window 4", ["SIGTERM train 1", "SIGTERM train 9"]),
        ("video", "--model.freeze false --data.augment Augment", ["SIGTERM train 1", "SIGTERM val 3"]),
        ("segmentation", "--model.pixels_per_class 20", ["SIGTERM train 1", "SIGTERM val 4"]),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "stops",
)
def test_a_stopped_run_goes_on_bit_for_bit(roots, troubled, task, options, troubles):
    options = f"{options} {TROUBLE}"
    whole = fit(task, roots[task], options, "whole").folder
    for trouble in troubles:
        status = {"SIGTERM": 143, "SIGINT": 130, "SIGUSR1": 138}[trouble.split()[0]]
        assert (
            "--run_dir run"
            in troubled(trouble, task, roots[task], options, status=status).out.splitlines()[-1]
        )
    assert_same_run(whole, fit(task, roots[task], options).folder)


def test_after_a_crash_each_step_is_shown_once(photos, trained, troubled):
    options = f"{TROUBLE} --checkpoint.every_n_steps 4 --trainer.logger true"
    with pytest.raises(ZeroDivisionError):
        troubled("crash train 11", "image", photos, options)
    run = fit("image", photos, options).folder
    assert_same_run(run, trained("image"))
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("train/loss")] == list(range(1, 13))


def test_early_stopping_keeps_its_count(photos, troubled):
    stopping = "--trainer.callbacks+ EarlyStopping --trainer.callbacks.monitor val/loss"
    options = f"{TROUBLE} {stopping} --trainer.callbacks.min_delta 10 --trainer.max_epochs 9"
    troubled("SIGTERM train 14", "image", photos, options, status=143)
    assert (
        read_json(fit("image", photos, options).folder / "summary.json")["epochs"] == 4
    )  # the first, and 3 more
    assert "already finished" in fit("image", photos, options).out


@pytest.fixture
def finished(trained):
    shutil.copytree(trained("image"), "run")
    return "fit --run_dir run --pictures false"


def test_a_finished_run_says_so_and_can_be_extended(finished, photos):
    before = Path("run/checkpoints/last.ckpt").read_bytes()
    assert "already finished" in cli(finished).out
    assert Path("run/checkpoints/last.ckpt").read_bytes() == before
    out = cli(f"{finished} --trainer.max_epochs 3").out
    assert "trainer.max_epochs: 2 -> 3" in out
    assert "learning rate is now 0.02" in out
    assert_same_run("run", fit("image", photos, "--trainer.max_epochs 3", "whole").folder)


@pytest.mark.parametrize("schedule", ["", "--schedule Schedule"])
def test_a_changed_rate_is_honoured(finished, schedule):
    cli(f"{finished} --trainer.max_epochs 3 --model.optimizer.lr 0.5 {schedule}")
    assert column("run", "lr") == [0.02] * 12 + [0.5] * 6


@pytest.mark.parametrize(
    "change", ["model.backbone.widths [8]", "model.optimizer SGD", "data.image_size 9", "seed_everything 1"]
)
def test_another_run_is_refused(finished, change):
    before = Path("run/config.yaml").read_text()
    assert f"{change.split()[0]}: " in cli(f"{finished} --trainer.max_epochs 3 --{change}", status=1).err
    assert Path("run/config.yaml").read_text() == before


def test_other_classes_are_refused(finished):
    make.photos("other").joinpath("red").rename("other/scarlet")
    assert "they differ in red." in cli(f"{finished} --trainer.max_epochs 3 --data.root other", status=1).err


def test_moved_and_grown_data_keeps_its_split(finished):
    make.photos("moved", count=12)
    result = cli(f"{finished} --trainer.max_epochs 3 --data.root moved")
    assert "24 train, 6 val" in result.out
    assert "gained 6 samples" in result.err


def test_a_damaged_checkpoint_is_passed_over(photos, trained, troubled):
    options = f"{TROUBLE} --checkpoint.every_n_steps 4"
    troubled("SIGTERM train 9", "image", photos, options, status=143)
    last = Path("run/checkpoints/last.ckpt")
    last.write_bytes(last.read_bytes()[:2000])
    result = fit("image", photos, options)
    assert "last.ckpt is damaged" in result.err
    assert "Continuing after step 8" in result.out
    assert_same_run("run", trained("image"))


def test_ckpt_path_goes_back_and_keeps_what_came_later(photos):
    options = "--checkpoint.every_n_epochs 1"
    fit("image", photos, options)
    back = "--ckpt_path run/checkpoints/epoch001_step0000006.ckpt --model.optimizer.lr 0.5"
    fit("image", photos, f"{options} {back}")
    assert column("run", "lr") == [0.02] * 6 + [0.5] * 6
    (attic,) = Path("run/superseded").iterdir()
    assert column(attic, "lr") == [0.02] * 12
    assert (attic / "last.ckpt").exists()


def test_a_run_killed_among_its_final_files_completes_them(photos):
    fit("image", photos, "--checkpoint.every_n_epochs 1")
    shutil.copy("run/checkpoints/epoch001_step0000006.ckpt", "run/checkpoints/last.ckpt")
    Path("run/summary.json").unlink()
    fit("image", photos, "--checkpoint.every_n_epochs 1")
    assert checkpoint("run")["global_step"] == read_json("run/summary.json")["steps"] == 12


def test_a_run_from_another_folders_checkpoint_can_be_continued_at_once(photos, trained, troubled):
    options = f"{TROUBLE} --trainer.max_epochs 3"
    with pytest.raises(ZeroDivisionError):
        troubled("crash train 13", "image", photos, f"{options} --ckpt_path {trained('image')}")
    assert "Continuing after step 12" in fit("image", photos, options).out


def test_a_misspelt_monitor_costs_no_training(photos, trained):
    fit("image", photos, "--checkpoint.monitor val/ac", status=1)
    assert "Continuing after step 6" in fit("image", photos).out
    assert_same_run("run", trained("image"))


def test_a_foreign_folder_is_never_overwritten(photos):
    Path("run").mkdir()
    Path("run/config.yaml").write_text("mine")
    assert "not a run's folder" in fit("image", photos, status=1).err
    assert os.listdir("run") == ["config.yaml"]


def test_a_busy_folder_is_refused(finished):
    code = (
        "import fcntl; f = open('run/.lock', 'w'); fcntl.lockf(f, fcntl.LOCK_EX); print(flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        assert "in use by another process" in cli(finished, status=1).err
        holder.communicate(b"\n")


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_failing_disk_leaves_earlier_checkpoints_whole(finished, monkeypatch, code):
    replace = Path.replace

    def fail(path, target):
        if target.suffix == ".ckpt":
            raise OSError(code, os.strerror(code))
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", fail)
    assert os.strerror(code) in cli(f"{finished} --trainer.max_epochs 3", status=1).err
    assert checkpoint("run")["global_step"] == 12
    assert sorted(os.listdir("run/checkpoints")) == ["best.ckpt", "last.ckpt"]


def test_a_folder_that_cannot_be_made_is_named(photos):
    Path("file").touch()
    assert "Cannot write file/run" in fit("image", photos, run_dir="file/run", status=1).err


def test_a_nan_loss_stops_before_a_checkpoint_is_replaced(photos, troubled):
    options = f"{TROUBLE} --checkpoint.every_n_steps 4 --trainer.log_every_n_steps 50"
    error = troubled("nan train 6", "image", photos, options, status=1).err
    assert "nan at step 7" in error
    assert error.count(".png") == 4
    assert all(value.isfinite().all() for value in checkpoint("run")["state_dict"].values())


def test_running_out_of_memory_says_what_to_change(photos, troubled):
    assert "data.batch_size" in troubled("memory train 1", "image", photos, TROUBLE, status=1).err


def test_running_out_of_shared_memory_says_what_to_change(photos):
    assert (
        "--shm-size"
        in fit("image", photos, "--data tests.parts.NoSharedMemory --data.num_workers 1", status=1).err
    )


def test_a_stopped_cache_build_goes_on(photos, monkeypatch):
    options, pixels, calls = "--model.freeze true --data.cache_features true", ImageData.pixels, []

    def stop_soon(self, *args, **kwargs):
        calls.append(args)
        if len(calls) == 3:
            os.kill(os.getpid(), 15)
        return pixels(self, *args, **kwargs)

    monkeypatch.setattr(ImageData, "pixels", stop_soon)
    monkeypatch.setattr("project.data.fill.ROUND_SECONDS", 0)
    fit("image", photos, f"{options} --data.cache_dir cache", status=143)
    assert "29 of 30 to make" in fit("image", photos, f"{options} --data.cache_dir cache").out
    assert_same_run("run", fit("image", photos, f"{options} --data.cache_dir fresh", "whole").folder)

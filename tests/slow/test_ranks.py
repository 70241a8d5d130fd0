import os
import random
import shlex
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.kill_resume import Scenario, survives
from tests import make
from tests.parts import seen
from tests.python_runs import TRAINERS, train_and_report
from tests.ranks import free_port, run_ranks
from tests.run import (
    REPOSITORY,
    TROUBLE,
    WITNESS,
    assert_same_run,
    checkpoint,
    cli,
    column,
    fit,
    read_csv,
    read_json,
    scores,
    tiny,
)

pytestmark = pytest.mark.slow
CLIMATE = "fit --config recipes/deeplab_climate --data.root fields"


def on_ranks(line, processes=2, statuses=None, **options):
    ended = run_ranks(f"{line} --trainer.accelerator cpu", processes, **options)
    assert ended.statuses == (statuses or [0] * processes), ended.out
    assert "Traceback" not in ended.out
    return ended.out


def with_samples(task, count):
    """A root whose val split has so many samples."""
    if task == "segmentation":
        return make.scenes("many", count)
    if task == "video":
        return many_timelines(count)
    for number in range(count):
        make.picture(
            f"many/{list(make.COLOURS)[number % 3]}/{number}.png", (number, 120, 255 - number), seed=number
        )
    return "many"


def many_timelines(count):
    rows = read_csv(make.timelines("many"))
    lines = ["path,start,end,label"]
    for number in range(count):
        Path(f"many/copy{number}.mp4").symlink_to(f"v{number % 8}.mp4")
        own = [row for row in rows if row["path"] == f"v{number % 8}.mp4"][: 1 + number % 3]
        lines += [f"copy{number}.mp4,{row['start']},{row['end']},{row['label']}" for row in own]
    Path("many/copies.csv").write_text("\n".join(lines))
    return "many/copies.csv"


@pytest.mark.parametrize(
    ("task", "count"), [("image", 103), ("video", 103), ("segmentation", 103), ("image", 2)]
)
def test_validate_is_the_same_on_any_number_of_ranks(trained, task, count):
    root = with_samples(task, count)
    alone = scores(trained(task), f"--data.root {root}")
    for processes in (2, 3):
        on_ranks(f"validate --ckpt_path {trained(task)} --data.root {root} --output ranks.json", processes)
        assert read_json("ranks.json") == pytest.approx(alone, abs=1e-6)


def test_predict_writes_one_complete_file_in_input_order(trained, photos):
    cli(f"predict --ckpt_path {trained('image')} --input {photos} --output alone.csv")
    on_ranks(f"predict --ckpt_path {trained('image')} --input {photos} --output ranks.csv", 3)
    alone, ranks = ([(row["path"], row["label"]) for row in read_csv(f"{n}.csv")] for n in ("alone", "ranks"))
    assert len(ranks) == 30
    assert ranks == alone


@pytest.mark.parametrize(
    ("task", "size", "options"),
    [
        ("image", 5, "--model.dropout 0 --data.augment null --model.class_weights [1,2,5]"),
        ("video", 2, "--model.head.dropout 0"),
    ],
)
def test_two_ranks_match_one_process_with_twice_the_batch(roots, task, size, options):
    options += " --model.backbone tests.parts.Plain --model.optimizer SGD"
    options += " --model.optimizer.lr 0.3 --config trainer/larc"
    one = fit(task, roots[task], f"{options} --data.batch_size {2 * size}", "one").folder
    on_ranks(f"fit {tiny(task, roots[task])} {options} --data.batch_size {size} --run_dir two")
    torch.testing.assert_close(
        checkpoint("two")["state_dict"], checkpoint(one)["state_dict"], atol=1e-5, rtol=1e-4
    )
    assert column("two", "train/loss") == pytest.approx(column(one, "train/loss"), abs=1e-5)


def test_three_ranks_resume_on_the_weights_that_a_search_for_unused_ones_gives(photos):
    """Sums of three depend on their order, and so on DDP's buckets. This net fills two."""
    line = f"fit {tiny('image', photos)} --model.backbone.widths [192,192,8] --data.batch_size 2"
    on_ranks(f"{line} {WITNESS} --run_dir searched", 3)
    on_ranks(f"{line} --run_dir run --trainer.max_epochs 1", 3)
    on_ranks(f"{line} --run_dir run", 3)
    assert_same_run("run", "searched")


def test_one_console_one_folder_and_a_cache_built_once(timelines):
    out = on_ranks(
        f"fit {tiny('video', timelines)} --data.cache_dir cache --pictures true --trainer.logger true"
    )
    assert out.count("Samples") == out.count("World: 2 processes") == 1
    (run,) = Path("runs").iterdir()
    assert len(list(run.glob("tensorboard/events*"))) == 1
    assert [len(np.load(path)) for path in Path("cache/features").rglob("*.npy")] == [4, 4]


@pytest.mark.parametrize("task", ["image", "segmentation"])
def test_a_signal_to_any_rank_stops_all_and_loses_nothing(roots, task):
    line = f"fit {tiny(task, roots[task])} {TROUBLE} --trainer.max_epochs 3 --trainer.log_every_n_steps 2"
    on_ranks(f"{line} --run_dir whole")
    on_ranks(f"{line} --run_dir run", statuses=[143, 143], TROUBLE="SIGTERM train 0 1")
    on_ranks(
        f"{line} --run_dir run", statuses=[130, 130], TROUBLE=f"SIGINT val {6 if task == 'image' else 4} 0"
    )
    on_ranks(f"{line} --run_dir run")
    assert_same_run("run", "whole")


def test_two_ranks_share_the_patches_and_resume_exactly(scenes):
    line = f"fit {tiny('segmentation', scenes)} {TROUBLE} --model.backbone test_vit --model.freeze true"
    line += " --data.cache_features true --data.cache_views 1 --data.cache_precision bfloat16"
    on_ranks(f"{line} --run_dir whole --data.cache_dir one")
    on_ranks(f"{line} --run_dir run --data.cache_dir other", statuses=[143, 143], TROUBLE="SIGTERM train 2 1")
    on_ranks(f"{line} --run_dir run --data.cache_dir fresh")
    assert_same_run("run", "whole")


def test_a_second_ctrl_c_leaves_at_once(photos):
    on_ranks(
        f"fit {tiny('image', photos)} {TROUBLE} --run_dir run", 1, [130], TROUBLE="SIGINT+SIGINT train 2"
    )
    assert not Path("run/checkpoints").exists()


@pytest.mark.parametrize(
    ("trouble", "statuses", "message"),
    [
        ("SIGKILL train 2 1", [1, -9], "Another process of this run has ended"),
        ("nan train 2 1", [1, 1], "nan at step 3"),
        ("drift train 2 1", [1, 1], "disagree on classifier.bias"),
    ],
)
def test_trouble_on_one_rank_ends_all_with_one_message(photos, trouble, statuses, message):
    assert (
        on_ranks(f"fit {tiny('image', photos)} {TROUBLE}", statuses=statuses, TROUBLE=trouble).count(message)
        == 1
    )


def test_skipping_unreadable_samples_keeps_ranks_in_step():
    make.photos("photos")
    for number in range(8):
        Path(f"photos/red/{number}.png").write_text("x")
    assert "Skipped 8" in on_ranks(
        f"fit {tiny('image', 'photos')} --data.skip_unreadable true --data.batch_size 1"
    )


def test_each_node_divides_its_own_files():
    make.photos("node0", count=5), make.photos("node1", count=10)
    line = f"fit {tiny('image', 'node{node}')} --data.sharding NodeLocal --data.batch_size 2 {WITNESS}"
    on_ranks(f"{line} --run_dir run --trainer.max_epochs 1", 4, nodes=2)
    rows = [[row for batch in seen("run", rank)["rows"] for row in batch] for rank in range(4)]
    assert (len({*rows[0], *rows[1]}), len({*rows[2], *rows[3]})) == (12, 24)
    assert [len(own) for own in rows] == [12] * 4


@pytest.mark.parametrize(
    "scenario",
    [
        Scenario("image", 2, 3, 2),
        Scenario("image", 0, 1, 1),
        Scenario("video", 0, 3, 2),
        Scenario("video", 2, 1, 1),
    ],
    ids=str,
)
def test_a_killed_run_ends_like_an_unbroken_one(scenario, tmp_path):
    same, kills = survives(scenario, 3, random.Random(str(scenario)), tmp_path)
    assert kills.total() == 3
    assert same


@pytest.mark.parametrize(
    "layout", [{}, {"label_key": "labels", "stats": "bounds"}], ids=["climate", "deepcam"]
)
def test_the_climate_recipe_learns_a_planted_pattern(layout):
    make.fields("fields", 20, **layout)
    smaller = (
        "--model.backbone test_resnet --model.optimizer.lr 3e-3 --trainer.max_epochs 8 --checkpoint false"
    )
    quiet = "--trainer.check_val_every_n_epoch 8 --trainer.logger false --pictures false"
    on_ranks(f"{CLIMATE} --data.num_workers 2 {smaller} {quiet} --run_dir run")
    assert read_json("run/summary.json")["val/miou"] > 0.7


def test_the_climate_recipe_takes_a_step_on_full_size_files():
    make.fields("fields", 1, size=(768, 1152))
    options = "--data.source.downsample 8 --data.batch_size 1 --data.val_fraction 0 --trainer.max_steps 1"
    cli(f"{CLIMATE} {options} --trainer.logger false --run_dir run")
    assert 0 < column("run", "train/loss")[0] < 96 * 144 * 10


def start(words, variables=(), **options):
    environment = {
        **os.environ,
        "PYTHONPATH": str(REPOSITORY),
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        **dict(variables),
    }
    command = [sys.executable, "-m", *shlex.split(words)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment, **options
    )


def wait_for_training(process):
    while process.poll() is None and not Path("run/metrics.csv").exists():
        time.sleep(0.05)


def outputs_of(nodes):
    """A node that fails ends the others, which would wait five minutes for it in silence."""

    def output(node):
        try:
            return node.communicate(timeout=300)[0]
        finally:
            for other in nodes if node.returncode != 0 else ():
                other.terminate()

    with ThreadPoolExecutor() as threads:
        return list(threads.map(output, nodes))


def test_the_ddp_overlay_survives_a_signal_to_the_whole_job(photos):
    line = f"fit {tiny('image', photos)} --config trainer/ddp --data.num_workers 1 --trainer.max_epochs 40"
    job = start(f"project {line} --run_dir run", {"TORCH_CPP_LOG_LEVEL": "WARNING"}, start_new_session=True)
    wait_for_training(job)
    os.killpg(job.pid, signal.SIGTERM)
    out = job.communicate(timeout=300)[0]
    assert job.returncode == 143, out
    assert "Traceback" not in out
    assert "Warning" not in out
    on_ranks(f"{line} --run_dir run"), on_ranks(f"{line} --run_dir whole")
    assert_same_run("run", "whole")


@pytest.mark.parametrize("task", ["image", "video"])
def test_two_torchrun_nodes_train_stop_and_resume(roots, task):
    line = f"fit {tiny(task, roots[task])} --config trainer/ddp --trainer.max_epochs 40"

    def nodes():
        torchrun = f"torch.distributed.run --nnodes 2 --master-addr 127.0.0.1 --master-port {free_port()}"
        return [start(f"{torchrun} --node-rank {node} -m project {line} --run_dir run") for node in (0, 1)]

    first, second = nodes()
    wait_for_training(first)
    second.terminate()
    assert "Stopped by SIGTERM" in first.communicate(timeout=300)[0]
    second.communicate(timeout=300)
    resumed = nodes()
    outs = outputs_of(resumed)
    assert [node.returncode for node in resumed] == [0, 0], outs
    assert "Continuing after step" in outs[0]
    on_ranks(f"{line} --run_dir whole")
    assert_same_run("run", "whole")


@pytest.mark.parametrize("kind", TRAINERS)
def test_from_python_two_processes_do_what_one_does(photos, kind):
    train_and_report(kind, photos)
    ended = run_ranks(partial(train_and_report, kind, photos), 2)
    assert ended.statuses == [0, 0], ended.out
    alone, first, second = (read_json(f"{name}.json") for name in ("0of1", "0of2", "1of2"))
    for split in ("train", "val"):
        assert sorted(first[split] + second[split]) == sorted(alone[split])
    assert [first["loss"], *first["bias"]] == pytest.approx([alone["loss"], *alone["bias"]], abs=1e-5)


def test_the_rate_does_not_jump_with_the_number_of_processes(photos, troubled):
    options = f"{TROUBLE} --schedule Polynomial --trainer.max_epochs 4"
    troubled("SIGTERM train 17", "image", photos, options, status=143)
    on_ranks("fit --run_dir run")
    assert column("run", "lr")[18:] == pytest.approx([0.02 * left / 12 for left in (3, 2, 1)])


def test_each_node_resumes_with_its_own_split():
    make.photos("node0", count=5), make.photos("node1", count=10)
    line = f"fit {tiny('image', 'node{node}')} --data.sharding NodeLocal --data.batch_size 2"
    on_ranks(f"{line} --run_dir whole", nodes=2)
    on_ranks(f"{line} --run_dir run --trainer.max_epochs 1", nodes=2)
    assert "Warning" not in on_ranks(f"{line} --run_dir run", nodes=2)
    assert_same_run("run", "whole")


@pytest.mark.parametrize(
    "options", ["--data.label_kind tags", "--data.label_kind numbers --data.label_columns [price,dose]"]
)
def test_tags_and_numbers_are_scored_alike_on_any_number_of_ranks(options):
    table = make.mixtures("mixtures", 33)[options.split()[1]]
    on_ranks(f"fit {tiny('image', table)} {options} --data.batch_size 2 --run_dir run")
    alone, trained = scores("run/checkpoints/last.ckpt"), read_json("run/summary.json")
    shared = alone.keys() & trained.keys()
    assert len(shared) >= 4
    assert {name: trained[name] for name in shared} == pytest.approx({n: alone[n] for n in shared}, rel=1e-4)

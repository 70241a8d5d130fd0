"""A run is continued after its data, its config or its folder has been changed."""

import math
import os
import shutil
from pathlib import Path

import pytest
import torch

import project
from tests import make
from tests.run import REPOSITORY, TROUBLE, assert_same_run, checkpoint, cli, column, fit, history, scores

MORE = "fit --run_dir run --trainer.max_epochs 3"


def manifest(root, path="list.csv", order=1):
    rows = [f"{file},{file.parent.name}" for file in sorted(Path(root).glob("*/*.png"))]
    Path(path).write_text("\n".join(["path,label", *rows[::order]]))
    return path


@pytest.mark.parametrize("options", ["", "--data.balanced true"])
def test_sorting_the_table_changes_nothing(troubled, options):
    table = manifest(make.photos("photos"))
    whole = fit("image", table, f"{TROUBLE} {options}", "whole").folder
    troubled("SIGTERM train 2", "image", table, f"{TROUBLE} {options}", status=143)
    manifest("photos", order=-1)
    assert cli("fit --run_dir run").err == ""
    assert_same_run("run", whole)


def test_new_labels_are_counted():
    table = Path(manifest(make.photos("photos")))
    fit("image", table)
    table.write_text(table.read_text().replace(",red", ",blue", 3))
    assert "3 samples have another label" in cli(MORE).err


def test_new_segments_are_counted():
    table = make.timelines("videos")
    fit("video", table)
    table.write_text(table.read_text().replace("v0.mp4,0.0,", "v0.mp4,0.1,"))
    assert "1 samples have another label" in cli(MORE).err


def test_a_new_class_is_left_out_once(trained):
    fit("image", make.photos("photos"))
    before = scores("run")
    make.picture("photos/amber/0.png")
    assert scores("run") == before
    result = cli(MORE)
    assert result.err.count("left out") == 1
    assert "3: blue, green, red" in result.out


def test_a_table_of_absolute_paths_follows_its_files(troubled):
    Path("tables").mkdir()
    table = manifest(make.photos("photos").absolute(), "tables/list.csv")
    whole = fit("image", table, TROUBLE, "whole").folder
    troubled("SIGTERM train 2", "image", table, TROUBLE, status=143)
    manifest(Path("photos").rename("elsewhere").absolute(), table)
    cli("fit --run_dir run")
    assert_same_run("run", whole)


def test_samples_under_other_names_are_named_as_the_cause():
    fit("image", manifest(make.photos("photos")))
    manifest(Path("photos").rename("renamed"))
    assert "none of the run's samples" in cli(MORE, status=1).err
    Path("photos").symlink_to("renamed")
    manifest("photos")
    assert "24 train, 6 val" in cli(MORE).out


def test_a_skipped_file_stays_listed_after_it_is_mended(troubled):
    make.photos("photos").joinpath("red/0.png").write_text("x")
    troubled("SIGTERM train 7", "image", "photos", f"{TROUBLE} --data.skip_unreadable true", status=143)
    make.picture("photos/red/0.png")
    cli("fit --run_dir run")
    assert "red/0.png" in Path("run/unreadable.txt").read_text()


@pytest.mark.parametrize(
    ("before", "after"),
    [("null", "{0: 1, 1: 0, 2: 2}"), ("{0: 0, 1: 1, 2: 2}", "null"), ("{0: 0, 1: 1, 2: 2}", "{3: 0}")],
)
def test_other_mask_values_are_refused(scenes, before, after):
    fit("segmentation", scenes, f"--data.mask_values '{before}' --trainer.max_epochs 1")
    assert "data.mask_values: " in cli(f"{MORE} --data.mask_values '{after}'", status=1).err


@pytest.mark.parametrize(
    "change", ["data.batch_size 2", "data.batch_size 12", "trainer.accumulate_grad_batches 3"]
)
@pytest.mark.parametrize("warmup", ["warmup_epochs 1", "warmup_steps 6"])
def test_the_rate_does_not_jump_with_the_batch_size(photos, troubled, change, warmup):
    options = f"{TROUBLE} --schedule Cosine --schedule.{warmup} --trainer.max_epochs 4"
    troubled("SIGTERM train 17", "image", photos, options, status=143)
    cli(f"fit --run_dir run --{change}")
    rates = column("run", "lr")[18:]  # the last epoch: the last third of what follows the warm-up
    shares = [(2 + step / len(rates)) / 3 for step in range(len(rates))]
    assert rates == pytest.approx([0.01 * (1 + math.cos(math.pi * share)) for share in shares])


def test_a_run_that_is_measured_in_steps_keeps_its_warm_up(photos, troubled):
    options = f"{TROUBLE} --schedule Polynomial --schedule.warmup_epochs 1 --trainer.max_steps 12"
    troubled("SIGTERM train 7", "image", photos, f"{options} --trainer.max_epochs null", status=143)
    cli("fit --run_dir run --data.batch_size 2")
    assert column("run", "lr")[6:] == pytest.approx([0.02 * (1 - step / 6) for step in range(6)])


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace(",", ";").replace(".", ",").replace("\n", "\r\n").encode(),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: text.strip().encode(),
        lambda text: f"{text}1".encode(),
    ],
    ids=["BOM", "semicolons", "UTF-16", "no last newline", "cut"],
)
def test_a_history_that_a_spreadsheet_has_saved(trained, save):
    table = shutil.copytree(trained("image"), Path("run")) / "metrics.csv"
    table.write_bytes(save(table.read_text()))
    cli(f"{MORE} --pictures false")
    assert history("run")[:12] == history(trained("image"))
    assert len(history("run")) == 18


def test_a_history_that_cannot_be_read_is_kept(trained):
    (shutil.copytree(trained("image"), Path("run")) / "metrics.csv").write_text("my,notes\n")
    assert "is kept as" in cli(f"{MORE} --pictures false").err
    assert Path("run/metrics_until_step0000012.csv").read_text() == "my,notes\n"


@pytest.mark.parametrize("keep", [2, 0])
def test_a_damaged_best_checkpoint_is_restored_or_named_as_lost(photos, keep):
    first_is_best = (
        "--checkpoint.monitor val/acc_top5 --model.optimizer.lr 0 --model.backbone tests.parts.Plain"
    )
    fit("image", photos, f"{first_is_best} --checkpoint.every_n_epochs 1 --checkpoint.keep {keep}")
    best = checkpoint("run", "best")
    assert best["global_step"] == 6
    os.truncate("run/checkpoints/best.ckpt", 2000)
    result = cli("fit --run_dir run")
    if keep:
        assert checkpoint("run", "best")["global_step"] == 6
        torch.testing.assert_close(checkpoint("run", "best")["state_dict"], best["state_dict"])
    else:
        assert "of step 6, is lost" in result.err
    assert "val/acc" in scores("run", "--trust tests.parts")


def test_a_mapping_from_python_equals_its_saved_form(scenes):
    keys = {"data.root": scenes, "data.mask_values": {0: 0, 1: 1, 2: 2}}
    project.fit(REPOSITORY / "tests/configs/segmentation.yaml", keys, run_dir="run")
    assert "mask_values" not in cli(MORE).out

import re
import shutil
import signal
import statistics
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import project
from project.core.errors import Stopped, UserError
from project.models.numbers import Numbers
from project.spec import DataSpec
from project.studies import workers
from project.studies.space import Range, draw, read_axis
from tests import make
from tests.run import TROUBLE, checkpoint, cli, read_csv, read_json, tiny

PLAIN = "--model tests.plain.Regression --data tests.plain.LineData --trainer.max_epochs 1"
PLAIN += " --trainer.accelerator cpu --trainer.logger false"


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """Two rates and two folds, on photos of which one is in the wrong class, under a formula's name."""
    home = tmp_path_factory.mktemp("swept")
    root = make.photos(home / "photos")
    rows = [f"photos/{path.parent.name}/{path.name},{path.parent.name}" for path in sorted(root.glob("*/*"))]
    shutil.copy(next(root.glob("red/*")), home / "=odd.png")
    (home / "table.csv").write_text("\n".join(["path,label", *rows, "=odd.png,blue"]))
    line = f"sweep {tiny('image', home / 'table.csv')} --trainer.max_epochs 4 --trainer.logger true --folds 2"
    line += f" --data.augment null --run_dir {home}/s --vary model.optimizer.lr=1e-9,0.1"
    return home / "s", line, cli(line)


@pytest.mark.parametrize(
    ("given", "axis"),
    [
        ("1e-3, SGD,[1,2],'a,b',hf:a/b,null", ["1e-3", "SGD", "[1,2]", "a,b", "hf:a/b", "null"]),
        ([0.1, [1, 2], None, "a,b"], ["0.1", "[1, 2]", "null", "a,b"]),
        ("int:1:8", Range("int", 1, 8)),
    ],
)
def test_values_are_split_at_outer_commas(given, axis):
    assert read_axis("key", given) == axis


@pytest.mark.parametrize("given", ["", "[1,2", "log:0:1", "int:1.5:3", "linear:2:1", "linear:1", "log:1:inf"])
def test_bad_values_name_their_key(given):
    with pytest.raises(UserError, match=r"^key"):
        read_axis("key", given)


def test_draws_follow_the_seed_and_the_scores():
    space = {"x": Range("log", 1e-4, 1), "n": Range("int", 1, 3), "c": ["a", "b"]}
    tried = [{"x": f"{x:.4g}", "n": "2", "c": "a"} for x in np.logspace(-4, 0, 20)]
    earlier = [(values, -abs(np.log10(float(values["x"])) + 3)) for values in tried]
    drawn = [draw(space, earlier, seed) for seed in (0, 0, 1, 2, 3, 4)]
    assert drawn[0] == drawn[1] != drawn[2]
    assert all(1e-4 < float(values["x"]) < 1e-2 for values in drawn)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--vary model.lrr=1,2", "Did you mean model.lr"),
        ("--vary trainer.max_epochs=1,many", "trainer.max_epochs must be"),
        ("--vary trainer.max_epochs=linear:1:9 --trials 2", "trainer.max_epochs must be"),
        ("--vary model.lr=log:0.1:1", "Add --trials"),
        ("--folds 2", "takes num_folds and fold"),
        ("--vary trainer.devices=1,2", "cannot be varied"),
        ("--checkpoint false", "needs its runs' checkpoints"),
    ],
)
def test_a_mistake_is_refused_before_any_run(options, words):
    assert words in cli(f"sweep {PLAIN} --run_dir s {options}", 1).err
    assert not Path("s").exists()


def test_the_summary_is_the_best_trials_final_mean(swept):
    folder, _, result = swept
    finals = [read_json(path)["val/loss"] for path in folder.glob("trial_001/*/summary.json")]
    summary = read_json(folder / "summary.json")
    assert summary["mean/val/loss"] == pytest.approx(statistics.mean(finals))
    assert summary["std/val/loss"] == pytest.approx(statistics.stdev(finals))
    assert [row["model.optimizer.lr"] for row in read_csv(folder / "trials.csv")] == ["1e-9", "0.1"]
    printed = cli(f"fit --config {folder}/best.yaml --print_config").out
    assert "lr: 0.1\n" in printed
    assert "num_folds: null" in printed
    assert "studies" not in printed
    assert len(result.out.splitlines()) < 16


def test_out_of_fold_rows_are_those_of_each_folds_last_checkpoint(swept):
    folder = swept[0]
    rows, suspects = read_csv(folder / "out_of_fold.csv"), read_csv(folder / "suspects.csv")
    assert list(rows[0]) == ["path", "label", "prediction", "confidence", "fold"]
    assert len(rows) == 31
    cli(f"validate --ckpt_path {folder}/trial_001/fold_1_seed_0/checkpoints/last.ckpt --predictions p.csv")
    expected = {row["path"]: float(row["confidence"]) for row in read_csv("p.csv")}
    found = {row["path"]: float(row["confidence"]) for row in rows if row["fold"] == "1"}
    assert found == pytest.approx(expected, abs=1e-5)
    assert list(suspects[0].values())[:3] == ["'=odd.png", "blue", "red"]
    assert (folder / "suspects.png").stat().st_size > 5000


def test_only_the_trials_are_in_hparams(swept):
    found = {}
    for events in swept[0].rglob("events.*"):
        reader = EventAccumulator(str(events)).Reload()
        if "hparams" in reader.summary_metadata or metadata.EXPERIMENT_TAG in reader.summary_metadata:
            content = reader.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
            rate = metadata.parse_session_start_info_plugin_data(content).hparams["model.optimizer.lr"]
            found[rate.number_value] = reader.Scalars("mean/val/acc")[0].value
    rows = read_csv(swept[0] / "trials.csv")
    assert found == pytest.approx({float(r["model.optimizer.lr"]): float(r["mean/val/acc"]) for r in rows})


def test_predict_averages_the_folds_probabilities(swept, photos):
    def chances(path):
        cli(f"predict --ckpt_path {path} --input {photos}/red/0.png --top_k 3 --output p.csv")
        cells = list(read_csv("p.csv")[0].values())
        return [float(chance) for _, chance in sorted(zip(cells[1::2], cells[2::2], strict=True))]

    each = [chances(path) for path in swept[0].glob("trial_001/*/checkpoints/last.ckpt")]
    assert chances(swept[0]) == pytest.approx(np.mean(each, 0), abs=1e-5)
    for command in ("validate", "export"):
        assert "Name one run" in cli(f"{command} --ckpt_path {swept[0]}", 1).err


def test_a_folder_refuses_another_sweep(swept):
    folder, line, _ = swept
    assert "--folds was 2, not 3" in cli(f"{line} --folds 3", 1).err
    assert "model.dropout was 0.1, not 0.3" in cli(f"{line} --model.dropout 0.3", 1).err
    assert "no sweep's folder" in cli(f"{line} --run_dir {folder}/trial_000", 1).err


def test_a_folder_refuses_mended_labels_and_goes_on_with_its_own(swept):
    folder, line, _ = swept
    table = folder.parent / "table.csv"
    before = table.read_text()
    try:
        table.write_text(before.replace("=odd.png,blue", "=odd.png,red"))
        assert "samples or labels are no longer those" in cli(line, 1).err
    finally:
        table.write_text(before)
    assert "The best is trial_001" in cli(line).out


def test_a_plain_module_is_ranked_by_its_lowest_loss_past_failures_and_extended(monkeypatch):
    line = f"sweep {PLAIN} {TROUBLE} --run_dir s --vary model.lr=1e30,1e-6"
    with monkeypatch.context() as patch:
        patch.setenv("TROUBLE", "memory train 0")
        assert "No trial has a score" in cli(line, 1).err
    assert all("memory" in row["error"] for row in read_csv("s/trials.csv"))
    cli(line)
    assert "trial_001/" not in cli(f"{line},0.1").out
    assert ["The loss is" in row["error"] for row in read_csv("s/trials.csv")] == [True, False, False]
    assert read_json("s/summary.json")["values"] == {"model.lr": "0.1"}


def test_a_finished_result_stands_until_the_extended_one_is_whole(monkeypatch):
    line = f"sweep {PLAIN} --run_dir s --vary model.lr=1e-6,0.1"
    cli(line)
    names = ("best.yaml", "summary.json", "trials.csv")
    finished = [Path("s", name).read_bytes() for name in names]
    with stopped_before("trial_001", monkeypatch):
        cli(f"{line} --seeds 2", 143)
    assert [Path("s", name).read_bytes() for name in names] == finished
    assert "unfinished, and this is its result before" in cli("compare s --output c.csv").err
    assert read_csv("c.csv")[0]["finished"] == "False"
    cli(f"{line} --seeds 2")
    assert read_json("s/summary.json")["runs"] == ["trial_001/seed_0", "trial_001/seed_1"]
    assert not cli("compare s --output c.csv").err


def test_a_first_result_is_marked_while_trials_are_left(monkeypatch):
    line = f"sweep {PLAIN} --run_dir s --vary model.lr=1e-6,0.1,1e-5"
    for stop, best in (("trial_001", 0), ("trial_002", 1)):
        with stopped_before(stop, monkeypatch):
            cli(line, 143)
        assert read_json("s/summary.json").items() >= {"trial": best, "provisional": True}.items()
    assert "best trial so far" in cli("compare s --output c.csv").err
    cli(line)
    assert "provisional" not in read_json("s/summary.json")


@contextmanager
def stopped_before(trial, monkeypatch):
    def fit(*args, run_dir, **kwargs):
        if run_dir.parent.name == trial:
            raise Stopped(signal.SIGTERM)
        return project.fit(*args, run_dir=run_dir, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(workers, "fit", fit)
        yield


def test_a_config_that_is_edited_meanwhile_changes_no_run(monkeypatch):
    def fit(*args, **kwargs):
        Path("own.yaml").write_text("model.lr: 0.5")
        return project.fit(*args, **kwargs)

    Path("own.yaml").write_text("model: {class_path: tests.plain.Regression, init_args: {lr: 0.01}}")
    monkeypatch.setattr(workers, "fit", fit)
    cli(f"sweep --config own.yaml {PLAIN} --run_dir s --seeds 2 --trainer.devices auto")
    for path in ("trial_000/seed_1/config.yaml", "best.yaml"):
        assert "lr: 0.01\n" in Path("s", path).read_text()
    assert "devices: 1\n" in cli("fit --config s/best.yaml --print_config").out


def test_out_of_fold_rows_that_are_missing_are_counted(photos):
    line = f"sweep {tiny('image', photos)} --trainer.max_epochs 1 --folds 2 --trainer.limit_val_batches 1"
    assert "only 8 of 30 samples: trainer.limit_val_batches" in cli(f"{line} --run_dir s").err


def test_no_column_of_numbers_is_lost_beside_its_prediction():
    numbers = Numbers(DataSpec(["x", "x_prediction"]))
    (row,) = numbers.rows(torch.tensor([[1.0, 2.0]]), 1)
    expected = {"x": 3, "x_prediction": 4, "x_prediction_": 1, "x_prediction_prediction": 2}
    assert numbers.beside_truth(row, torch.tensor([3.0, 4.0])) == expected


def test_compare_takes_a_sweep_as_its_best_trial(swept):
    folder = swept[0]
    result = cli(f"compare {folder.parent} {folder}/trial_000/fold_0_seed_0 --output c.csv")
    best, single = read_csv("c.csv")
    assert float(best["val/loss"]) == read_json(folder / "summary.json")["mean/val/loss"]
    assert [(row["model.optimizer.lr"], row["runs"]) for row in (best, single)] == [
        ("0.1", "2"),
        ("1e-09", ""),
    ]
    assert "s has 31 labelled samples" in result.err


def test_explain_names_a_run_that_works(swept, photos):
    line = f"predict --input {photos}/red/0.png --explain why"
    refusal = cli(f"{line} --ckpt_path {swept[0]}", 1).err
    cli(f"{line} {re.search('--ckpt_path [^,]+', refusal)[0]}")
    assert Path("why/0.explained.png").exists()


@pytest.mark.parametrize("tta", [False, True])
def test_a_predictor_averages_the_folds_too(swept, photos, tta):
    def chances(path):
        (row,) = project.Predictor(path, "cpu", top_k=3, tta=tta)(photos / "red/0.png")
        cells = list(row.values())
        return [chance for _, chance in sorted(zip(cells[1::2], cells[2::2], strict=True))]

    each = [chances(path) for path in swept[0].glob("trial_001/*/checkpoints/last.ckpt")]
    assert chances(swept[0]) == pytest.approx(np.mean(each, 0), abs=1e-5)


def test_what_needs_one_model_takes_the_only_run_or_names_one(swept):
    assert (
        "such as " + str(swept[0] / "trial_001/fold_0_seed_0")
        in cli(f"fit {PLAIN} --init_from {swept[0]}", 1).err
    )
    cli(f"sweep {PLAIN} --run_dir s --vary model.lr=1e-6,0.1")
    cli(f"fit {PLAIN} --init_from s --model.lr 0 --run_dir run")
    torch.testing.assert_close(
        checkpoint("run")["state_dict"], checkpoint("s/trial_001/seed_0")["state_dict"]
    )
    assert "is a sweep's folder" in cli(f"fit {PLAIN} --run_dir s", 1).err

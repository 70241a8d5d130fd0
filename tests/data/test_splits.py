"""Which samples are held out: beside an earlier run, and in large tables."""

import shlex
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from project.data import Index, splits
from project.data.labels import as_kind
from project.data.record import Record
from tests import make
from tests.run import cli, fit, read_csv

SHORT = "--trainer.max_epochs 1"


def split_of(run):
    return {row["path"]: row["split"] for row in read_csv(f"{run}/source/split.csv")}


@pytest.mark.parametrize("key", ["init_from", "data.split_from"])
def test_known_samples_keep_their_splits_and_new_ones_are_divided(key):
    fit("image", make.photos("photos"), SHORT, "first")
    make.photos("photos", count=20)
    result = fit("image", "photos", f"{SHORT} --{key} first", "second")
    first, second = split_of("first"), split_of("second")
    assert first.items() <= second.items()
    assert {second[name] for name in second.keys() - first.keys()} == {"train", "val"}
    assert "30 samples keep their earlier splits, and 30 are new" in result.out
    assert result.err.count("too good") == 0
    Path("first").rename("gone")
    cli("fit --run_dir second --trainer.max_epochs 2"), cli("validate --ckpt_path second")


def test_a_new_sample_joins_its_group():
    groups = [f"g{row // 3}" for row in range(60)]
    index = Index.of(Path(), list(map(str, range(60))), ["a", "b"] * 30, groups=groups)
    earlier = np.full(60, -1, np.int8)
    earlier[::3] = [splits.VAL] * 7 + [splits.TRAIN] * 13
    splits.assign_splits(index, 0.2, 0, None, 0, earlier)
    assert index.rows("val").tolist() == list(range(21))


def test_scoring_what_the_weights_were_trained_on_is_not_silent(trained, photos):
    folds = fit("image", photos, f"{SHORT} --init_from {trained('image')} --data.num_folds 2")
    first, second = split_of(trained("image")), split_of("run")
    leaked = sum((first[name], second[name]) == ("train", "val") for name in first)
    assert f"{leaked} of the samples to score" in folds.err
    elsewhere = cli(f"validate --ckpt_path {trained('image')} --data.root {make.photos('copy')}")
    assert "24 of the samples to score" in elsewhere.err


def test_a_split_key_that_cannot_hold_is_named(trained):
    assert "data.split_seed cannot" in cli(f"validate --ckpt_path {trained('image')} --data.split_seed 1").err


def test_a_run_that_shares_no_sample_is_refused_as_a_split(trained):
    make.photos("photos", suffix="jpg")
    assert (
        "has none of these" in fit("image", "photos", f"--data.split_from {trained('image')}", status=1).err
    )


def test_a_finished_run_names_new_samples_and_the_command_that_uses_them():
    fit("image", make.photos("photos"), SHORT)
    assert "start a new run" not in fit("image", "photos", SHORT).out
    result = fit("image", make.photos("more", count=15), SHORT)
    assert "15 samples that are new" in result.err
    command = shlex.split(result.out.splitlines()[-1])[3:]
    cli(shlex.join([*command, "--run_dir", "second"]))
    assert len(split_of("second")) == 45
    assert split_of("run").items() <= split_of("second").items()


def test_many_classes_in_many_groups_are_dealt_evenly(monkeypatch):
    monkeypatch.setattr("sklearn.model_selection.StratifiedGroupKFold", None)  # it would take a minute
    names = list(map(str, range(30_000)))
    labels, groups = [str(row // 10) for row in range(30_000)], [str(row // 2) for row in range(30_000)]
    held_out = []
    for fold in range(5):
        index = Index.of(Path(), names, labels, groups=groups)
        splits.assign_splits(index, 0.2, fold, 5, 0)
        held_out += (rows := index.rows("val")).tolist()
        assert set(Counter((rows // 2).tolist()).values()) == {2}
        assert np.bincount(rows // 10).tolist() == [2] * 3000
    assert sorted(held_out) == list(range(30_000))


def test_tags_are_ordered_and_named_as_the_dense_table_would_have_them():
    generator = np.random.default_rng(0)
    texts = [" ".join(f"t{k}" for k in generator.choice(40, generator.integers(4))) for _ in range(300)]
    index = as_kind(Index.of(Path(), list(map(str, range(300))), texts), "tags")
    assert index.all_labels() == [" ".join(np.array(index.classes)[row]) for row in index.values]
    columns = index.values.T[np.argsort(-index.values.sum(0), kind="stable")]
    order = np.lexsort([np.random.default_rng(7).random(300), *columns])
    assert splits._strata(index, np.arange(300), 5, 7)[order].tolist() == (np.arange(300) // 5).tolist()


def test_a_record_with_the_backslashes_of_windows_knows_its_samples():
    then, now = (Index.of(Path(), [f"a{slash}0.png", "1.png", f"b{slash}2.png"]) for slash in "\\/")
    assert Record.of(then, then.labels).places(now).tolist() == [0, 1, 2]


def test_a_share_that_the_earlier_splits_overrule_is_named_with_the_way_out(trained, photos):
    options = f"{SHORT} --init_from {trained('image')} --data.val_fraction 0.5"
    assert (
        "leave 6 samples for validation, and data.val_fraction asks for 15"
        in fit("image", photos, options).err
    )
    anew = fit("image", photos, f"{options} --data.split_from false", "anew")
    assert ("15 train, 15 val" in anew.out, "too good" in anew.err) == (True, True)

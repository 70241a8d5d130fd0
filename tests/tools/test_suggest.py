import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from project.core.errors import UserError
from project.data.sources.source import TableSettings
from project.tools.suggest.picks import pick
from project.tools.suggest.sheet import write_sheets
from project.tools.suggest.table import Entry, Worklist
from tests import make
from tests.pretend import pretend
from tests.run import cli, fit, read_csv, tiny

FROZEN = "--model.freeze true --data.cache_features true --trainer.max_epochs 1"


def suggest(options="", status=0, output="labels.csv"):
    return cli(f"suggest {tiny('image', None)} --input photos --output {output} {options}", status)


def blobs(sizes):
    """Tight groups of features, and each row's group."""
    generator, groups = np.random.default_rng(0), np.arange(len(sizes)).repeat(sizes)
    centres = generator.normal(size=(len(sizes), 200))
    return (centres[groups] + generator.normal(size=(len(groups), 200)) / 2).astype(np.float32), groups


def test_the_first_picks_are_the_middles_of_groups_that_nobody_has_asked_about():
    features, groups = blobs([60, 30, 10, 5])
    for group in range(4):
        features[groups.searchsorted(group)] = features[groups == group].mean(0)
    assert [own.row for own in pick(features, np.arange(105), {}, 4, 0)] == [0, 60, 90, 100]
    assert [own.row for own in pick(features, np.arange(1, 105), {0: ""}, 3, 0)] == [60, 90, 100]


def test_later_picks_lie_between_the_classes_and_are_no_twins():
    features, _ = blobs([20, 20])
    noise = np.random.default_rng(1).normal(size=(20, 200)).astype(np.float32)
    between = features.mean(0) + noise / 2
    features = np.concatenate([features, between, between[:1] + noise / 100])  # and 20 twins of the first
    picks = pick(features, np.setdiff1d(range(80), [0, 20, 40]), {0: "a", 20: "b", 40: ""}, 2, 0)
    assert [40 < own.row < 60 and 0.5 <= own.confidence < 0.9 for own in picks] == [True, True]


def test_copies_are_never_asked_for():
    features = blobs([1, 1, 1])[0].repeat(4, 0)
    assert sorted(own.row // 4 for own in pick(features, np.arange(1, 12), {0: ""}, 9, 0)) == [1, 2]


def test_rounds_lead_to_a_run_from_the_same_cache():
    make.photos("photos")
    Path("photos/broken.png").write_text("no image")
    table, ask = Path("photos/labels.csv"), "--data.root photos/labels.csv --count"
    assert "broken.png" in suggest(f"{ask} 6", output=table).err
    first = read_csv(table)
    assert [list(row.items())[1:] for row in first] == [
        [("label", ""), ("guess", ""), ("confidence", "")]
    ] * 6
    assert {Path(row["path"]).parent.name for row in first} == set(make.COLOURS)
    assert "no labels yet" in fit("image", table, FROZEN, status=1).err

    typed = "path,label,guess,confidence\n" + "".join(
        f"{r['path']},{r['path'].split('/')[0]},,\n" for r in first
    )
    table.write_text(typed)
    assert "out of 24" in suggest(f"{ask} 4", output=table).out  # neither the sheet nor the broken file
    assert table.read_text().startswith(typed)
    rows = read_csv(table)
    assert len({row["path"] for row in rows}) == 10
    assert [row["guess"] for row in rows[6:]] == [row["path"].split("/")[0] for row in rows[6:]]
    assert len(Path("photos/labels.pool").read_text().splitlines()) == 20  # 30, less the table's

    run = fit("image", table, f"{FROZEN} --data.val_min_per_class 5 --data.min_epoch_samples 20")
    assert "4 rows have no label yet, and will be left out: 8, 9, 10, 11." in run.err
    assert "6 samples of 3 classes are too few" in run.err
    assert "Cached features: all there" in run.out
    assert "Finished 6 steps" in run.out  # 6 samples, 4 times, in batches of 4


@pytest.mark.parametrize(("ordinary", "added"), [(105, 0), (99, 3)])
def test_a_round_on_another_folder_only_tops_up_a_short_pool(ordinary, added):
    make.photos("photos", 2), Path("first").mkdir()
    names = [f"first/{number}.png" for number in range(ordinary)]
    for name in names:
        shutil.copy("photos/red/0.png", name)
    Path("labels.pool").write_text("\n".join(names))
    Path("labels.csv").write_text("path,label\nfirst/0.png,red\nfirst/1.png,\n")
    suggest("--count 1")
    pool = Path("labels.pool").read_text().splitlines()
    assert (pool[: ordinary - 2], len(pool)) == (names[2:], ordinary - 2 + added)
    assert read_csv("labels.csv")[-1]["path"] not in pool


def test_a_folder_of_unlabelled_photos_is_warned_of_and_picked_from():
    make.photos("photos", 3)
    shutil.move("photos/red", "photos/Unlabeled")
    result = suggest("--data.root photos --count 9", output="far/away.csv")
    assert "the folder Unlabeled counts as a class" in result.err
    wanted = [str(path.absolute()) for path in sorted(Path("photos/Unlabeled").iterdir())]
    assert sorted(row["path"] for row in read_csv("far/away.csv")) == wanted


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("saved", "added"),
    [
        ("path,label\na.png,café\n", "é.png,\n"),
        ("note;Label;Path;confidence\r\nmine;café;a.png", "\r\n;;é.png;0,50\r\n"),
        ("My photos\rpath\tlabel\tsplit\ra.png\tcafé\tval\r", "é.png\t\ttrain\r"),
    ],
)
def test_a_resaved_table_is_continued_in_its_own_form(saved, added, encoding):
    table = Path("labels.csv")
    table.write_bytes(saved.encode(encoding))
    Path("a.png").touch(), Path("é.png").touch()
    Worklist(table, TableSettings()).append([(Path("é.png").absolute(), "café", 0.5)])
    assert table.read_bytes() == (saved + added).encode(encoding)
    assert [entry.label for entry in Worklist(table, TableSettings()).entries] == ["café", ""]


def test_names_that_the_table_cannot_hold_as_they_are():
    table, files = Path("labels.csv"), [Path(name).absolute() for name in ("a.png", "=1.png", " 猫.png")]
    for file in files:
        file.touch()
    table.write_text("path,label\na.png,café\n", "cp1252")
    Worklist(table, TableSettings()).append([(file, "", None) for file in files[1:]])
    assert "\n'=1.png," in table.read_text("utf-8")
    found = [(entry.path, entry.label) for entry in Worklist(table, TableSettings()).entries]
    assert found == list(zip(files, ["café", "", ""], strict=True))


def ask_for(*files, table="labels.csv", **settings):
    """Append the files. Return what the table then says: its rows' numbers, files and labels."""
    rows = [(Path(file).absolute(), "", None) for file in files]
    Worklist(Path(table), TableSettings(**settings)).append(rows)
    entries = Worklist(Path(table), TableSettings(**settings)).entries
    return [(own.number, Path(os.path.relpath(own.path)).as_posix(), own.label) for own in entries]


@pytest.mark.parametrize("folder", ["photos/", "/once/my/photos/", ".\\photos\\"])
@pytest.mark.parametrize("names", [("a.png", "b.png"), ("red/0.png", "blue/0.png")])
def test_old_rows_keep_their_files_after_the_folder_is_renamed(folder, names):
    old, new = (make.picture(f"pics/{name}").as_posix() for name in names)
    Path("labels.csv").write_text(f"path,label\n{folder}{names[0]},red\n")
    assert ask_for(new) == [(2, old, "red"), (3, new, "")]


@pytest.mark.parametrize(
    ("saved", "first"),
    [
        ('path,label,note\r\na.png,red,"blurry\nask Ann"\r\n', 2),
        ("sep=;\r\npath;label\r\na.png;red\r\n", 2),
        ('"My\nphotos"\n\npath,label\n,\na.png,red\n', 5),
    ],
)
def test_rows_have_the_numbers_that_a_spreadsheet_shows(saved, first):
    Path("a.png").touch(), Path("b.png").touch()
    Path("labels.csv").write_bytes(saved.encode())
    assert ask_for("b.png") == [(first, "a.png", "red"), (first + 1, "b.png", "")]


@pytest.mark.parametrize("rounds", [[["a.png", "é.png"]], [["a.png"], ["é.png"]]])
def test_the_first_accent_brings_a_byte_order_mark(rounds):
    for names in [*rounds, ["ü.png"]]:
        ask_for(*map(make.picture, names))
    wanted = "\ufeffpath,label,guess,confidence\r\na.png,,,\r\né.png,,,\r\nü.png,,,\r\n"
    assert Path("labels.csv").read_bytes() == wanted.encode()


def test_a_new_table_has_the_headings_that_fit_will_ask_for():
    settings = {"path_column": "photo", "label_columns": ["width", "height"]}
    ask_for(make.picture("a.png"), **settings)
    table = Path("labels.csv")
    assert table.read_text() == "photo,width,height,guess,confidence\na.png,,,,\n"
    table.write_text(table.read_text().replace("a.png,,", "a.png,,7"))
    assert ask_for(make.picture("b.png"), **settings) == [(2, "a.png", "7"), (3, "b.png", "")]
    with pytest.raises(UserError, match="in place of numbers"):
        ask_for("a.png", table="new.csv", label_columns=["2"])


def test_rows_that_would_cost_the_old_ones_their_files_are_refused():
    old, new = make.picture("work/pics/a.png"), make.picture("far/b.png")
    (table := Path("work/labels.csv")).write_text(typed := "path,label\nphotos/a.png,red\n")
    with pytest.raises(UserError, match=r"a\.png for photos/a\.png in row 2"):
        ask_for(new, table=table)
    assert table.read_text() == typed
    table.write_text(f"path,label\n{old.absolute()},red\n")
    assert ask_for(new, table=table) == [(2, "work/pics/a.png", "red"), (3, "far/b.png", "")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("labels.csv", "name,price\ntea,3\n", "lacks the column path or label"),
        ("labels.csv", 'path,label\nphotos/red/0.png,"red\n', "quote that is left open"),
        ("labels.png", "mine", "would overwrite labels.png"),
    ],
)
def test_a_file_that_is_in_the_way_stays_as_it_is(name, content, message):
    make.photos("photos", 2)
    Path(name).write_text(content)
    assert message in suggest(status=1).err
    assert Path(name).read_text() == content


def test_sheets_show_the_rows_in_order_and_go_when_they_are_done():
    files = [make.picture(f"{name}.png", colour) for name, colour in make.COLOURS.items()]
    entries = [Entry(row + 2, files[row % 3], "", True) for row in range(53)]
    assert write_sheets(Path("a.csv"), entries, None) == [Path("a.png"), Path("a.2.png")]
    with Image.open("a.2.png") as sheet:
        middles = np.array(sheet)[160, 120::232]
    np.testing.assert_allclose(middles, [make.COLOURS[name] for name in ("red", "blue", "green")], atol=40)
    write_sheets(Path("a.csv"), entries[:1], None)
    assert not Path("a.2.png").exists()


def test_a_head_that_starts_at_zero_has_no_opinion(photos):
    fit("image", photos, f"{FROZEN} --model.zero_head true --model.optimizer.lr 0")
    assert float(read_csv("run/metrics.csv")[0]["train/loss"]) == pytest.approx(np.log(3))


def test_a_gpu_encodes_with_a_runs_weights_for_any_kind_of_label(trained):
    make.photos("photos", 2)
    options = f"--init_from {trained('image')} --data.label_kind tags --trainer.accelerator cuda --count 3"
    with pretend("cuda") as gpu:
        assert "an empty cell means that an image has no tags" in suggest(options).err
    assert gpu.on_device["convolution"]
    assert len(read_csv("labels.csv")) == 3

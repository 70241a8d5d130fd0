from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from project import Predictor
from project.core.sweep import best_checkpoints
from project.models import Task
from tests import make
from tests.pretend import pretend
from tests.ranks import run_ranks
from tests.run import TROUBLE, assert_same_run, checkpoint, cli, fit, read_csv, tiny

familiarity = pytest.importorskip("project.tools.familiarity")
pytest.importorskip("project.tools.unknown")
KEPT = "--model.familiarity true --model.backbone.widths [16]"
FROZEN = f"{KEPT} --model.freeze true --data.cache_features true"


def predicted(run, inputs, options="--unknown true"):
    cli(f"predict --ckpt_path {run} --input {inputs} --output out.csv --trainer.accelerator cpu {options}")
    return read_csv("out.csv")


def shares(rows):
    return [float(row["familiarity"]) for row in rows]


def listed(counts):
    """A table of 8×8 pictures, which no preprocessing changes; and the paths by split."""
    lines, paths = ["path,label,split"], {}
    for split, count in counts.items():
        for number in range(count):
            name, colour = list(make.COLOURS.items())[number % 3]
            path = make.picture(f"{split}/{number:03}.png", colour, (8, 8), seed=len(lines))
            paths.setdefault(split, []).append(path)
            lines.append(f"{path},{name},{split}")
    Path("table.csv").write_text("\n".join(lines))
    return paths


def stripes(path):
    pixels = np.zeros((8, 8, 3), np.uint8)
    pixels[::2] = 255
    Path(path).parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(path)
    return Path(path)


def directions(run, paths):
    pixels = torch.from_numpy(np.stack([Image.open(path) for path in paths])).permute(0, 3, 1, 2)
    with torch.no_grad():
        features = Task.load_from_checkpoint(run).backbone(pixels).double().numpy()
    return features / np.linalg.norm(features, axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("options", "val"),
    [(FROZEN, 100), (f"{KEPT} --config trainer/ema", 6), (f"{KEPT} --data.val_fraction 0", 0)],
)
def test_familiarity_is_the_share_of_unseen_images_that_lie_farther(options, val):
    paths = listed({"train": 12, "val": val, "test": 9})
    fit("image", "table.csv", options)
    train, new = directions("run", paths["train"]), directions("run", [*paths["test"], stripes("test/z.png")])
    usual = list(1 - (directions("run", paths["val"]) @ train.T).max(1)) if val else []
    if val < 100:
        usual += list(1 - np.sort(train @ train.T)[:, -2])
    expected = [np.mean(np.array(usual) > distance) for distance in 1 - (new @ train.T).max(1)]

    rows = predicted("run", "test", "--unknown true --top_k 2")
    assert checkpoint("run", "best" if val else "last")["familiarity"]["distances"].numpy() == pytest.approx(
        sorted(usual), rel=0.05
    )
    assert shares(rows) == pytest.approx(expected, abs=1.01 / len(usual))
    assert (rows[-1]["label"], rows[-1]["label_2"], rows[-1]["familiarity"]) == ("", "", "0")
    for row, plain in zip(rows, predicted("run", "test", "--top_k 2"), strict=True):
        is_refused = float(row.pop("familiarity")) < 0.05
        assert row == plain | ({"label": "", "label_2": ""} if is_refused else {})


@pytest.mark.parametrize("options", [FROZEN, KEPT])
def test_unlabelled_images_stand_in_for_missing_validation_images(options):
    paths = listed({"train": 12, "val": 3})
    others = [make.picture(f"new/{number}.png", (30, 90, 90), (8, 8), number) for number in range(100)]
    Path("new/bad.png").write_text("no image")
    Path("table.pool").write_text("\n".join(map(str, ["gone.png", "new/bad.png", *paths["train"], *others])))
    fit("image", "table.csv", options)
    expected = 1 - (directions("run", paths["val"] + others) @ directions("run", paths["train"]).T).max(1)
    found = checkpoint("run", "best")["familiarity"]["distances"]
    assert found.numpy() == pytest.approx(sorted(expected), rel=0.05)


def test_views_and_threads_leave_familiarity_alone(photos):
    fit("image", photos, KEPT)
    paths = [*sorted(photos.glob("*/*.png")), stripes("z.png")]
    expected = shares([*predicted("run", photos), *predicted("run", "z.png")])
    predictor = Predictor("run", "cpu", tta=True, unknown=True)
    with ThreadPoolExecutor(4) as pool:
        assert shares(rows[0] for rows in pool.map(predictor, paths)) == pytest.approx(expected, abs=0.04)
    assert len(set(expected)) > 3


@pytest.mark.parametrize("kind", ["tags", "numbers"])
def test_tags_lose_their_label_and_numbers_stay(kind):
    options = f"--data.label_kind {kind} --data.label_columns {'label' if kind == 'tags' else 'price'}"
    table = make.mixtures("mixtures", 16)[kind]
    table.with_suffix(".pool").write_text(make.picture("mixtures/unlabelled.png").name)
    fit("image", table, f"{FROZEN} {options}")
    (row,), (plain,) = (predicted("run", stripes("z.png"), flag) for flag in ("--unknown true", ""))
    assert float(row.pop("familiarity")) < 0.05
    assert row == plain | ({"label": ""} if kind == "tags" else {})


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_on_a_gpu(photos, kind):
    with pretend(kind):
        fit("image", photos, f"{FROZEN} --trainer.accelerator {kind} --trainer.max_steps 1")
        rows = Predictor("run", kind, unknown=True)([stripes("z.png"), photos])
    assert (shares(rows)[0], max(shares(rows))) == (0, 1)


def test_a_large_set_is_sampled_without_losing_a_rare_class(monkeypatch):
    monkeypatch.setattr(familiarity, "MAX_BYTES", 4 * 64 * 2)
    for number in range(40):
        make.picture(f"photos/red/{number}.png", make.COLOURS["red"], seed=number)
    rare = stripes("photos/stripes/0.png")
    fit("image", "photos", f"{FROZEN} --trainer.max_epochs 1")
    assert checkpoint("run")["familiarity"]["references"].shape == (4, 64)
    assert shares(predicted("run", rare)) == [1]


def test_copies_and_groups_do_not_make_the_usual_distance_zero():
    references = torch.tensor([[1, 0], [1, 0], [0, 1], [0.6, 0.8]])
    found = familiarity._among_themselves(references, np.array([b"", b"", b"a", b"a"]))
    assert found.tolist() == pytest.approx([0.4, 0.4, 1, 0.4])


def test_training_and_a_resume_are_unchanged(photos, troubled):
    options = f"--model.backbone.widths [16] {TROUBLE} --config trainer/ema"
    fit("image", photos, options, "without")
    fit("image", photos, f"{options} {KEPT}", "whole")
    troubled("SIGTERM train 8", "image", photos, f"{options} {KEPT}", status=143)
    last = "predict --ckpt_path run/checkpoints/last.ckpt --unknown true --input"
    assert "Name best.ckpt" in cli(f"{last} {photos}", 1).err  # and not the features of older weights
    fit("image", photos, f"{options} {KEPT}")
    assert_same_run("run", "without")
    torch.testing.assert_close(*(checkpoint(run)["familiarity"] for run in ("run", "whole")), rtol=0, atol=0)
    assert (
        "--model.familiarity true"
        in cli(f"predict --ckpt_path without --unknown true --input {photos}", 1).err
    )


@pytest.mark.slow
def test_two_processes_keep_what_one_does():
    listed({"train": 12, "val": 3})
    Path("table.pool").write_text("\n".join(make.picture(f"{n}.png", seed=n).name for n in range(5)))
    ended = run_ranks(f"fit {tiny('image', 'table.csv')} {FROZEN} --run_dir two", 2)
    fit("image", "table.csv", FROZEN, "one")
    assert ended.statuses == [0, 0], ended.out
    torch.testing.assert_close(*(checkpoint(run)["familiarity"] for run in ("one", "two")))


@pytest.mark.slow
def test_a_sweep_gives_the_mean_of_its_runs(photos):
    cli(f"sweep {tiny('image', photos)} {KEPT} --folds 2 --run_dir folds")
    runs = [shares(predicted(path, photos)) for path in best_checkpoints("folds")]
    assert len(runs) == 2
    assert shares(predicted("folds", photos)) == pytest.approx(np.mean(runs, 0), abs=1e-5)


@pytest.mark.slow
def test_a_video_is_judged_as_a_whole(timelines):
    fit("video", timelines, KEPT)
    frames = np.stack([np.array(Image.open(stripes("z.png")))] * 20)
    rows = Predictor("run", "cpu", unknown=True)(frames, fps=25)
    assert {(row["label"], row["familiarity"]) for row in rows} == {("", 0)}
    seen = predicted("run", timelines)
    assert max(shares(seen)) == 1
    assert all(row["label"] for row in seen if row["familiarity"] == "1")

"""Outputs and targets may be any structure, and there may be no target."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from PIL import Image
from torch.utils.data import DataLoader

from project import Predictor, UserError
from project.data import ImageData, read_image
from project.models.steps import select
from project.spec import InputSpec
from tests import any_task, make
from tests.any_task import Finder, Simplest, true_boxes
from tests.ranks import run_ranks
from tests.run import TROUBLE, assert_same_run, checkpoint, cli, column, read_csv, read_json, scores

HOME = any_task.__name__
TRUST = f"--trust {HOME}"


def line(model, root, run_dir="run"):
    data = f"{HOME}.BoxData" if model == "Finder" else "ImageData --data.label_kind none"
    return (
        f"fit --model {HOME}.{model} --data {data} --data.root {root} --run_dir {run_dir} "
        "--data.batch_size 4 --data.num_workers 0 "
        "--trainer.accelerator cpu --trainer.max_epochs 2 --trainer.log_every_n_steps 2 "
    )


@pytest.fixture(scope="module")
def runs(tmp_path_factory, photos):
    folder = tmp_path_factory.mktemp("any")
    for model in ("Simplest", "Autoencoder", "Finder"):
        said = cli(line(model, photos, folder / model) + TROUBLE)
        assert "cannot draw" not in said.err
    return folder


def held_out(run, photos):
    return [photos / row["path"] for row in read_csv(run / "source/split.csv") if row["split"] == "val"]


def box_error(rows, paths):
    said = [
        [float(row[side]) for side in "ltrb"] for path in paths for row in rows if row["path"] == str(path)
    ]
    return (torch.tensor(said) - torch.cat([true_boxes(path) for path in paths])).abs().mean().item()


def test_the_simplest_task_is_judged_by_its_loss(runs):
    losses = column(runs / "Simplest", "val/loss")
    assert read_json(runs / "Simplest/summary.json")["best/val/loss"] == pytest.approx(min(losses))
    assert scores(runs / "Simplest", TRUST) == pytest.approx({"val/loss": min(losses)})


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict --input {photos}", "Define `rows"),
        ("validate --predictions p.csv", "Define `rows"),
        ("predict --input {photos} --tta true", "Leave out tta"),
        ("predict --input {photos} --explain why", "Leave it out"),
        ("export", "no example_input"),
    ],
)
def test_what_a_task_lacks_is_named(runs, photos, command, message):
    assert message in cli(f"{command.format(photos=photos)} --ckpt_path {runs}/Simplest {TRUST}", 1).err
    assert list(Path().iterdir()) == []


def test_a_loss_alone_beside_classes_gets_a_remedy(photos):
    assert "--data.label_kind none" in cli(line("Simplest", photos) + "--data.label_kind class", 1).err


def test_ordinary_loaders_need_no_target():
    pixels, model = torch.randint(256, (5, 3, 4, 4), dtype=torch.uint8), Simplest(classes=0)
    trainer = pl.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    (found,) = trainer.validate(model, DataLoader(pixels, 2), verbose=False)
    assert found == pytest.approx({"val/loss": (model(pixels) - pixels / 255).square().mean().item()})


def test_an_autoencoder_is_scored_drawn_and_written(runs):
    pytest.importorskip("project.tools.intervals")
    run = runs / "Autoencoder"
    found, rows = scores(run, f"{TRUST} --predictions out"), read_csv("out/predictions.csv")
    assert found["val/mae"] == pytest.approx(np.mean([float(row["miss"]) for row in rows]))
    assert found["low/val/mae"] < found["val/mae"] < found["high/val/mae"]
    assert list(rows[0]) == ["path", "miss", "copy", "where"]
    for row in rows:
        assert row["where"] == row["copy"].replace(".png", ".2.png")
        assert np.mean(Image.open(f"out/{row['where']}")) / 255 == pytest.approx(float(row["miss"]), abs=0.1)
    assert (run / "reconstructions.png").exists()


def test_a_sample_has_any_number_of_lines(runs, photos):
    run = runs / "Finder"
    cli(f"predict --ckpt_path {run} --input {photos} {TRUST}")
    rows, expected = read_csv("predictions.csv"), {str(p): int(p.stem) % 4 for p in photos.glob("*/*.png")}
    assert Counter(row["path"] for row in rows) == Counter(expected)
    found, paths = scores(run, f"{TRUST} --predictions val.csv"), held_out(run, photos)
    assert found["val/error"] == pytest.approx(box_error(rows, paths))
    assert found["val/error"] == pytest.approx(box_error(read_csv("val.csv"), paths))
    assert (found["val/images"], "val/by_side" in found) == (len(paths), False)
    predictor = Predictor(run, "cpu", trust=[HOME])
    assert [len(predictor(photos / f"red/{number}.png")) for number in range(3)] == [0, 1, 2]
    cli(f"predict --ckpt_path {run} --input {photos}/red/0.png {TRUST}")
    assert Path("predictions.csv").read_text().split() == ["path"]


def test_lines_that_are_not_grouped_by_sample_are_refused(runs, photos, monkeypatch):
    monkeypatch.setattr(Finder, "rows", lambda self, output, batch: [{"l": 0.0}] * len(output))
    with pytest.raises(UserError, match="a list of lines for each sample"):
        Predictor(runs / "Finder", "cpu", trust=[HOME])(photos)


def test_a_resume_keeps_a_metrics_lists(runs, photos, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TROUBLE", "SIGTERM train 2")
        cli(line("Finder", photos) + TROUBLE, 143)
    assert checkpoint("run")["global_step"] == 3
    cli(line("Finder", photos) + TROUBLE)
    assert_same_run("run", runs / "Finder")
    assert column("run", "train/images_epoch") == [24, 24]


def test_each_part_of_an_output_is_exported(runs):
    onnxruntime = pytest.importorskip("onnxruntime")
    cli(f"export --ckpt_path {runs}/Finder {TRUST}")
    model, session = Finder.load_from_checkpoint(runs / "Finder"), onnxruntime.InferenceSession("model.onnx")
    pixels = torch.randint(256, (5, 3, 8, 8), dtype=torch.uint8)
    found = session.run(["output.boxes", "output.widths"], {"input": pixels.numpy()})
    torch.testing.assert_close([*map(torch.tensor, found)], [*model(pixels).values()])


def test_a_sweep_ranks_runs_but_does_not_average_what_it_cannot_know(photos):
    options = line("Autoencoder", photos, "sweep").replace("fit", "sweep", 1)
    cli(f"{options} --folds 2 --trainer.max_epochs 1 --pictures false")
    assert read_json("sweep/summary.json")["monitor"] == "val/loss"
    assert not Path("sweep/out_of_fold.csv").exists()
    assert "Name one run" in cli(f"predict --ckpt_path sweep --input {photos} {TRUST}", 1).err


def test_samples_are_selected_from_any_structure():
    chosen = torch.tensor([False, True])
    found = select(({"codes": torch.arange(2)}, ["a", "b"], None), chosen)
    assert found == ({"codes": torch.tensor([1])}, ["b"], None)
    with pytest.raises(ValueError, match="cannot be divided"):
        select(torch.zeros(3, 4), chosen)


@pytest.mark.slow
def test_two_processes_count_each_sample_once(photos):
    def on_two(command):
        ended = run_ranks(command, 2)
        assert ended.statuses == [0, 0], ended.out

    for model in ("Autoencoder", "Finder"):
        # Five samples validate and 25 train, so the processes' lists differ in length.
        on_two(line(model, photos, model) + "--data.val_fraction 0.17")
        alone = scores(f"{model}/checkpoints/last.ckpt", TRUST)
        for name in (name for name in alone if name.startswith("val/")):
            assert column(model, name)[-1] == pytest.approx(alone[name], rel=1e-5)
    assert column("Finder", "val/images") == [5, 5]
    assert column("Finder", "train/images_epoch") == [25, 25]
    on_two(f"predict --ckpt_path Finder --input {photos}/red {TRUST} --trainer.accelerator cpu")
    expected = [f"{number}.png" for number in range(10) for _ in range(number % 4)]
    assert [Path(row["path"]).name for row in read_csv("predictions.csv")] == expected


def test_a_column_that_would_pass_for_a_failure_is_named():
    model = Simplest(classes=0)
    model.connect()
    model.rows = lambda output, batch: [[{"error": 0.5}]]
    with pytest.raises(UserError, match="has a column `error`"):
        model.predict_step(torch.zeros(1, 3, 4, 4, dtype=torch.uint8))


def test_check_draws_what_a_load_of_ones_own_returns(photos):
    class Inverted(ImageData):
        def load(self, row, training):
            return {"input": 255 - read_image(str(self.index.path(row)))}

    data = make.served(Inverted(root=photos), InputSpec((4, 4)))
    assert (
        data.inspect(0)[1].permute(1, 2, 0).tolist()
        == (255 - np.array(Image.open(data.index.path(0)))).tolist()
    )

"""What a command writes is whole, valid, and in nobody's way."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from project.models import Segmenter, Task
from tests import make
from tests.run import REPOSITORY, TROUBLE, cli, fit, read_csv, read_json, tiny


def contents(path):
    files = [Path(path)] if Path(path).is_file() else Path(path).rglob("*")
    return {file: file.read_bytes() for file in files if file.is_file()}


@pytest.mark.parametrize("task", ["image", "segmentation"])
@pytest.mark.parametrize("fault", ["interrupt", "full disk"])
def test_an_earlier_output_stays_until_the_new_one_is_whole(trained, roots, monkeypatch, task, fault):
    inputs = roots[task] / ("images" if task == "segmentation" else "")
    line = f"predict --ckpt_path {trained(task)} --input {inputs} --output out"
    cli(f"{line} --data.image_size 4")
    before, owner = contents("out"), Segmenter if task == "segmentation" else Task
    predict = owner.predict_step

    def fail_later(self, batch, batch_idx):
        if batch_idx == 3:
            raise SystemExit(130) if fault == "interrupt" else OSError(errno.ENOSPC, "No space")
        return predict(self, batch, batch_idx)

    monkeypatch.setattr(owner, "predict_step", fail_later)
    cli(line, status=130 if fault == "interrupt" else 1)
    assert contents("out") == before
    assert os.listdir() == ["out"]
    monkeypatch.setattr(owner, "predict_step", predict)
    cli(line)
    assert contents("out").keys() == before.keys()
    assert contents("out") != before


@pytest.mark.parametrize(
    "line",
    [
        "validate --ckpt_path run --output run/checkpoints/best.ckpt",
        "validate --ckpt_path run --output list.csv",
        "validate --ckpt_path run --predictions list.csv",
        "predict --ckpt_path run --input photos --output run/checkpoints/best.ckpt",
        "export --ckpt_path run --output run/checkpoints/best.ckpt",
        "check --config run/config.yaml --output list.csv",
        "benchmark --config run/config.yaml --output run/config.yaml",
    ],
)
def test_no_command_overwrites_what_it_reads(line):
    rows = [f"{file},{file.parent.name}" for file in make.photos("photos", 3).glob("*/*")]
    Path("list.csv").write_text("\n".join(["path,label", *rows]))
    fit("image", "list.csv", "--trainer.max_epochs 1")
    before = contents(".")
    assert "would overwrite" in cli(line, status=1).err
    assert contents(".") == before


def test_a_link_is_written_through(trained, photos):
    Path("link.csv").symlink_to("real.csv")
    cli(f"predict --ckpt_path {trained('image')} --input {photos} --output link.csv")
    assert len(read_csv("real.csv")) == 30


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such names")
def test_names_that_are_not_utf8_give_valid_files():
    root = make.photos(os.fsdecode(b"caf\xe9"))
    (root / "red").rename(root / os.fsdecode(b"ros\xe9"))
    assert "Name another" in fit("image", root, "--trainer.logger true", os.fsdecode(b"r\xfcn"), 1).err
    run = "run"
    fit("image", root, "--trainer.logger true --pictures true", run)
    cli(f"fit --run_dir {run} --trainer.max_epochs 3")
    cli(f"validate --ckpt_path {run} --output scores.json --predictions each.csv")
    cli(f"predict --ckpt_path {run} --input {root}")
    cli(f"check {tiny('image', root)}"), cli(f"export --ckpt_path {run}")
    assert read_csv("predictions.csv")[0]["path"] == "caf\\udce9/blue/0.png"
    assert read_json("scores.json")["val/count/ros\udce9"] == 2
    assert {row["label"] for row in read_csv(f"{run}/source/split.csv")} == {"blue", "green", "ros\\udce9"}


@pytest.mark.parametrize("line", ["--help", "fit --config image --print_config"])
def test_a_closed_pipe_is_no_error(line):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "project", *line.split()]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, cwd=REPOSITORY)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_full_disk_under_tensorboard_is_one_message(photos, monkeypatch):
    def full(self, data):
        if b"train/loss" in data and b"hparams" not in data:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("tensorboard.summary.writer.record_writer.RecordWriter.write", full)
    error = fit("image", photos, "--trainer.logger true", status=1).err
    assert "No space left" in error
    assert error.count("\n") == 1


def test_only_the_loaders_shared_memory_gets_advice(photos, monkeypatch):
    def kernel_too_large(*args):
        raise RuntimeError("out of resource: shared memory, Required: 131072")

    monkeypatch.setattr(Task, "training_step", kernel_too_large)
    with pytest.raises(RuntimeError, match="out of resource"):
        fit("image", photos)
    assert "in kernel_too_large" in Path("run/train.log").read_text()


def test_an_explained_error_leaves_its_traceback_in_the_log(photos, troubled):
    assert "Traceback" not in troubled("memory train 1", "image", photos, TROUBLE, status=1).err
    assert "in strike" in Path("run/train.log").read_text()


@pytest.mark.parametrize("name", ["out.json", "out.jsonl"])
def test_predictions_are_json_where_their_name_says_so(trained, name):
    make.picture("new/=é.png"), make.picture("new/b.png"), Path("new/c.png").write_text("x")
    for output in (name, "out.csv"):
        cli(f"predict --ckpt_path {trained('image')} --input new --output {output}", status=1)
    text = Path(name).read_text("utf-8")
    rows = json.loads(text) if name == "out.json" else list(map(json.loads, text.splitlines()))
    assert [row["path"] for row in rows] == ["new/=é.png", "new/b.png", "new/c.png"]
    table = read_csv("out.csv")
    assert [row["confidence"] for row in rows] == [*(float(row["confidence"]) for row in table[:2]), None]
    assert rows[2]["error"] == table[2]["error"]


@pytest.mark.parametrize("line", ["validate --output a.csv", "validate --predictions a.xlsx"])
def test_a_name_that_promises_another_format_is_questioned(trained, line):
    assert "whatever its name says" in cli(f"{line} --ckpt_path {trained('image')}").err


def test_another_kind_of_file_is_not_called_a_damaged_checkpoint():
    Path("model.onnx").write_bytes(b"\x08\x09")
    assert "is a .onnx file, not a checkpoint" in cli("validate --ckpt_path model.onnx", status=1).err

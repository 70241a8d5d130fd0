"""Run folders that a release wrote give the results that the release gave for them."""

import re
import tarfile
from pathlib import Path

import onnxruntime
import pytest
import torch

from project.models import Task
from tests.released import data, runs
from tests.run import cli, read_json

RESULTS = read_json(runs.HERE / "format1_results.json")
STATES = ["finished", "stopped"]


@pytest.fixture(params=data.WRITERS)
def task(request, tutorial_files):
    """A task's stored runs in the working folder, as if they had been trained there."""
    name = request.param
    if name == "tutorial":
        tutorial_files("tests/released/tutorial.md")
    root = str(data.WRITERS[name](Path(name)).absolute())
    with tarfile.open(runs.HERE / "format1.tar.xz") as archive:
        archive.extractall(filter="data")
    for state in STATES:
        run = Path("stored", name, state).rename(state)
        config = (run / "config.yaml").read_text()
        (run / "config.yaml").write_text(re.sub(r"(?m)^( +root:) .*", rf"\1 {root}", config))
        for path in run.glob("checkpoints/*.ckpt"):
            stored = torch.load(path, weights_only=True)
            assert stored["format_version"] == 1
            stored["data"]["init_args"]["root"] = stored["config"]["data"]["init_args"]["root"] = root
            torch.save(stored, path)
    return name


def assert_rows(found, expected):
    """Newer code may add columns. Other processors round differently."""
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert {name: ours[name] for name in theirs} == pytest.approx(theirs, abs=1e-3)


@pytest.mark.parametrize("state", STATES)
def test_validate_and_predict(task, state):
    assert_rows(runs.validated(state), RESULTS[task][f"{state}/validate"])
    assert_rows(runs.predicted(state, data.INPUTS[task]), RESULTS[task][f"{state}/predict"])


def test_a_stopped_run_ends_as_the_unbroken_one_did(task):
    assert_rows(runs.continued("stopped"), RESULTS[task]["history"])


def test_a_finished_run_is_extended(task):
    assert "already finished" in cli("fit --run_dir finished").out
    assert_rows(runs.continued("finished", "--trainer.max_epochs 3"), RESULTS[task]["extended"])


def test_export(task):
    cli("export --ckpt_path finished")
    model = Task.load_from_checkpoint("finished")
    example = model.example_input()
    (logits,) = onnxruntime.InferenceSession("model.onnx").run(None, {"input": example.numpy()})
    torch.testing.assert_close(torch.from_numpy(logits), model(example), atol=1e-3, rtol=0)

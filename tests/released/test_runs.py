"""Run folders that a release wrote give the results that the release gave for them."""

import re
import tarfile
from pathlib import Path

import onnxruntime
import pytest
import torch
from lightning_utilities.core.apply_func import apply_to_collection

from project.models import Task
from tests.released import data, runs
from tests.run import cli, read_json

RESULTS = {version: read_json(runs.HERE / f"format{version}_results.json") for version in (1, 2)}
STORED = [(version, name) for version, results in RESULTS.items() for name in results if name != "sweep"]
STATES = ["finished", "stopped"]


def cases(stored, is_slow=lambda version, name: name == "transformers"):
    marks = {True: [pytest.mark.slow], False: []}
    return [pytest.param(pair, id=f"{pair[0]}-{pair[1]}", marks=marks[is_slow(*pair)]) for pair in stored]


def unpack(version, name):
    """A stored folder, as if it had been trained in the working folder."""
    with tarfile.open(runs.HERE / f"format{version}.tar.xz") as archive:
        config = archive.extractfile("stored/image/finished/config.yaml").read().decode()
        archive.extractall(members=[m for m in archive if f"/{name}/" in m.name], filter="data")
    earlier = re.search(r" root: (.*)/image\n", config)[1]

    def moved(text):
        return text.replace(earlier, str(Path.cwd()))

    folder = Path("stored", name)
    for path in [*folder.rglob("*.yaml"), *folder.rglob("*.json")]:
        path.write_text(moved(path.read_text()))
    for path in folder.rglob("*.ckpt"):
        stored = torch.load(path, weights_only=True)
        assert stored["format_version"] == version
        torch.save(apply_to_collection(stored, str, moved), path)
    return folder


@pytest.fixture
def stored(request, tutorial_files):
    """A kind's name and its results. Its data and its runs are in the working folder."""
    version, name = request.param
    if name == "tutorial":
        tutorial_files("tests/released/tutorial.md")
    if write := runs.KINDS[name].write:
        write(Path(name))
    for run in unpack(version, name).iterdir():
        run.rename(run.name)
    return name, RESULTS[version][name]


def assert_rows(found, expected):
    """Newer code may add columns. Other processors round differently."""
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert {name: ours[name] for name in theirs} == pytest.approx(theirs, abs=1e-3, nan_ok=True)


@pytest.mark.parametrize("stored", cases(STORED), indirect=True)
def test_runs_score_predict_and_go_on_as_they_did(stored):
    name, results = stored
    for state in STATES:
        assert_rows(runs.validated(state, name), results[f"{state}/validate"])
        assert_rows(runs.predicted(state, name), results[f"{state}/predict"])
    assert_rows(runs.continued("stopped"), results["history"])
    assert "already finished" in cli("fit --run_dir finished").out
    assert_rows(runs.continued("finished", "--trainer.max_epochs 3"), results["extended"])


TASKS = [(version, name) for version, name in STORED if runs.KINDS[name].inputs]


@pytest.mark.parametrize("stored", cases(TASKS, lambda version, name: version > 1), indirect=True)
def test_export(stored):
    cli("export --ckpt_path finished")
    model = Task.load_from_checkpoint("finished")
    example = model.example_input()
    (logits,) = onnxruntime.InferenceSession("model.onnx").run(None, {"input": example.numpy()})
    torch.testing.assert_close(torch.from_numpy(logits), model(example), atol=1e-3, rtol=0)


def test_a_sweep_predicts_and_is_extended_without_training_again():
    data.image(Path("image"))
    folder, results = unpack(2, "sweep"), RESULTS[2]["sweep"]
    trained = {path: path.read_bytes() for path in folder.rglob("*.ckpt")}
    assert_rows(runs.predicted(folder, "image"), results["predict"])
    assert_rows(runs.swept(folder), results["trials"])
    assert_rows(runs.swept(folder, "--seeds 2"), results["extended"])
    assert len(trained) == 4
    assert trained == {path: path.read_bytes() for path in trained}

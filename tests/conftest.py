import os
from pathlib import Path

import pytest
import torch
from huggingface_hub.constants import HF_HOME

from project import data, models
from project.callbacks.curves import draw_curves
from tests import make, manual
from tests.run import fit, skip_if_left_out

ROOTS = {"image": "photos", "video": "timelines", "segmentation": "scenes"}  # each task's fixture


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except Exception as error:
        skip_if_left_out(str(error))
        raise


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """Our caches go to a temporary folder. The hub's downloads stay where they are."""
    os.environ["HF_HOME"] = HF_HOME
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["TORCH_CPP_LOG_LEVEL"] = "ERROR"  # for ranks that import torch before the command can set it
    os.environ["DISABLE_MPS"] = "1"  # for Lightning, also in the processes that tests start
    if "PYTEST_XDIST_WORKER" in os.environ:
        torch.set_num_threads(1)
        # Sums round by the number of threads, so a child must use as many.
        os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session", autouse=True)
def curves_drawn_once():
    """Drawing them takes longer than a tiny run. tests/callbacks/test_curves.py tests the drawing."""
    png = draw_curves(["lr"], [{"step": "1", "lr": "1"}])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("project.callbacks.history.draw_curves", lambda *_: png)
        yield


@pytest.fixture(autouse=True)
def visible_gpus(monkeypatch):
    """None, so that a test that names no accelerator runs on the CPU on any machine."""
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    if torch.cuda.is_available():
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tutorial_files(tmp_path, monkeypatch):
    """Writes the files of a page of the docs, as if they lay in the package."""

    def write(page):
        manual.write_files(page, tmp_path)
        for package in (data, models):
            folder = tmp_path.joinpath(*package.__name__.split("."))
            monkeypatch.setattr(package, "__path__", [*package.__path__, str(folder)])

    return write


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("PROJECT_TEST_DATA"):
        pytest.skip("PROJECT_TEST_DATA is not set")
    return Path(os.environ["PROJECT_TEST_DATA"])


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Three classes of ten: 24 train and 6 validate."""
    return make.photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="session")
def timelines(tmp_path_factory):
    return make.timelines(tmp_path_factory.mktemp("timelines"))


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    return make.scenes(tmp_path_factory.mktemp("scenes"))


@pytest.fixture(scope="session")
def roots(request):
    return {task: request.getfixturevalue(fixture) for task, fixture in ROOTS.items()}


@pytest.fixture(scope="session")
def trained(tmp_path_factory, roots):
    """A finished run of a task, which tests only read."""
    runs = {}

    def run_of(task):
        if task not in runs:
            folder = tmp_path_factory.mktemp(task) / "run"
            runs[task] = fit(
                task, roots[task], "--trainer.logger true --pictures true", run_dir=folder
            ).folder
        return runs[task]

    return run_of


@pytest.fixture
def troubled(monkeypatch):
    """`fit`, with something for the callback `Trouble` to do."""

    def run(trouble, *args, **kwargs):
        with monkeypatch.context() as patch:
            patch.setenv("TROUBLE", trouble)
            return fit(*args, **kwargs)

    return run

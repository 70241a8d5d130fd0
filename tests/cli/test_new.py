import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from project.cli import new
from tests.run import REPOSITORY, cli


@pytest.fixture(scope="module")
def birds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("new") / "My-Birds"
    cli(f"new {folder} --tasks image --lean")
    return folder


@pytest.fixture(scope="module")
def long_name(tmp_path_factory):
    folder = tmp_path_factory.mktemp("new") / "actions_and_scenes_of_a_long_name"
    folder.mkdir()  # an empty folder will do
    cli(f"new {folder} --tasks segmentation,video")
    return folder


def names(folder, pattern):
    return {path.stem for path in folder.glob(pattern)} - {"__init__"}


def texts(folder):
    files = [file for file in folder.rglob("*") if file.is_file() and file.suffix != ".png"]
    return {file: file.read_text("utf-8") for file in files}


def test_only_the_chosen_tasks_come_with_what_is_theirs(birds, long_name):
    for pattern in ("*/tasks/*/", "docs/tasks/*"):
        assert names(birds, pattern) == {"image"}
        assert names(long_name, pattern) == {"video", "segmentation"}
    assert names(birds, "configs/*.yaml") == {"image", "finetune", "finetune_all"}
    assert names(birds, "configs/recipes/*") == {"resnet50_imagenet"}
    assert names(long_name, "configs/recipes/*") == {"video_regimes", "deeplab_climate"}
    assert names(birds, "notebooks/*") == {"compare", "mistakes"}
    assert names(long_name, "notebooks/*") == {"timeline"}
    assert names(long_name, "benchmarks/*") & {"decoding", "loaders"} == {"decoding"}
    assert "fit --config video\n" in (long_name / "Makefile").read_text()


def test_dependencies_follow_the_parts(birds, long_name):
    lean, full = (tomllib.loads((f / "pyproject.toml").read_text())["project"] for f in (birds, long_name))
    assert lean["name"] == "my_birds"
    assert [any(d.startswith("av>") for d in p["dependencies"]) for p in (lean, full)] == [False, True]
    rare = {"hdf5", "tfrecord", "dali", "bench"}
    assert [rare & set(p["optional-dependencies"]) for p in (lean, full)] == [set(), {"hdf5", "bench"}]
    for folder, table in ((birds, lean), (long_name, full)):
        installed = re.search("EXTRAS := (.*)", (folder / "Makefile").read_text())[1].split(",")
        assert set(installed) <= set(table["optional-dependencies"])


def test_lean_leaves_out_the_optional_files_and_their_commands(birds, long_name):
    optional = {"larc", "lag", "loss_scale", "node_local", "synthetic", "profile", "benchmark", "json_schema"}
    assert not optional & names(birds, "**/*")
    assert optional <= names(long_name, "**/*")
    command = [sys.executable, "-B", "-m", "my_birds", "--help"]
    offered = subprocess.run(command, cwd=birds, capture_output=True, text=True).stdout
    assert "python -m my_birds fit" in offered
    assert not re.search(r"^  (benchmark|new) |my_birds new", offered, re.MULTILINE)


@pytest.mark.parametrize("project", ["birds", "long_name"])
def test_nothing_is_left_of_the_template(request, project):
    folder = request.getfixturevalue(project)
    assert not {"new", "prune", "released", "test_new"} & names(folder, "**/*")
    left = r"\bproject[./][a-z]+\b(?<!\.optional)|(-m|from|import) project\b|(#|<!--) needs:|tests/released"
    assert [file for file, text in texts(folder).items() if re.search(left, text)] == []
    assert os.access(folder / ".ci/run", os.X_OK)


@pytest.mark.parametrize("project", ["birds", "long_name"])
def test_it_passes_ruff_and_no_link_is_dead(request, project):
    folder = request.getfixturevalue(project)
    for job in (["check"], ["format", "--check"]):
        subprocess.run([sys.executable, "-m", "ruff", *job, "--no-cache"], cwd=folder, check=True)
    for page in folder.rglob("*.md"):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page, target)


def test_with_every_part_only_the_templates_own_files_stay_behind():
    listed = subprocess.run(["git", "ls-files"], cwd=REPOSITORY, capture_output=True, text=True).stdout
    if not listed:
        pytest.skip("this is no git checkout")
    chosen = new.chosen_files({*new.TASKS, "full"}, "image")
    behind = {Path(name) for name in listed.splitlines() if "/released/" not in name} - set(chosen)
    assert {path.stem for path in behind} == {"new", "prune", "test_new", "test_prune"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("2birds", "cannot be named '2birds'"),
        ("class", "cannot be named 'class'"),
        ("vögel", "such as my-birds"),
        ("json", "already the name of a module"),
        ("yaml", "already the name of a module"),
        ("Pillow", "already the name of a module"),
        ("tests", "already the name of a module or a folder"),
        ("birds --tasks imag", "Did you mean image?"),
        ("birds --tasks ''", "Choose from image,starter"),
        (".", "from outside it"),
        ("birds --task image", "new --help"),
        ("", "new --help"),
    ],
)
def test_a_bad_request_is_refused_and_writes_nothing(words, message):
    assert message in cli(f"new {words}", status=1).err
    assert os.listdir() == []


@pytest.mark.parametrize("file", ["birds", "birds/notes.txt"])
def test_what_exists_is_not_overwritten(file):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text("mine")
    assert "not an empty folder" in cli("new birds", status=1).err
    assert Path(file).read_text() == "mine"


def test_an_installed_copy_refuses(monkeypatch, tmp_path):
    monkeypatch.setattr(new, "CHECKOUT", tmp_path / "site-packages")
    assert "in a clone" in cli("new birds", status=1).err


def test_a_failure_half_way_leaves_nothing(monkeypatch):
    files = {Path("README.md"): "text", Path("project/spec.py"): "def ("}
    monkeypatch.setattr(new, "chosen_files", lambda *_: files)
    assert "make lint" in cli("new birds", status=1).err
    assert os.listdir() == []


def test_it_does_not_import_torch():
    code = "import sys; from project.cli import main; main(['new', 'json']); print('torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=REPOSITORY)
    assert (done.stdout, "already" in done.stderr) == ("False\n", True)

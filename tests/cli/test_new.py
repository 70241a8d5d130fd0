import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from project.fork import checkout, full
from tests import run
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
    assert names(birds, "tests/engine/*") >= {"test_resume", "test_plain_modules"}
    assert names(long_name, "tests/engine/*") & {"test_resume", "test_plain_modules"} == {
        "test_plain_modules"
    }
    assert "fit --config video\n" in (long_name / "Makefile").read_text()


def test_a_copy_records_how_it_was_written(birds):
    record = tomllib.loads((birds / "template.toml").read_text())
    head = subprocess.run(["git", "rev-parse", "HEAD"], cwd=REPOSITORY, capture_output=True, text=True).stdout
    assert record == {"commit": head.strip(), "options": "--tasks image --lean"}


def test_a_page_changes_in_nothing_but_the_name(birds):
    for page in birds.rglob("*.md"):
        original = (REPOSITORY / page.relative_to(birds)).read_text("utf-8")
        assert page.read_text("utf-8").replace("my_birds", "project") == original.replace(
            "my_birds", "project"
        )


def test_prose_and_the_command_new_keep_the_word():
    page = (
        "My project: `project.fit`, [it](project/spec.py).\n```sh\npython -m project new\n-m project fit\n```"
    )
    assert full.renamed(page, "birds", ".md") == (
        "My project: `birds.fit`, [it](birds/spec.py).\n```sh\npython -m project new\n-m birds fit\n```"
    )


def test_a_test_is_skipped_only_for_what_its_copy_lacks(birds, monkeypatch):
    monkeypatch.setattr(run, "LEFT_OUT", set((birds / "tests/left_out.txt").read_text().split()))
    for error in ("There is no config clips.", "no class is named LARC.", "This needs my_birds.tools.tta, w"):
        with pytest.raises(pytest.skip.Exception):
            run.skip_if_left_out(error)
    try:
        for error in (
            "There is no config image.",
            "No module named 'my_birds.data.module'",
            "A video is bad",
        ):
            run.skip_if_left_out(error)
    except pytest.skip.Exception:
        pytest.fail(f"skipped for: {error}")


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
    assert not {"fork", "thin", "released", "test_new"} & names(folder, "**/*")
    left = r"\bproject[./][a-z]+\b(?<!\.optional)|(-m|from|import) project\b(?! new)"
    assert [file for file, text in texts(folder).items() if re.search(left, text)] == []
    assert os.access(folder / ".ci/run", os.X_OK)


@pytest.mark.parametrize("project", ["birds", "long_name"])
def test_it_passes_ruff_and_a_dead_link_leads_to_what_is_listed_as_left_out(request, project):
    folder = request.getfixturevalue(project)
    for job in (["check"], ["format", "--check"]):
        subprocess.run([sys.executable, "-m", "ruff", *job, "--no-cache"], cwd=folder, check=True)
    left_out = {folder / name for name in (folder / "tests/left_out.txt").read_text().split()}
    for page in folder.rglob("*.md"):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            path = (page.parent / target).resolve()
            assert path.exists() or left_out & {path, *path.parents}, (page, target)


def test_with_every_part_only_the_templates_own_files_stay_behind():
    listed = subprocess.run(["git", "ls-files"], cwd=REPOSITORY, capture_output=True, text=True).stdout
    if not listed:
        pytest.skip("this is no git checkout")
    kept, gone = full.chosen_files(checkout.TASKS, lean=False)
    own = r"^(thin|examples)/|/(fork|released)/|[/_](new|thin|detection)\.py"
    assert {Path(name) for name in listed.splitlines() if not re.search(own, name)} <= set(kept)
    assert not gone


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
    monkeypatch.setattr(checkout, "CHECKOUT", tmp_path / "site-packages")
    assert "in a clone" in cli("new birds", status=1).err


def test_a_failure_half_way_leaves_nothing(monkeypatch):
    files = {Path("README.md"): b"text", Path("project/spec.py"): b"def ("}
    monkeypatch.setattr(full, "chosen_files", lambda *_: (files, set()))
    assert "make lint" in cli("new birds", status=1).err
    assert os.listdir() == []


def test_it_does_not_import_torch():
    code = "import sys; from project.cli import main; main(['new', 'json']); print('torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=REPOSITORY)
    assert (done.stdout, "already" in done.stderr) == ("False\n", True)

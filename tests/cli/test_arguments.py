"""What is answered from the words alone."""

import re
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from project.cli.arguments import TOP_KEYS
from project.core import PROGRAM
from project.engine.config import Keys
from tests.run import REPOSITORY, cli, tiny


@pytest.mark.parametrize(
    ("line", "answer"),
    [
        ("--help", "validate"),
        ("predict --help", "--top_k"),
        ("fit --confg x", "Did you mean --config?"),
        ("fit --trainr.max_epochs 1", "Did you mean --trainer.max_epochs?"),
        ("validate --ckpt_path run --output s3://bucket/a.json", "is a URL"),
    ],
)
def test_it_needs_no_torch(line, answer):
    code = f"import sys, project.cli; project.cli.main({line.split()}); assert 'torch' not in sys.modules"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=REPOSITORY, capture_output=True, text=True, check=True
    )
    assert answer in done.stdout + done.stderr


def test_the_top_keys_are_the_configs():
    assert {field.name for field in fields(Keys)} == set(TOP_KEYS)


@pytest.mark.parametrize("key", ["run_dir", "trainer.default_root_dir", "data.cache_dir", "init_from"])
def test_a_url_is_refused_and_nothing_is_written(photos, key):
    assert "Mount it" in cli(f"fit {tiny('image', photos)} --{key} memory://bucket/a", status=1).err
    assert not any(Path().iterdir())


def test_an_option_of_another_command_is_refused():
    assert "check has no option --top_k" in cli("check --top_k 2", status=1).err


def test_a_command_comes_and_goes_with_its_file():
    package = shutil.copytree(REPOSITORY / "project", "project", ignore=shutil.ignore_patterns("__pycache__"))
    Path(package, "cli/export.py").rename(Path(package, "cli/ship.py"))

    def answer(*words):
        done = subprocess.run([sys.executable, "-m", "project", *words], capture_output=True, text=True)
        return done.stdout + done.stderr

    listed = re.findall(r"^  (\w+) ", answer("--help"), re.MULTILINE)
    assert {"fit", "ship"} <= set(listed)
    assert not {"export", "new", "inputs"} & set(listed)  # `new` works only in a checkout
    assert "no command export" in answer("export")
    assert "--ckpt_path" in answer("ship", "--help")


def test_the_overviews_example_is_a_config_of_the_program(monkeypatch):
    Path("configs").mkdir(), Path("configs/sparrows.yaml").touch()
    monkeypatch.setattr(PROGRAM, "package", "birds")
    monkeypatch.setattr(PROGRAM, "folder", Path("birds").absolute())
    assert "python -m birds fit --config sparrows\n" in cli("--help").out


def test_an_option_whose_file_is_deleted_gets_one_message(trained, photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "project.tools.tta", None)
    said = cli(f"predict --ckpt_path {trained('image')} --input {photos} --tta true", status=1).err
    assert "This needs project.tools.tta, which this project lacks." in said

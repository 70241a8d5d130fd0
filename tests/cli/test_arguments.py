"""What is answered from the words alone."""

import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from project.cli.arguments import TOP_KEYS
from project.engine.config import Keys
from tests.run import REPOSITORY, cli, tiny


@pytest.mark.parametrize(
    ("line", "answer"),
    [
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

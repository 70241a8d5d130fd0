"""examples/detection, run as its README says."""

import ast
import shlex

import pytest

from tests.fork.projects import call
from tests.run import REPOSITORY, assert_same_run, read_csv, read_json
from tests.tasks.test_public_imports import is_public

EXAMPLE = REPOSITORY / "examples/detection"
# One process for many commands, since importing torch takes longer than most of them.
LINES = """
import detection, project.cli, shlex, sys
sys.exit(any(project.cli.main(shlex.split(line)) for line in sys.argv[1:]))
"""
TINY = (
    "--config detection --model.backbone test_vit --model.pretrained false --model.image_size 64 "
    "--trainer.accelerator cpu --trainer.check_val_every_n_epoch 2 --trainer.max_epochs 4 --schedule null"
)


def run_lines(*lines):
    return call(shlex.join(["python", "-c", LINES, *lines]), path=[EXAMPLE, REPOSITORY])


def test_it_is_a_short_thin_project_that_imports_public_names_only():
    sources = {path.name: path.read_text("utf-8") for path in EXAMPLE.glob("detection/*.py")}
    assert sum(len(source.splitlines()) for source in sources.values()) <= 450
    for name in ("__init__.py", "__main__.py"):
        written = (REPOSITORY / "thin/my_project" / name).read_text("utf-8")
        assert sources.pop(name) == written.replace("my_project", "detection")
    used = []
    for name, node in ((key, part) for key in sources for part in ast.walk(ast.parse(sources[key]))):
        if isinstance(node, ast.ImportFrom):
            used += [(node.module, alias.name) for alias in node.names]
        elif isinstance(node, ast.Import):
            used += [(alias.name, "") for alias in node.names]
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "data" and name == "data.py":
            used.append(("project.data", node.attr))
    assert {("project.data", "FeatureCache"), ("project.data", "open_image")} <= set(used)
    assert [pair for pair in used if not is_public(*pair) and pair != ("project", "data")] == []


@pytest.mark.slow
def test_it_passes_its_lint_types_and_tests():
    for line in ("ruff check", "ruff format --check", "pytest"):
        call(f"python -m {line}", EXAMPLE, path=[REPOSITORY])
    call(f"mypy {EXAMPLE}/detection", REPOSITORY)  # with the library's stricter settings, and its warm cache


@pytest.mark.slow
def test_it_resumes_exactly_sweeps_exports_and_scores_alike_on_two_processes():
    run_lines(
        f"check {TINY}",
        f"fit {TINY} --run_dir whole",
        f"fit {TINY} --run_dir resumed --trainer.max_epochs 2",
        f"fit {TINY} --run_dir resumed",
        "validate --ckpt_path whole --output one.json",
        "export --ckpt_path whole",
        f"sweep {TINY} --trainer.max_epochs 2 --folds 2 --run_dir sweep",
    )
    assert_same_run("whole", "resumed")
    (trial,) = read_csv("sweep/trials.csv")
    assert float(trial["mean/val/map_50"]) > 0

    # With 8 images in batches of 3, one process runs out before the other.
    two = "validate --ckpt_path whole --output two.json --trainer.devices 2 --data.batch_size 3"
    call(f"python -m detection {two}", path=[EXAMPLE, REPOSITORY])
    assert read_json("one.json")["val/map"] > 0
    assert read_json("two.json") == pytest.approx(read_json("one.json"), abs=1e-5)

"""The shape of the package, as far as import-linter and mypy do not hold it."""

import ast
import graphlib
import importlib
import re

import grimp
import pytest

import project
from project.cli import main
from project.core.exports import EXPORTERS, export_table
from tests.run import REPOSITORY

PACKAGE = project.__name__


def test_no_files_import_each_other():
    graph = grimp.build_graph(PACKAGE, cache_dir=None)
    files = graph.modules - {PACKAGE, *EXPORTERS}  # an export table imports nothing until it is asked
    order = graphlib.TopologicalSorter(
        {name: graph.find_modules_directly_imported_by(name) & files for name in files}
    )
    assert set(order.static_order()) == files


def test_no_public_class_is_more_than_two_levels_below_lightnings():
    deep = []
    for package in EXPORTERS:
        for name in export_table(package):
            bases = getattr(getattr(importlib.import_module(package), name), "__mro__", ())
            ours = [
                base for base in bases if base.__module__.startswith(PACKAGE) and base.__name__ != "Recorded"
            ]
            is_lightnings = any(base.__module__.startswith("pytorch_lightning") for base in bases)
            deep += [name] if is_lightnings and len(ours) > 2 else []
    # This one must be a subclass of its data module, so that naming it keeps a config's other arguments.
    assert [name for name in deep if not name.startswith("Dali")] == []


def test_no_trainer_model_or_data_module_is_annotated_any():
    found = [
        f"{path.name}:{node.lineno}"
        for path in (REPOSITORY / PACKAGE).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.arg) and node.annotation and ast.unparse(node.annotation) == "Any"
        if re.fullmatch("trainer|model|pl_module|data|datamodule|task", node.arg)
    ]
    assert found == []


@pytest.mark.parametrize(
    "config", sorted(REPOSITORY.glob("tests/configs/*.yaml")), ids=lambda path: path.stem
)
def test_each_task_trains_and_validates_with_the_files_that_are_here(config, roots):
    """It does not go through `cli`, which would skip it if shared code needed a file that was left out."""
    options = ["--data.root", str(roots[config.stem]), "--trainer.max_epochs", "1", "--pictures", "true"]
    assert main(["fit", "--config", str(config), *options, "--run_dir", "run"]) == 0
    assert main(["validate", "--ckpt_path", "run"]) == 0

"""A thin project holds a copy of a task's model.py, which must outlast every update of the library."""

import ast
from pathlib import Path

import pytest

import project
from project.core.exports import EXPORTERS, export_table

PACKAGE = project.__name__
MODELS = sorted(Path(project.__file__).parent.glob("tasks/*/model.py"))


def is_public(module, name):
    if module in (PACKAGE, *EXPORTERS):
        return name in export_table(module)
    if module == f"{PACKAGE}.core.errors":
        return name in ("require", "require_range", "complain")
    return module == f"{PACKAGE}.spec" or module.partition(".")[0] != PACKAGE


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.parent.name)
def test_a_model_is_short_and_imports_public_names_only(path):
    source = path.read_text("utf-8")
    assert len(source.splitlines()) <= 260
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0
            assert [alias.name for alias in node.names if not is_public(node.module, alias.name)] == []
        elif isinstance(node, ast.Import):
            assert all(is_public(alias.name, "") for alias in node.names)

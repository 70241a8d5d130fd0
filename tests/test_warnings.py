"""The filters in pyproject.toml make a deprecated call fail a test, if our own code makes it."""

import warnings

import pytest

from project import cli
from project.core import text

pytestmark = pytest.mark.parametrize("category", [DeprecationWarning, FutureWarning])


def deprecated(category):
    """A library's function, whose warning names the line that called it."""
    return lambda *args: warnings.warn("going away", category, stacklevel=2)


def test_a_deprecated_call_fails(category, monkeypatch):
    monkeypatch.setattr(text, "escape_cell", deprecated(category))
    with pytest.raises(category, match="going away"):
        text.unescape_cell("'=1")


def test_it_fails_inside_the_command_line_too(category, monkeypatch):
    monkeypatch.setattr("project.data.sources.class_folders.split_folders", deprecated(category))
    with pytest.raises(category, match="going away"):
        cli.main(["check", "--config", "image", "--data.root", "."])


def test_a_librarys_own_deprecated_call_does_not(category, monkeypatch):
    shown = []
    monkeypatch.setattr(warnings, "showwarning", lambda message, *_: shown.append(str(message)))
    warnings.warn_explicit("going away", category, "library.py", 1, "library.module")
    assert shown == ["going away"]

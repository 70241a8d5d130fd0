import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from project.core.text import escape_cell, natural_order, printable, unescape_cell


@pytest.mark.parametrize("text", ["=1+1", "+cmd", "-a", "@sum", "\t=1", "'=1"])
def test_a_formula_is_quoted(text):
    assert escape_cell(text) == f"'{text}"


@pytest.mark.parametrize("text", ["-1", "+2.5", "-1e3", "cat", "'tis", ""])
def test_numbers_and_words_are_left_alone(text):
    assert escape_cell(text) == text == unescape_cell(text)


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("'=+-@1.a\t", max_size=5))
def test_escaping_can_be_undone(text):
    assert unescape_cell(escape_cell(text)) == text


def test_control_characters_are_spelled_out():
    assert printable("猫\x1b[2J") == "猫\\x1b[2J"


def test_numbers_sort_by_value():
    assert sorted(["f10", "f2", "f1"], key=natural_order) == ["f1", "f2", "f10"]

import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from project import UserError
from project.data import Index
from project.data.checks import require_variety, warn_of_odd_classes
from project.data.labels import as_kind, warn_of_other_kind
from project.data.splits import assign_splits
from project.spec import DataSpec
from tests import make
from tests.data.listed import read, touch, write
from tests.run import fit


def labelled(labels=None, **more):
    count = len(labels or more["values"])
    return Index.of(Path("root"), [f"{number}.png" for number in range(count)], labels, **more)


def tags_of(index):
    return [np.array(index.classes)[own].tolist() for own in index.values]


@pytest.mark.parametrize(
    "pair",
    [
        *("a  b ", "b,a", "a, b", "a;b;", "a | b", "a\nb", "a b a"),
        *(
            "['a', 'b']",
            "['a' 'b']",
            "('b', 'a')",
            "{'a', 'b'}",
            'c("a", "b")',
            "[np.str_('a'), np.str_('b')]",
        ),
    ],
)
def test_tags_may_be_written_in_many_ways(pair):
    assert tags_of(as_kind(labelled([pair, "b", "", "[]"]), "tags")) == [["a", "b"], ["b"], [], []]


@pytest.mark.parametrize(
    ("cells", "tags"),
    [
        (["[a, sea bird]", "[a]", "[]"], [["a", "sea bird"], ["a"], []]),
        (["{a,b}", "{}", ""], [["a", "b"], [], []]),
        (["('a',)", "set()"], [["a"], []]),
        (["[3. 12.]", "[3.0]"], [["3", "12"], ["3"]]),
        (["[0, 1]", "[1]"], [["0", "1"], ["1"]]),
        (["0\n0\n1", "1\n1\n1"], [["0", "1"], ["1"]]),
        (["(none)", "a"], [["(none)"], ["a"]]),
        (["[hum] [tap]", "[tap]"], [["[hum]", "[tap]"], ["[tap]"]]),
    ],
)
def test_brackets_make_a_list_unless_they_belong_to_a_tag(cells, tags, caplog):
    assert tags_of(as_kind(labelled(cells), "tags")) == tags
    assert not caplog.text


@pytest.mark.parametrize(
    "cells",
    [
        ("[0, 1, 1]", "[1, 0, 0]"),
        ("0 1 1", "1 0 0"),
        ("[0. 1. 1.]", "[1. 0. 0.]"),
        ("(False, True, True)", "(True, False, False)"),
        ("-1|1|1|", "1|-1|-1|"),
    ],
)
def test_a_mark_for_every_tag_names_the_tags_by_their_places(cells):
    assert tags_of(as_kind(labelled([*cells, ""]), "tags")) == [["1", "2"], ["0"], []]


@pytest.mark.parametrize(
    "cells", [["0 1 1", "1 0 1", "0 0 1", "1 1"], ["1 -1 0 0", "0 0 1 1"], ["[0, 2, 2]", "[1, 1, 0]"]]
)
def test_rows_of_other_numbers_are_refused(cells):
    with pytest.raises(UserError, match="Give each tag a column"):
        as_kind(labelled(cells), "tags")


@pytest.mark.parametrize(
    ("cells", "words"), [(["[0.9, 0.1]", "[0.2, 0.8]"], "measurements"), (["[a, b]", "c"], "brackets")]
)
def test_tags_that_can_hardly_be_meant_are_questioned(cells, words, caplog):
    as_kind(labelled(cells), "tags")
    assert words in caplog.text


def test_a_samples_label_is_its_rarest_tag():
    index = as_kind(labelled(["a b b b b", "a c", "c a", "a", ""]), "tags")
    assert index.labels.tolist() == [1, 2, 2, 0, -1]


def test_many_tags_need_no_second_array_of_marks():
    index = labelled([f"t{n} t{n // 2} t{n // 3}" for n in range(4000)])
    tracemalloc.start()
    index = as_kind(as_kind(index, "tags"), "tags")
    index.splits[:] = 0
    require_variety(index, "tags", DataSpec(index.classes, label_kind="tags"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert index.values.nbytes < peak < 1.3 * index.values.nbytes


def test_spaces_belong_to_a_tag_where_anything_else_separates():
    index = as_kind(labelled(["sea bird", "sea bird;dog"]), "tags")
    assert tags_of(index) == [["sea bird"], ["dog", "sea bird"]]
    assert tags_of(as_kind(labelled([index.label(1)]), "tags")) == [["dog", "sea bird"]]


def test_columns_are_tags_or_one_class_or_name_the_setting_that_reads_them():
    def columns(*rows):
        return labelled(classes=["a", "b"], values=np.array(rows, float))

    assert as_kind(columns([0, 1], [1, 0]), "class").labels.tolist() == [1, 0]
    with pytest.raises(UserError, match=r"1.png has a 1 under 2 .* --data.label_kind tags"):
        as_kind(columns([0, 1], [1, 1]), "class")
    assert tags_of(as_kind(columns([0, 1], [1, 1]), "tags")) == [["b"], ["a", "b"]]
    with pytest.raises(UserError, match=r"the b of 0.png is -1, not 0 or 1.* --data.label_kind numbers"):
        as_kind(columns([0, -1]), "tags")
    assert as_kind(columns([0, -1]), "numbers").values.tolist() == [[0, -1]]


def test_text_may_be_numbers():
    assert as_kind(labelled(["10", "-2,5", "1e3"]), "numbers").values.tolist() == [[10], [-2.5], [1000]]
    with pytest.raises(UserError, match=r"1.png is 'nan', which is no number"):
        as_kind(labelled(["1", "nan"]), "numbers")


def test_a_comma_that_may_set_off_thousands_is_not_taken_for_a_decimal_one(in_own_folder):
    def prices(first, second, between=","):
        lines = [("path", "price"), ("a.jpg", f'"{first}"'), ("b.jpg", f'"{second}"')]
        table = write("list.csv", *map(between.join, lines))
        return read(table, label_kind="numbers").values[:, 0].tolist()

    touch("a.jpg", "b.jpg")
    with pytest.raises(UserError, match="under price, the comma in 1,250 could be decimal"):
        prices("950", "1,250")
    assert prices("950", "1250") == [950, 1250]
    assert prices("9,5", "1,250") == prices("1,250", "9,5")[::-1] == [9.5, 1.25]
    assert prices("950", "1,250", ";") == [950, 1.25]


@pytest.mark.parametrize(
    ("between", "cells", "doubtful"),
    [
        (";", ["980,5", "12.500"], "12.500"),
        (",", ["980,5", "12.500"], "12.500"),
        (";", ["980", "12.500"], "12.500"),
        (";", ["9.5", "1,250"], "1,250"),
        (",", ["9,5", "9.5", "1,250"], "1,250"),
        (",", ["980", "12.500"], None),
        (";", ["980", "0.5", "12.500"], None),
        (";", ["1.250", "12.500"], None),
    ],
)
def test_a_mark_before_three_digits_is_decimal_only_if_the_column_agrees(between, cells, doubtful):
    touch(*(f"{number}.jpg" for number in range(3)))
    table = write("list.csv", f"path{between}kg", *(f'{n}.jpg{between}"{kg}"' for n, kg in enumerate(cells)))
    if doubtful:
        with pytest.raises(UserError, match=f"under kg, the .* in {doubtful} could be decimal"):
            read(table, label_kind="numbers")
    else:
        assert read(table, label_kind="numbers").values[-1] == 12.5


def test_a_decimal_comma_elsewhere_puts_a_point_in_doubt():
    touch("a.jpg")
    with pytest.raises(UserError, match=r"under price, the point in 12\.500"):
        read(
            write("list.csv", "path;kg;price", "a.jpg;9,5;12.500"),
            label_kind="numbers",
            label_columns=["kg", "price"],
        )
    with pytest.raises(UserError, match=r"the point in 12\.500"):
        as_kind(labelled(["980,5", "12.500"]), "numbers")


def test_joined_lists_keep_each_tag_under_its_name():
    one, other = (as_kind(labelled(labels), "tags") for labels in (["b c", "c"], ["a c"]))
    assert tags_of(one.join(other).take(np.array([2, 0]))) == [["a", "c"], ["b", "c"]]


@pytest.mark.parametrize(
    ("labels", "kind"),
    [
        (["rust", "spot", "rust spot"], "tags"),
        (["clear road", "clear water", "haze road", "haze water", "haze road water"], "tags"),
        (["a|b", "b|c", "a|c", "a|b|c"], "tags"),
        (["0.5", "1.25", "2"] * 9, "numbers"),
        ([str(7 * number) for number in range(40)], "numbers"),
        ([str(number) for number in range(40)] * 4, None),
        (["0", "90", "180", "270"], None),
        (["tench, Tinca tinca", "great white shark, white shark", "tiger shark"], None),
        (["Audi S4 Sedan", "Audi S5 Coupe", "BMW M3 Coupe", "BMW M5 Sedan"], None),
    ],
)
def test_classes_that_look_like_another_kind_get_a_warning(caplog, labels, kind):
    warn_of_other_kind(labelled(labels))
    assert re.findall(r"--data.label_kind (\w+)", caplog.text) == ([kind] if kind else [])


def test_classes_that_are_typed_a_little_differently_get_a_warning(caplog):
    warn_of_odd_classes(["red", "Red.", "\uff52ed", "1.5", "15"], np.ones(5), np.ones(5))
    assert caplog.text.endswith("kept apart: 'red' and 'Red.' and '\uff52ed'.\n")


def test_the_warnings_remedy_works_for_folders_named_by_numbers():
    for number in range(12):
        make.picture(f"root/{number / 4}/1.png")
    assert "--data.label_kind numbers" in fit("image", "root", status=1).err
    assert (
        "Numbers     1: label" in fit("image", "root", "--data.label_kind numbers --trainer.max_steps 1").out
    )


@pytest.mark.parametrize("folds", [None, 5])
@pytest.mark.parametrize("seed", range(3))
def test_each_tag_and_each_range_of_a_number_is_held_out_by_its_share(folds, seed):
    generator = np.random.default_rng(seed)
    marks = generator.random((500, 5)) < [0.02, 0.05, 0.2, 0.5, 0.9]
    tags, numbers = (
        labelled(classes=list("abcde"), values=v) for v in (marks, generator.lognormal(size=(500, 1)))
    )
    for index in (tags, numbers):
        assign_splits(index, 0.2, 0, folds, seed)
        assert len(index.rows("val")) == 100
    assert np.abs(marks[tags.rows("val")].sum(0) - marks.sum(0) / 5).max() <= 3
    ranks = numbers.values[:, 0].argsort().argsort()
    assert sorted(ranks[numbers.rows("val")] // 5) == list(range(100))


def test_the_only_sample_of_a_tag_trains():
    for seed in range(20):
        index = as_kind(labelled(["rare", *"ababababab"]), "tags")
        assign_splits(index, 0.5, 0, None, seed)
        assert 0 in index.rows("train")


def test_a_run_whose_validation_shares_no_class_is_refused_with_a_remedy():
    make.photos("root/train", 3), make.picture("root/val/images/1.png")
    refusal = fit("image", "root", status=1).err
    assert "Training has blue, green, red; validation has images" in refusal
    assert not Path("run").exists()
    assert "6 train, 3 val" in fit("image", "root/train", "--trainer.max_steps 1").out

import unicodedata
from pathlib import Path

import pytest

from project import UserError
from project.data import ImageData
from tests import make


def read(root="root", **options):
    data = ImageData(root=root, **options)
    data.setup("fit")
    return data.index


def counts(index, split):
    labels = index.labels[index.rows(split)].tolist()
    return {name: labels.count(number) for number, name in enumerate(index.classes)}


def touch(*names):
    for name in names:
        make.picture(f"root/{name}", format="PNG")


def test_any_case_script_and_depth_is_read_and_litter_is_not(caplog):
    touch("cat/A.JPG", "cat/b c.Jpeg", "cat/deep/er/猫.png", "собака/1.PNG", "собака/2.png")
    touch(".DS_Store", "cat/._A.JPG", "__MACOSX/cat/x.jpg", "cat/.ipynb_checkpoints/x.png", "cat/Thumbs.db")
    assert counts(read(val_fraction=0), "train") == {"cat": 3, "собака": 2}
    assert not caplog.text


def test_composed_and_decomposed_accents_are_one_class():
    composed, decomposed = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))
    touch(f"train/{composed}/1.png", "train/tea/1.png", f"val/{decomposed}/1.png")
    assert counts(read(), "val") == {composed: 1, "tea": 0}


def test_links_are_followed_and_loops_end():
    touch("a/1.png", "b/1.png"), make.picture("elsewhere/2.png")
    Path("root/a/more").symlink_to("../../elsewhere")
    Path("root/b/3.png").symlink_to("1.png")
    for name, target in [("a/up", ".."), ("a/here", "."), ("b/self", "self"), ("again", ".")]:
        Path("root", name).symlink_to(target)
    assert counts(read(val_fraction=0), "train") == {"a": 2, "b": 2}


@pytest.mark.parametrize("val", ["val", "valid", "Validation"])
def test_split_folders_share_one_class_list(val):
    touch("Train/a/1.png", "Train/b/1.png", "Train/c/1.png", f"{val}/c/1.png", "TEST/b/1.png")
    index = read()
    assert counts(index, "val") == {"a": 0, "b": 0, "c": 1}
    assert counts(index, "test") == {"a": 0, "b": 1, "c": 0}


def test_a_class_may_be_called_train():
    touch("train/1.png", "bus/1.png", "car/1.png")
    assert read(val_fraction=0).classes == ["bus", "car", "train"]


def test_val_root_is_the_validation_set():
    touch("a/1.png", "b/1.png"), make.picture("held/b/1.png")
    index = read(val_root="held")
    assert (counts(index, "train"), counts(index, "val")) == ({"a": 1, "b": 1}, {"a": 0, "b": 1})


def test_odd_but_usable_sets_get_warnings(caplog):
    touch(
        "train/cat/1.png",
        "train/Cat /1.png",
        "val/cat/1.png",
        "val/dog/1.png",
        "train/cat/a.txt",
        "train/cat/b.txt",
        "val/dog/c.pdf",
    )
    assert len(read()) == 4
    assert "only in val or test, so they cannot be learned: dog" in caplog.text
    assert "skipped 3 files that are not images: 2 .txt, 1 .pdf" in caplog.text
    assert "'Cat ' and 'cat'" in caplog.text


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["a/notes.txt"], {}, "holds no images"),
        (["1.png", "2.png"], {}, "in class folders"),
        (["a/1.png", "a/2.png"], {}, "only the class a"),
        (["a/1.png", "b/1.png"], {}, "too few samples"),
        (["a/1.png", "b/1.png"], {"num_folds": 3}, "2 samples to split, and 3 are needed"),
    ],
)
def test_unusable_sets_are_refused(names, options, message):
    touch(*names)
    with pytest.raises(UserError, match=message):
        read(**options)


def test_the_split_is_stratified_and_seeded(photos):
    assert counts(read(photos, val_fraction=0.3), "val") == {"blue": 3, "green": 3, "red": 3}
    first, again, other = (read(photos, split_seed=seed).rows("val").tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("grouped", [False, True])
def test_folds_hold_out_each_sample_once_and_keep_groups_whole(photos, grouped):
    rows = [
        f"{photos}/{name}/{n}.png,{name},{n // 2 if grouped else ''}"
        for name in make.COLOURS
        for n in range(10)
    ]
    Path("list.csv").write_text("\n".join(["path,label,group", *rows]))
    folds = [read("list.csv", num_folds=5, fold=fold) for fold in range(5)]
    assert sorted(row for index in folds for row in index.rows("val")) == list(range(30))
    for index in [*folds, read("list.csv")]:
        assert counts(index, "val") == {"blue": 2, "green": 2, "red": 2}
        assert not grouped or not set(index.groups[index.rows("val")]) & set(
            index.groups[index.rows("train")]
        )

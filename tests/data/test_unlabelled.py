"""Samples without labels, and targets of any structure."""

from pathlib import Path

import numpy as np
import pytest
import torch

from project import UserError
from project.data import DataModule, ImageData, Index, read_image, read_rows, resize
from project.data.loader import stack
from project.spec import DataSpec, InputSpec
from tests import make
from tests.run import cli

SMALL = InputSpec((8, 8))
PLAIN = "pytorch_lightning.demos.boring_classes.BoringModel"


def pictures(*names):
    for number, name in enumerate(names):
        make.picture(Path("root", name), (20 * number, 0, 0), seed=number)


def unlabelled(root="root", **options):
    return make.served(ImageData(root=root, label_kind="none", cache_dir="cache", **options), SMALL)


def splits_of(data):
    return {split: [data.index.name(row) for row in data.index.rows(split)] for split in ("train", "val")}


@pytest.mark.parametrize("cached", [False, True])
def test_any_folder_of_images_gives_batches_without_a_target(cached):
    pictures("0.png", "1.png", "a/2.png", "a/b/3.png", "c/4.png")
    data = unlabelled(cache_pixels=cached)
    make.fill_caches(data)
    assert (data.spec.classes, data.spec.label_kind) == ([], "none")
    assert data.start_lines() == {"Samples": "4 train, 1 val"}
    batch = next(iter(data.train_dataloader()))
    assert (batch["input"].shape, "target" in batch) == ((4, 3, 8, 8), False)


def test_split_folders_count_and_images_beside_them_are_named(caplog):
    pictures("train/0.png", "train/deep/1.png", "val/2.png", "cover.png")
    assert splits_of(unlabelled()) == {"train": ["train/0.png", "train/deep/1.png"], "val": ["val/2.png"]}
    assert "skipped 1 images beside the splits: cover.png" in caplog.text


@pytest.mark.parametrize(
    "text", ["path\n0.png\n1.png", "0.png\n1.png", "0.png 3\n1.png 4", "label,shot\n,0.png\ncat,1.png"]
)
def test_a_table_needs_only_paths(text):
    if text.startswith("0.png"):  # a list without a header has a reader of its own
        pytest.importorskip("project.data.sources.path_list")
    pictures("0.png", "1.png")
    Path("root/list.csv").write_text(text)
    data = unlabelled("root/list.csv", val_fraction=0)
    assert (splits_of(data)["train"], data.index.classes) == (["0.png", "1.png"], [])


def test_folds_hold_out_each_group_once():
    pictures(*(f"{n}.png" for n in range(6)))
    Path("root/list.csv").write_text("path,group\n" + "".join(f"{n}.png,{n // 2}\n" for n in range(6)))
    held_out = [splits_of(unlabelled("root/list.csv", num_folds=3, fold=fold))["val"] for fold in range(3)]
    assert sorted(held_out) == [["0.png", "1.png"], ["2.png", "3.png"], ["4.png", "5.png"]]


def test_what_needs_labels_is_refused():
    pictures("0.png", "1.png")
    with pytest.raises(UserError, match=r"data\.balanced needs classes"):
        unlabelled(balanced=True)
    with pytest.raises(UserError, match=r"Set --data\.label_kind class"):
        unlabelled().serve(DataSpec(["cat", "dog"]), SMALL)


def test_check_counts_them():
    pictures(*(f"{n}.png" for n in range(5)))
    said = cli(f"check --model {PLAIN} --data ImageData --data.root root --data.label_kind none")
    assert ["samples", "4", "1"] in [line.split() for line in said.out.splitlines()]


class Boxes(DataModule):
    def read(self, root):
        rows = [cells for _, cells in read_rows(root)]
        boxes = [np.array(cells[1:], np.float32).reshape(-1, 4) for cells in rows]
        return Index.of(root, [cells[0] for cells in rows], boxes=boxes)

    def load(self, row, training):
        pixels = read_image(self.index.path(row))
        return {"input": resize(pixels, (8, 8)), "target": {"boxes": self.index.columns["boxes"][row]}}


def test_an_index_without_labels_keeps_its_boxes_through_a_resume_and_on_the_device():
    pictures("0.png", "1.png", "2.png")
    lines = ["0.png", "1.png,1,1,1,1", "2.png,2,2,2,2,2,2,2,2"]
    Path("root/list.csv").write_text("\n".join(lines))
    state = make.served(Boxes("root/list.csv", val_fraction=0), SMALL).state_dict()
    Path("root/list.csv").write_text("\n".join(lines[::-1]))
    data = Boxes("root/list.csv", batch_size=2)
    data.load_state_dict(state)
    batches = list(make.served(data, SMALL).delivery.eval_loader("train"))
    assert data.spec.label_kind == "none"
    assert [[len(own["boxes"]) for own in batch["target"]] for batch in batches] == [[0, 1], [2]]
    assert data.transfer_batch_to_device(batches[1], torch.device("meta"), 0)["target"][0]["boxes"].is_meta


def test_a_class_attribute_says_so_too():
    class Plain(ImageData):
        label_kind = "none"

    pictures("0.png", "1.png")
    assert make.served(Plain(root="root"), SMALL).spec.label_kind == "none"


def test_no_cache_is_suggested_for_a_load_that_may_not_use_it():
    class Own(ImageData):
        load = Boxes.load

    assert "--data.cache_pixels true" in set(ImageData().loading_remedies()) - set(Own().loading_remedies())


def test_only_numbers_and_arrays_of_one_shape_are_stacked():
    samples = [
        {"n": n, "same": np.ones(2), "own": torch.ones(n), "dict": {"n": n}, "no": None} for n in (1, 2)
    ]
    batch = stack(samples, whole=True)
    assert (batch["n"].tolist(), batch["same"].shape) == ([1, 2], (2, 2))
    assert [len(own) for own in batch["own"]] == [1, 2]
    assert (batch["dict"], batch["no"]) == ([{"n": 1}, {"n": 2}], [None, None])


def test_beside_labels_a_dict_that_cannot_be_stacked_gets_a_remedy():
    with pytest.raises(UserError, match=r"under 'target'.*label_kind none"):
        stack([{"target": {"boxes": torch.ones(n, 4)}} for n in (1, 2)])


def test_a_column_needs_an_item_for_each_sample():
    with pytest.raises(UserError, match="2 names, but 1 points"):
        Index.of(Path(), ["a", "b"], points=np.ones((1, 2)))

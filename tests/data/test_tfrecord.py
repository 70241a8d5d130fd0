from pathlib import Path

import pytest

from project import UserError
from project.data import ImageData
from project.spec import InputSpec
from tests import make
from tests.parts import seen
from tests.run import fit


def served(**options):
    return make.served(ImageData(root="root", **options), InputSpec((8, 8)))


@pytest.mark.parametrize(
    "names", [("train-0-of-1", "validation-0-of-1"), ("x_train_0.tfrecord", "x_validation_0.tfrecord")]
)
def test_records_are_counted_exactly_and_keep_their_labels(names):
    make.shard(f"root/{names[0]}", [1, 2, 3, 1, 2]), make.shard(f"root/{names[1]}", [3, 1])
    Path("root/labels.txt").write_text("one\ntwo\nthree\n")
    with pytest.raises(UserError, match=r"data\.label_offset 1"):
        served()
    data = served(label_offset=1)
    assert (len(data.index.rows("train")), len(data.index.rows("val"))) == (5, 2)
    samples = [data.load(row, training=False) for row in range(7)]
    assert [data.spec.classes[s["target"]] for s in samples] == [
        "one",
        "two",
        "three",
        "one",
        "two",
        "three",
        "one",
    ]
    assert [int(s["input"][0, 0, 0]) for s in samples] == [60, 120, 180, 60, 120, 180, 60]


def test_shards_of_one_split_are_divided_and_train():
    make.shard("root/x_validation_0.tfrecord", [0, 1] * 10)
    Path("root/labels.txt").write_text("1:rose\n0:daisy\n")
    result = fit(
        "image", "root", "--data.num_workers 2 --trainer.callbacks+ tests.parts.Witness --pictures true"
    )
    assert "16 train, 4 val" in result.out
    assert "daisy, rose" in result.out
    assert len({row for rows in seen("run")["rows"] for row in rows}) == 16


@pytest.mark.parametrize(("damage", "readable"), [("content", 5), ("length", 3), ("cut", 3)])
def test_a_damaged_record_is_named_by_shard_and_offset(damage, readable):
    path = Path("root/train-0")
    offset, content = make.shard(path, [0, 1] * 3)[3], bytearray(path.read_bytes())
    content[offset + (1 if damage == "length" else 30)] ^= 0xFF
    path.write_bytes(content[: offset + 20] if damage == "cut" else content)
    with pytest.raises(UserError, match=f"train-0: the record at offset {offset} "):
        served()
    assert len(served(skip_unreadable=True).index) == readable


@pytest.mark.parametrize(
    "text", ["one two", "0:one 1:two", "1:one 2:two", "0:unused 1:one 2:two", "background one two"]
)
def test_labels_txt_may_count_either_way(text):
    make.shard("root/train-0", [1, 2] * 3)
    Path("root/labels.txt").write_text("\n".join(text.split()))
    data = served(label_offset=1)
    assert (data.spec.classes, data.index.labels[:2].tolist()) == (["one", "two"], [0, 1])

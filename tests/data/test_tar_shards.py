import gzip
import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from project import UserError
from project.data import ImageData
from project.data.sources.tar_shards import TarShards
from tests import make
from tests.run import assert_same_run, cli, fit, read_csv


def shard(path, members, format=tarfile.PAX_FORMAT):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w", format=format) as archive:
        for name, content in members.items():
            info, content = tarfile.TarInfo(name), content.encode() if isinstance(content, str) else content
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return Path(path)


def png(seed=0):
    return make.picture("draft/one.png", seed=seed).read_bytes()


def pairs(count, label=lambda number: str(number % 2), extension="cls"):
    return {k: v for n in range(count) for k, v in ((f"{n}.png", png(n)), (f"{n}.{extension}", label(n)))}


def read(root, **options):
    data = ImageData(root=str(root), cache_dir="cache", **options)
    index = data.as_kind(data.read(Path(root)))
    assert isinstance(data.source, TarShards)
    return data, index


def test_shards_train_to_the_same_weights_as_their_folders(photos):
    Path("shards").mkdir()
    Path("shards/classes.txt").write_text("\n".join(make.COLOURS))
    for number, name in enumerate(make.COLOURS):
        files = [(f"{name}/{n}", photos / name / f"{n}.png") for n in range(10)]
        members = {f"{key}.png": path.read_bytes() for key, path in files}
        shard(f"shards/{number}.tar", members | {f"{key}.cls": f"{number}\n" for key, _ in files})
    options = "--data.cache_pixels true --data.num_workers 2"
    assert_same_run(fit("image", photos, options, "folders").folder, fit("image", "shards", options).folder)


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_members_are_found_under_long_names_in_any_order_among_litter(format):
    key = f"./{'é' * 120}/a.b"
    members = {
        f"{key}.cls": "cat",
        "._x.png": "litter",
        "x.PNG": png(1),
        f"{key}.png": png(2),
        "x.cls": "dog",
    }
    data, index = read(shard("all.tar", members | {"x.txt": "a caption"}, format))
    assert [(index.label(row), data.source.open(index, row)) for row in range(2)] == [
        ("dog", png(1)),
        ("cat", png(2)),
    ]


@pytest.mark.parametrize(
    "names", ["set-train-00.tar val_0.tar test.tar", "train/0.tar validation/0.tar test/0.tar"]
)
def test_splits_come_from_names_and_unlabelled_test_images_can_be_predicted(trained, names):
    train, val, test = (f"root/{name}" for name in names.split())
    shard(train, pairs(4)), shard(val, pairs(2)), shard(test, {"a.png": png(), "b.png": png(), "b.cls": "-1"})
    assert read("root")[1].splits.tolist() == [0, 0, 0, 0, 1, 1]
    cli(f"predict --ckpt_path {trained('image')} --input {test}")
    assert [row["path"] for row in read_csv("predictions.csv")] == [f"{test}/{n}.png" for n in "ab"]


def test_json_holds_a_label_tags_or_numbers_and_the_refusal_names_the_setting():
    root = shard(
        "0.tar", pairs(2, lambda n: json.dumps({"things": ["sea bird", "dog"][:n], "x": n, "y": 0.5}), "json")
    )
    with pytest.raises(UserError, match=r"0.tar/0.png, 0.tar/1.png have no label.*--data.label_columns"):
        read(root)
    assert read(root, label_columns="x")[1].classes == ["0", "1"]
    tags = read(root, label_columns="things", label_kind="tags")[1]
    assert (tags.classes, tags.values.tolist()) == (["sea bird"], [[False], [True]])
    np.testing.assert_equal(
        read(root, label_columns=["y", "x"], label_kind="numbers")[1].values, [[0.5, 0], [0.5, 1]]
    )


@pytest.mark.parametrize(("key", "options"), [("group", {}), ("patient", {"group_column": "patient"})])
def test_json_holds_groups_and_splits(key, options):
    def about(number):
        return json.dumps({"label": "x", key: number // 2, "split": "val" if number == 2 else "train"})

    index = read(shard("0.tar", pairs(3, about, "json")), **options)[1]
    assert (index.groups.tolist(), index.splits.tolist()) == ([b"0", b"0", b"1"], [0, 0, 1])


@pytest.mark.parametrize("cells", [([0, 2], [1], []), ([1, 0, 1], [0, 1, 0], [0, 0, 0])])
def test_classes_txt_names_tags(cells):
    Path("classes.txt").write_text("sea bird\ndog\ncat\n")
    index = read(
        shard("0.tar", pairs(3, lambda n: json.dumps({"tags": cells[n]}), "json")), label_kind="tags"
    )[1]
    assert [index.label(row) for row in range(3)] == ["cat|sea bird", "dog", ""]


def test_marks_follow_the_rule_of_tables():
    root = shard("0.tar", pairs(2, lambda n: json.dumps({"a": 2 * n - 1, "b": ["unsure", True][n]}), "json"))
    index = read(root, label_kind="tags", label_columns=["a", "b"], tag_values={"unsure": True})[1]
    assert index.values.tolist() == [[False, True], [True, True]]
    assert read(root, label_kind="tags", label_columns="a")[1].classes == ["a"]


def test_a_key_ends_at_its_first_dot_unless_longer_names_pair():
    members = {"v1.0/0.input.png": png(), "v1.0/0.cls": "cat", "1.png": png(), "1.output.cls": "dog"}
    members |= {"a.1.png": png(), "a.1.cls": "hen", "a.2.png": png(), "a.2.cls": "fox"}
    index = read(shard("0.tar", members))[1]
    assert [index.label(row) for row in range(4)] == ["cat", "dog", "hen", "fox"]
    with pytest.raises(UserError, match="two images for the key 0"):
        read(shard("1.tar", {"0.input.png": png(), "0.mask.png": png(), "0.cls": "cat"}))


@pytest.mark.parametrize("damage", ["cut in an image", "cut between members", "bad header"])
def test_a_damaged_shard_is_named_and_its_whole_part_can_be_used(damage):
    root = shard("0.tar", pairs(6), tarfile.USTAR_FORMAT)
    with tarfile.open(root) as archive:
        place, content = archive.getmember("4.png").offset, root.read_bytes()
    end = {
        "cut in an image": content[place : place + 600],
        "cut between members": b"",
        "bad header": b"x" * 9999,
    }
    root.write_bytes(content[:place] + end[damage])
    with pytest.raises(UserError, match=r"0.tar is truncated or damaged.*--data.skip_unreadable true"):
        read(root)
    data, index = read(root, skip_unreadable=True)
    assert [data.source.open(index, row) for row in range(len(index))] == [png(n) for n in range(len(index))]
    assert len(index) in (3, 4)


def test_a_compressed_shard_is_refused_until_it_is_unzipped():
    content = shard("draft/0.tar", pairs(2)).read_bytes()
    Path("root").mkdir(), Path("root/0.tar.gz").write_bytes(gzip.compress(content))
    with pytest.raises(UserError, match="gunzip"):
        read("root")
    Path("root/0.tar.gz").rename("root/0.tar").write_bytes(content)
    assert len(read("root")[1]) == 2


def test_an_archive_beside_its_unpacked_folders_is_no_shard():
    shard(make.photos("root", 1) / "download.tar", pairs(2))
    assert ImageData().read(Path("root")).classes == list(make.COLOURS)

"""Loading from a cache by the batch, and filling one in bulk."""

import shutil
import time
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch

from project.data import DataModule, ImageData, VideoData
from project.data.encoder import Encoder
from project.data.gather import CachedArray, keep_resident
from project.data.store import Store
from project.nets.backbone import Backbone
from project.spec import InputSpec
from project.tasks.video import videos
from tests import make
from tests.parts import Plain, seen
from tests.run import WITNESS, assert_same_run, fit

FROZEN = "--model.freeze true --data.cache_features true --data.cache_dir cache"
CPU = torch.device("cpu")


@pytest.fixture
def entries():
    """Entry n holds n + 1 rows of the number n. Two writers have made them, and the last is missing."""
    store, keys = Store(Path("cache"), np.float32), np.array(list("abcde"), "S16")
    with store.writer() as even, store.writer() as odd:
        for number in range(4):
            (odd if number % 2 else even)(keys[number], number + np.arange(number + 1)[:, None] * [0, 0.125])
    return store.find(keys)


@pytest.mark.parametrize("resident", [False, True])
def test_items_are_taken_from_all_files(entries, resident, monkeypatch):
    monkeypatch.setattr("project.data.gather.CHUNK_BYTES", 24)
    array = CachedArray(entries, np.arange(1, 5), [2], np.arange(2, 6))
    if resident:
        array.keep_on(CPU)
        entries.maps.clear()
    assert array.take(np.array([3, 2, 1, 3]), np.array([3, 0, 1, 1])).tolist() == [
        [3, 3.375],
        [2, 2],
        [1, 1.125],
        [3, 3.125],
    ]
    assert [array.holds(np.array([1, place])) for place in (-1, 0, 3, 4)] == [False, False, True, False]


def test_a_gpu_gives_a_quarter_of_its_free_memory_and_may_still_refuse(entries, monkeypatch, caplog):
    def refuse(array, device):
        if array is arrays[1]:
            raise torch.OutOfMemoryError
        array.resident = torch.zeros(1)

    arrays, gpu = [CachedArray(entries, np.arange(4), [2]) for _ in "ab"], torch.device("cuda", 0)
    monkeypatch.setattr(CachedArray, "keep_on", refuse)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (252, 1000))
    caplog.set_level("INFO", "project")
    assert not keep_resident(arrays, gpu, None)
    assert not keep_resident(arrays, gpu, 1)
    assert caplog.messages == [
        "Cache       64 bytes are read from disk: data.resident_gb lets 63 bytes stay on cuda:0",
        "Cache       64 bytes are read from disk: they do not fit on cuda:0",
    ]
    assert arrays[0].resident is None


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("image", FROZEN),
        ("image", f"{FROZEN} --data.cache_views 2 --data.resident_gb 0"),
        ("image", "--data.cache_pixels true --data.augment null --data.cache_dir cache"),
        ("video", f"{FROZEN} --data.window 8"),
        ("video", f"{FROZEN} --data.window 100 --data.resident_gb 0"),
    ],
)
def test_a_run_loads_no_single_sample_and_equals_one_that_does(roots, monkeypatch, task, options):
    kind, options = {"image": ImageData, "video": VideoData}[task], f"{options} {WITNESS}"
    with monkeypatch.context() as patch:
        patch.setattr(kind, "load", None)
        patch.setattr("project.data.delivery.partial", lambda *_, **__: None)
        gathered = fit(task, roots[task], options, "gathered").folder
    monkeypatch.setattr(kind, "load_batch", DataModule.load_batch)
    assert_same_run(gathered, fit(task, roots[task], options).folder)
    torch.testing.assert_close(seen(gathered)["inputs"], seen("run")["inputs"], rtol=0, atol=0)


class Dimmed(ImageData):
    def load(self, row, training):
        return super().load(row, training) | {"input": torch.zeros(4)}


def test_a_subclass_keeps_its_own_load(photos):
    options = f"--data {__name__}.Dimmed --data.root {photos} --data.batch_size 4 --data.image_size 8"
    fit("image", None, f"{options} {FROZEN} --model.backbone tests.parts.Plain {WITNESS}")
    assert not torch.cat(seen("run")["inputs"]).any()


@pytest.mark.parametrize("options", [FROZEN, "--data.cache_pixels true --data.augment_on device"])
def test_a_batch_with_an_unreadable_image_gets_a_stand_in(options):
    root = make.photos("root")
    make.picture("root/red/bad.png").write_bytes(Path("root/red/0.png").read_bytes()[:80])
    fit("image", root, f"{options} --data.skip_unreadable true --data.val_fraction 0 {WITNESS}")
    assert [len(rows) for rows in seen("run")["rows"]] == ([4] * 7 + [3]) * 2
    assert "bad.png" in Path("run/unreadable.txt").read_text()


def test_pieces_of_any_length_are_encoded_in_full_batches_one_ahead():
    backbone, sizes = Backbone(Plain(), InputSpec((4, 4))), []
    pieces = [
        None if n is None else torch.randint(256, (n, 3, 4, 4)).byte() for n in (3, None, 11, 1, 2, None)
    ]
    expected = [np.zeros((0, 4)) if piece is None else backbone(piece).detach() for piece in pieces]
    encoder = Encoder(backbone, CPU)
    encoder.batch_size = 4
    backbone.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    results = [(tag, features, len(sizes)) for tag, features in encoder.stream(enumerate(pieces))]
    assert sizes == [4] * 5
    assert [(tag, started) for tag, _, started in results] == [(0, 2), (1, 2), (2, 5), (3, 5), (4, 5), (5, 5)]
    for (_, features, _), wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(features, wanted, atol=1e-6)


@pytest.mark.parametrize(
    ("device", "gigabytes", "size"), [("cpu", 0, 16), ("cuda", 4, 32), ("cuda", 80, 256)]
)
def test_the_batch_suits_the_device(monkeypatch, device, gigabytes, size):
    card = namedtuple("Card", "total_memory")(gigabytes * 10**9)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    assert Encoder(Backbone(Plain(), InputSpec((224, 224))), torch.device(device)).batch_size == size


@pytest.mark.parametrize(
    ("task", "options", "title", "size"),
    [("image", "--data.cache_pixels true", "pixels", "9.8 kB"), ("video", FROZEN, "features", "")],
)
def test_a_cache_that_will_not_fit_is_refused_before_it_starts(
    roots, monkeypatch, task, options, title, size
):
    usage = shutil.disk_usage(".")._replace(free=500)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    refusal = fit(task, roots[task], f"{options} --data.cache_dir cache", status=1).err
    assert f"The cached {title} need about {size}" in refusal  # 24 images of 12×10, and 6 of 8×8
    assert not Path("cache", title).exists()
    assert f"--data.cache_{title} false" in refusal
    fit(task, roots[task], f"{options} --data.cache_dir cache --data.cache_{title} false")


def test_writing_goes_on_while_a_commit_is_synced(monkeypatch):
    def sync(_):
        deadline = time.monotonic() + 5
        while not added and time.monotonic() < deadline:
            time.sleep(0.001)
        synced.append(bool(added))

    added, synced, store = [], [], Store(Path("cache"), np.int64)
    monkeypatch.setattr("project.data.store.COMMIT_SECONDS", -1)
    monkeypatch.setattr("os.fsync", sync)
    with store.writer() as add:
        added.append(add(b"a", np.ones(1)))
    assert all(synced)
    assert store.find(np.array([b"a"], "S16")).get(0) == 1


def test_timings_are_read_by_workers_and_a_bad_video_is_named(monkeypatch):
    def timing(path, *args):
        assert torch.utils.data.get_worker_info()
        return original(path, *args)

    original, table = videos.timing_of, make.timelines(".", count=4)
    Path("v2.mp4").write_text("nothing")
    expected = [original(Path(f"v{number}.mp4"), 1, None) for number in (0, 1, 3)]
    monkeypatch.setattr(videos, "timing_of", timing)
    monkeypatch.setattr(videos, "VIDEOS_PER_WORKER", 2)
    monkeypatch.setattr("project.data.delivery.available_cores", lambda _: 8)
    data = VideoData(root=str(table), skip_unreadable=True, cache_dir="cache")
    data.setup("fit")
    np.testing.assert_equal([data.timings.get(row) for row in (0, 1, 3)], expected)
    assert "v2.mp4" in data.unreadable[2]

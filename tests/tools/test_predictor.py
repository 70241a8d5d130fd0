import shutil
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from project import Predictor, UserError
from project.data import ImageData, read_image
from project.models import Task
from tests import make
from tests.run import checkpoint


@pytest.fixture
def eager_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def assert_threads_agree(call, inputs):
    alone = list(map(call, inputs))
    assert len({str(rows) for rows in alone}) > 2
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, inputs * 3)) == alone * 3


@pytest.mark.parametrize("form", [Path, lambda path: np.array(Image.open(path))], ids=["files", "arrays"])
def test_eight_threads_get_the_rows_that_one_gets(trained, photos, eager_threads, form):
    assert_threads_agree(Predictor(trained("image"), "cpu"), list(map(form, photos.glob("*/*"))))


def test_eight_threads_get_the_timelines_that_one_gets(trained, timelines, eager_threads):
    predictor = Predictor(trained("video"), "cpu")
    assert_threads_agree(predictor, sorted(timelines.parent.glob("*.mp4")))
    frames = [np.stack([make.flat(colour)] * count) for colour in make.COLOURS.values() for count in (6, 9)]
    assert_threads_agree(lambda array: predictor(array, fps=len(array) / 2), frames)


def test_eight_threads_get_the_masks_that_one_gets(trained, scenes, eager_threads):
    predictor = Predictor(trained("segmentation"), "cpu")
    assert_threads_agree(lambda path: predictor(path)[0]["mask"].tobytes(), list(scenes.glob("images/*")))


@pytest.mark.parametrize("task", ["image", "segmentation", "video"])
def test_inputs_in_memory_need_no_file(trained, photos, timelines, monkeypatch, task):
    predictor = Predictor(trained(task), "cpu")
    path = timelines.with_name("v0.mp4") if task == "video" else photos / "red/0.png"
    monkeypatch.setattr("tempfile.TemporaryDirectory", None)
    for sample in [path.read_bytes(), *([] if task == "video" else [Image.open(path), read_image(path)])]:
        assert [row | {"path": str(path)} for row in predictor(sample)] == predictor(path)
    with pytest.raises(UserError, match=r"^input 1"):
        predictor([path, b"damaged"])


def test_each_array_in_a_list_has_the_rate(trained, timelines):
    frames, path = np.stack([make.flat(0)] * 12), timelines.with_name("v0.mp4")
    rows = Predictor(trained("video"), "cpu")([frames, path, frames[:6]], fps=24)
    ends = {row["path"]: row["end"] for row in rows}
    assert (ends["input 0"], ends["input 2"]) == (0.5, 0.25)


class ReadsPaths(ImageData):
    def load(self, row, training):
        return {"input": read_image(self.index.path(row))[[2, 1, 0]]}


class WritesInputs(ImageData):
    def write_input(self, sample, stem):
        return super().write_input(sample[..., ::-1], stem)


@pytest.mark.parametrize("kind", [ReadsPaths, WritesInputs])
def test_a_subclass_that_needs_a_file_gets_one(trained, kind):
    predictor, red = Predictor(trained("image"), "cpu"), make.flat(make.COLOURS["red"], 8, 8)
    expected = predictor([red[..., ::-1], red])
    predictor.data = kind()
    assert predictor([red, red[..., ::-1]]) == [pytest.approx(row, abs=1e-5) for row in expected]


def test_two_streams_can_take_turns(trained, photos):
    predictor = Predictor(trained("image"), "cpu")
    folders = [photos / "red", photos / "blue"]
    taken = zip(*map(predictor.stream, folders), strict=True)
    assert [list(rows) for rows in zip(*taken, strict=True)] == list(map(predictor, folders))


def test_frames_last_as_long_as_their_rate_says(trained, caplog):
    predictor, frames = Predictor(trained("video"), "cpu"), np.stack([make.flat(make.COLOURS["red"])] * 48)
    assert predictor(frames, fps=24)[-1]["end"] == pytest.approx(2)
    assert not caplog.messages
    assert predictor(frames)[-1]["end"] == pytest.approx(48 / 5)
    assert "fps=" in caplog.text


def test_a_rate_is_refused_where_it_would_do_nothing(trained, photos):
    with pytest.raises(UserError, match="fps is for"):
        Predictor(trained("image"), "cpu")(make.flat(0), fps=24)


def test_archives_tables_and_files_can_be_mixed(trained, photos):
    pytest.importorskip("project.data.sources.tar_shards")
    shutil.copy(photos / "red/0.png", "a.png")
    Path("list.csv").write_text("path\na.png\n")
    with tarfile.open("one.tar", "w") as archive:
        archive.add(photos / "blue/0.png", "0.png")
    predictor, inputs = Predictor(trained("image"), "cpu"), ["one.tar", "a.png", "list.csv", "one.tar"]
    assert predictor(inputs) == [row for path in inputs for row in predictor(path)]


def test_the_callers_random_numbers_are_left_alone(trained, photos):
    run = trained("image")
    before = torch.get_rng_state()
    Predictor(run, "cpu")(photos / "red")
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("opening", [Predictor, Task.load_from_checkpoint])
def test_trust_admits_the_objects_that_it_is_asked_for(trained, opening):
    torch.save(checkpoint(trained("image")) | {"notes": Path("a")}, "own.ckpt")
    with pytest.raises(UserError, match=r"trust=\['pathlib'\]"):
        opening("own.ckpt", "cpu")
    assert opening("own.ckpt", "cpu", trust=["pathlib"])

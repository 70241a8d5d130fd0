import copy
from fractions import Fraction
from pathlib import Path

import av
import av.filter
import numpy as np
import pytest
import torch
from PIL import Image
from pytorch_lightning.plugins import HalfPrecision

from project import UserError
from project.core.seeds import reseed
from project.data import Augment, VideoData
from project.data.encoder import Encoder
from project.nets import Backbone
from project.spec import BLANK, DataSpec, InputSpec
from project.tasks.video.decoding import read_frames, read_timing
from project.tasks.video.steps import Steps
from tests import make
from tests.parts import Plain

SPEC = InputSpec((8, 8), fps=4)


def frames_at(path, times):
    return list(read_frames(Path(path), read_timing(Path(path)), np.array(times, float), lambda *size: size))


def numbers(frames):
    return [round(float(np.mean(np.asarray(frame))) / 8) for frame in frames]


def sampled(path, spec=SPEC):
    return numbers(frame for piece in Steps(Path(path), read_timing(Path(path)), spec) for frame in piece)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {}),
        ("a.MOV", {}),
        ("a.avi", {"codec": "mpeg4"}),
        ("b_frames.avi", {}),
        ("packed.avi", {"codec": "mpeg4", "options": {"bf": "2"}}),
        ("a.mkv", {}),
        ("a.webm", {"codec": "libvpx-vp9"}),
        ("a.ts", {}),
        ("ten_bits.mp4", {"pixels": "yuv420p10le"}),
        ("no_count.mkv", {"live": "1"}),
        ("late_start.mp4", {"stamps": range(7000, 9000, 100)}),
        ("late_start.mkv", {"stamps": range(7000, 9000, 100)}),
    ],
)
def test_frames_are_chosen_by_time(name, options):
    path = make.video(name, make.numbered_frames(20), **options)
    assert sampled(path) == [0, 2, 5, 7, 10, 12, 15, 17]  # on screen at 0, 0.25, ... 1.75 s


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_variable_rate(name):
    path = make.video(name, make.numbered_frames(6), stamps=[0, 100, 200, 1000, 1240, 1260])
    assert sampled(path) == [0, 2, 2, 2, 3, 4]


def test_odd_sizes_and_one_frame():
    path = make.video("a.mp4", [make.flat(80, 17, 23)], pixels="yuv444p")
    assert frames_at(path, [0])[0].shape == (17, 23, 3)
    (clips,) = Steps(path, read_timing(path), InputSpec((8, 8), fps=4, clip_frames=5))
    assert (clips.shape, numbers(clips)) == ((1, 3, 5, 8, 8), [10])


# Each matrix, with the filters that the ffmpeg program applies for it.
DISPLAYS = {
    (1, 0, 0, 1): "null",
    (-1, 0, 0, 1): "hflip",
    (1, 0, 0, -1): "vflip",
    (-1, 0, 0, -1): "hflip vflip",
    (0, 1, -1, 0): "transpose=clock",
    (0, -1, 1, 0): "transpose=cclock",
    (0, 1, 1, 0): "transpose=cclock_flip",
    (0, -1, -1, 0): "transpose=clock_flip",
    (0, 0, 0, 0): "null",
}


def filtered(pixels, filters):
    graph = av.filter.Graph()
    source = graph.add_buffer(
        width=pixels.shape[1], height=len(pixels), format="rgb24", time_base=Fraction(1)
    )
    # PyAV 17 misreads a flipped frame's rows unless they are copied.
    steps = [graph.add(*step.split("=")) for step in [*filters.split(), "copy"]]
    graph.link_nodes(source, *steps, graph.add("buffersink")).configure()
    graph.push(av.VideoFrame.from_ndarray(pixels, format="rgb24"))
    return graph.pull().to_ndarray(format="rgb24")


@pytest.mark.parametrize("matrix", DISPLAYS, ids=str)
def test_a_frame_is_turned_and_mirrored_as_a_player_shows_it(matrix):
    stored = make.flat(0, 32, 48)
    stored[:16, :16] = 255
    make.set_display_matrix(make.video("a.mp4", [stored] * 3), *matrix)
    expected = filtered(stored, DISPLAYS[matrix])
    for frame in frames_at("a.mp4", [0, 0.2]):
        assert frame.shape == expected.shape
        assert np.abs(frame.astype(int) - expected).mean() < 3


def test_tags_that_are_not_utf8_do_no_harm():
    path = make.video("a.mkv", make.numbered_frames(20), title="cafe!")
    content = path.read_bytes()
    assert content.count(b"cafe!") == 2  # the file's and the stream's
    path.write_bytes(content.replace(b"cafe!", b"caf\xe9!"))
    assert sampled(path) == [0, 2, 5, 7, 10, 12, 15, 17]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_seeking_finds_every_frame(name):
    path = make.video(
        name, make.numbered_frames(30), options={"g": "5", "bf": "2", "x264-params": "open-gop=1"}
    )
    assert [numbers(frames_at(path, [n / 10]))[0] for n in range(30)] == list(range(30))


@pytest.mark.parametrize("settings", ["bframes=0", "bframes=3", "open-gop=1", "intra-refresh=1:bframes=0"])
def test_skipping_unwanted_packets_changes_no_pixel(settings):
    noise = np.random.default_rng(0).integers(256, size=(12, 40, 3), dtype=np.uint8).repeat(4, 0).repeat(4, 1)
    frames = [np.ascontiguousarray(noise[:, n : n + 96]) for n in range(60)]
    path = make.video("a.mp4", frames, options={"g": "8", "x264-params": settings})
    with av.open("a.mp4") as container:
        expected = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    for chosen in ([1, 2, 11, 40, 41, 59], [26, 33, 55]):
        assert np.array_equal(frames_at(path, np.divide(chosen, 10)), [expected[n] for n in chosen])


def test_public_files_are_the_same_read_through_or_sought_into(real_data):
    paths = [p for p in (real_data / "formats").rglob("*") if p.suffix in (".mp4", ".mkv", ".webm", ".avi")]
    assert len(paths) > 10
    for path in paths:
        times = read_timing(path)[:-1, 0]
        chosen = sorted({0, len(times) // 3, len(times) * 4 // 5, len(times) - 1})
        with av.open(str(path)) as container:
            reference = list(container.decode(container.streams.best("video")))
        assert len(reference) == len(times), path
        for number, frame in zip(chosen, frames_at(path, times[chosen]), strict=True):
            upright = np.rot90(
                reference[number].to_ndarray(format="rgb24"), round(reference[number].rotation / 90)
            )
            assert np.array_equal(frames_at(path, times[[number]])[0], frame), (path, number)
            assert upright.shape != frame.shape or np.array_equal(upright, frame), (path, number)


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mp4", {}), ("front.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {"codec": "mpeg4"})],
)
def test_a_truncated_video_is_named(name, options):
    noise = np.random.default_rng(0).integers(256, size=(40, 32, 32, 3), dtype=np.uint8)
    path = make.video(name, list(noise), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(UserError, match=f"{name}.*truncated"):
        sampled(path)


def test_audio_only_is_named():
    with av.open("song.mp4", "w") as container:
        stream = container.add_stream("aac", rate=8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 1024), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode()])
    with pytest.raises(UserError, match=r"song\.mp4.*only audio"):
        sampled("song.mp4")


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile real.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nreal.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_opens_no_other_file(text):
    make.video("real.ts", make.numbered_frames(20))
    Path("list.mp4").write_text(text)
    with pytest.raises(UserError, match="not a video"):
        sampled("list.mp4")


def timeline(rows, **options):
    make.video("a.mp4", make.numbered_frames(30))
    Path("list.csv").write_text("path,start,end,label\n" + "".join(f"a.mp4,{row}\n" for row in rows.split()))
    return make.served(VideoData(root="list.csv", val_fraction=0, **options), InputSpec((8, 8), fps=5))


def letters(data, target):
    return "".join("_" if label == BLANK else data.spec.classes[label] for label in target.tolist())


@pytest.mark.parametrize(("background", "expected"), [(None, "aabbcaa___bbbbb"), ("z", "aabbcaazzzbbbbb")])
def test_gaps_overlaps_and_late_ends(caplog, background, expected):
    data = timeline("0.4,0.8,b 0,1.4,a 0.4,1.0,c 2,9,b", background=background)
    data.train_rows()
    assert letters(data, data.load(0, training=False)["target"]) == expected
    (warning,) = caplog.messages
    assert [part.rpartition(": ")[2] for part in warning.split("; ")] == ["1", "2", "1."]


def test_a_duration_keeps_its_digits_and_no_float64_goes_to_the_device():
    data = timeline("0,1,a 1,3,b")
    make.video("a.mp4", make.numbered_frames(2), fps=10)
    data.probe("fit")
    batch = HalfPrecision("bf16-true").convert_input(next(iter(data.delivery.eval_loader("train"))))
    assert batch["duration"].tolist() == [0.2]
    moved = data.transfer_batch_to_device(
        next(iter(data.delivery.eval_loader("train"))), torch.device("meta"), 0
    )
    assert torch.float64 not in [value.dtype for value in moved.values() if isinstance(value, torch.Tensor)]


def test_a_background_with_a_no_break_space_is_the_tables_class():
    make.video("a.mp4", make.numbered_frames(30))
    Path("list.csv").write_text("path,start,end,label\na.mp4,0,1,at rest\na.mp4,1,2,b")
    data = make.served(VideoData(root="list.csv", val_fraction=0, background="at\u00a0rest"), SPEC)
    assert (data.spec.classes, data.spec.background) == (["at rest", "b"], 0)


def test_a_long_video_trains_in_windows_whose_frames_match_their_labels():
    data, starts = timeline("0,1.4,a 1.4,3,b", window=4), set()
    assert len(data.train_rows()) == 4
    for seed in range(20):
        reseed(seed)
        sample = data.load(0, training=True)
        frames = numbers(sample["input"])
        assert frames == list(range(frames[0], frames[0] + 8, 2))
        assert letters(data, sample["target"]) == "".join("a" if n < 14 else "b" for n in frames)
        starts.add(frames[0])
    assert len(starts) > 5


def test_all_frames_of_a_clip_get_the_same_augmentation():
    still = np.array(Image.open(make.picture("still.png", size=(32, 32))))
    for name in "ab":
        make.video(f"root/{name}/1.mkv", [still] * 10, codec="ffv1", pixels="bgr0")
    augment = Augment(color_jitter=0.5, trivial_augment=True)
    data = make.served(VideoData(root="root", val_fraction=0, augment=augment), SPEC)
    first, second = ((reseed(seed), data.load(0, training=True))[1]["input"] for seed in (0, 1))
    assert all(frame.equal(first[0]) for frame in first)
    assert not first.equal(second)


def test_a_folder_of_frames_is_a_video():
    for name in "ab":
        Path(f"root/{name}/take1").mkdir(parents=True)
        for number, frame in enumerate(make.numbered_frames(12)):
            Image.fromarray(frame).save(f"root/{name}/take1/frame{number}.png")
    data = make.served(VideoData(root="root", val_fraction=0, frame_rate=12), SPEC)
    assert numbers(data.load(1, training=False)["input"]) == [0, 3, 6, 9]


def test_times_need_the_rate_of_a_frame_folder():
    make.picture("take/1.png")
    Path("list.csv").write_text("path,start,end,label\ntake,0,1,a\ntake,1,2,b")
    with pytest.raises(UserError, match=r"data\.frame_rate"):
        VideoData(root="list.csv", val_fraction=0).setup("fit")


def test_doubtful_layouts_get_a_warning(caplog):
    make.video("a.mp4", make.numbered_frames(2)), make.picture("thumbnails/1.png")
    Path("list.csv").write_text("path,start_ms,end_ms,label\na.mp4,0,1,a\nthumbnails,0,1,b")
    VideoData(root="list.csv", val_fraction=0).setup("fit")
    assert "'start_ms' is ignored" in caplog.text
    assert "count as videos: thumbnails" in caplog.text


def test_a_damaged_first_array_can_be_skipped():
    for name in ("a/1", "a/2", "b/1"):
        Path("root", name).parent.mkdir(parents=True, exist_ok=True)
        np.save(f"root/{name}.npy", np.ones((3, 5)))
    Path("root/a/1.npy").write_text("damaged")
    data = make.served(VideoData(root="root", val_fraction=0, skip_unreadable=True), SPEC)
    assert (data.spec.channels, list(data.unreadable)) == (5, [0])


@pytest.mark.parametrize("cached", [False, True])
def test_videos_without_labels_give_batches_without_a_target(cached):
    for name, count in (("a", 4), ("deep/b", 8)):
        make.video(f"root/{name}.mp4", make.numbered_frames(count), 8)
    data = VideoData(root="root", label_kind="none", val_fraction=0, cache_dir="cache")
    make.served(data, spec := InputSpec((8, 8), fps=8))
    make.fill_caches(data, Encoder(Backbone(Plain(), spec), torch.device("cpu")) if cached else None)
    (batch,) = data.train_dataloader()
    assert batch["input"].shape == ((2, 8, 4) if cached else (2, 8, 3, 8, 8))
    assert (sorted(batch["length"].tolist()), "target" in batch) == ([4, 8], False)


def test_a_copy_that_is_given_other_videos_leaves_the_original_alone():
    np.save("short.npy", np.ones((2, 3))), np.save("long.npy", np.ones((5, 3)))
    data = VideoData()
    data.use_inputs("short.npy")
    data.serve(DataSpec(["a", "b"], channels=3, encoded=True), InputSpec(fps=1))
    assert data.load(0, training=False)["length"] == 2
    (other := copy.copy(data)).use_inputs("long.npy")
    assert [own.load(0, training=False)["length"] for own in (other, data)] == [5, 2]

"""HDR, pixels that are not square, and what a folder of frames may hold."""

from fractions import Fraction
from itertools import product
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from project import UserError
from project.data import VideoData
from project.spec import InputSpec
from project.tasks.video.decoding import read_frames, read_timing
from project.tasks.video.steps import timing_of
from tests import make

PQ, HLG, BT2020 = 16, 18, 9
SRGB_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
LUMA = np.array([0.2627, 0.6780, 0.0593])


def first_frame(path, size=lambda *size: size):
    return next(read_frames(Path(path), read_timing(Path(path)), np.zeros(1), size))


def hdr_signal(colour, transfer):
    """BT.2100's way from a display's light to the signal, with white at 203 cd/m²."""
    light = 203 * SRGB_TO_BT2020 @ ((np.divide(colour, 255) + 0.055) / 1.055) ** 2.4
    if transfer == PQ:
        power = (light / 10000) ** (2610 / 16384)
        return ((3424 + 77216 * power) / (4096 + 76544 * power)) ** (2523 / 32)
    scene = light / 1000 * (LUMA @ light / 1000) ** (1 / 1.2 - 1)
    bright = 0.17883277 * np.log((12 * scene - 0.28466892).clip(min=1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)


def write_flat_video(path, signal=(0.5, 0.5, 0.5), **settings):
    luma = LUMA @ np.asarray(signal)
    chroma = (signal[2] - luma) / 1.8814, (signal[0] - luma) / 1.4746
    frame = av.VideoFrame(32, 32, "yuv420p10le")
    for plane, level in zip(frame.planes, [64 + 876 * luma, *(512 + 896 * np.array(chroma))], strict=True):
        np.frombuffer(plane, "<u2")[:] = round(level)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 10, {"qp": "0"}, width=32, height=32, pix_fmt="yuv420p10le")
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        container.mux(stream.encode(frame) + stream.encode())


def shown(signal, transfer):
    write_flat_video("a.mov", signal, color_trc=transfer, color_primaries=BT2020, colorspace=BT2020)
    return first_frame("a.mov", lambda *_: (16, 16)).astype(int)


@pytest.mark.parametrize("transfer", [PQ, HLG])
@pytest.mark.parametrize("colour", [(200, 60, 60), (70, 140, 230), (30, 30, 30)])
def test_hdr_comes_out_in_srgb(colour, transfer):
    assert np.abs(shown(hdr_signal(colour, transfer), transfer) - colour).max() <= 4


@pytest.mark.parametrize(("transfer", "white"), [(PQ, 0.58), (HLG, 0.75)])  # BT.2408's signal levels
def test_hdr_is_white_from_its_reference_white_on(transfer, white):
    assert shown([0.9 * white] * 3, transfer).max() < 225
    assert shown([white] * 3, transfer).min() >= 251
    assert shown([1] * 3, transfer).min() >= 251


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_anamorphic_video_has_its_display_proportions(name):
    write_flat_video(name, sample_aspect_ratio=Fraction(3, 2))
    assert first_frame(name).shape == (32, 48, 3)


def frames_in(folder, *patterns):
    Path(folder).mkdir(exist_ok=True)
    for pattern in patterns:
        for number in range(8, 12):
            Path(folder, pattern.format(n=number, later=number + 4, hash=hash((number, 1)) % 2**48)).touch()
    return len(timing_of(Path(folder), 1, None)) - 1


@pytest.mark.parametrize(
    ("one", "other", "named"),
    [
        ("left_{n}.png", "right_{n}.png", r"left_\* \(4\), right_\*"),
        ("{n:06}.color.png", "{n:06}.depth.png", "color.*depth"),
        ("{n}.jpg", "{n}.png", "jpg.*png"),
        ("cam0_{n}.png", "cam1_{n}.png", "cam0.*cam1"),
        ("rgb-1305.{n:03}1.png", "depth-1305.{n:03}7.png", "depth.*rgb"),
        ("flow_x_{n}.jpg", "flow_y_{n}.jpg", "flow_x.*flow_y"),
        ("left ({n}).jpg", "right ({n}).jpg", "left.*right"),
    ],
)
def test_two_series_are_named_and_each_is_read_alone(one, other, named):
    with pytest.raises(UserError, match=f"both holds 2 series.*{named}.*a folder of its own"):
        frames_in("both", one, other)
    assert frames_in("one", one) == frames_in("other", other) == 4


@pytest.mark.parametrize(
    ("patterns", "count"),
    [
        (["frame {n}.png", "frame {n} (1).png", "frame {n} - Copy.png"], 12),
        (["2024-05-01T09-59-{n:02}.jpg", "2024-05-01T10-00-{n:02}.jpg"], 8),
        (["{n}.jpg", "{later}.PNG", "cover.jpg"], 9),
        (["{n}_walk.jpg", "{later}_run.jpg"], 8),
        (["{n}_jpg.rf.{hash:012x}.jpg"], 4),
        (["img_{n:05}.jpg", "flow_x_{n:05}.jpg", "flow_y_{n:05}.jpg"], 4),
    ],
)
def test_one_series_has_many_spellings(patterns, count):
    assert frames_in("take", *patterns) == count


@pytest.mark.parametrize(
    ("patterns", "warns"),
    [
        (["{n:04}_0", "{n:04}_1"], True),
        (["take7_0_{n}", "take7_1_{n}"], True),
        (["take7_{n}"], False),
        (["{n}_{later}"], False),
        (["0_{n}", "1_{later}"], False),
        (["{n} (1)", "{n} (2)"], False),
    ],
)
def test_series_that_differ_in_a_bare_number_get_a_warning(patterns, warns, caplog):
    for label, pattern, n in product("ab", patterns, range(6)):
        make.picture(f"root/{label}/take/{pattern.format(n=n, later=n + 6)}.png", size=(8, 8))
    VideoData(root="root", val_fraction=0).setup("fit")
    assert caplog.text.count("also fit 2 series of 6 frames") == warns


def test_the_white_level_reaches_frame_folders_and_their_strips(caplog):
    frame = np.full((8, 8), 1000, np.uint16)
    for name in "ab":
        Path(f"root/{name}/take").mkdir(parents=True)
        Image.fromarray(frame).save(f"root/{name}/take/1.png")
    for level, grey in ((None, 4), (1023, 249)):
        data = make.served(
            VideoData(root="root", val_fraction=0, white_level=level), InputSpec((8, 8), fps=1)
        )
        assert data.load(0, training=False)["input"].max() == data.strip(0).max() == grey
    assert caplog.text.count("--data.white_level 1023") == 1
    given = data.write_input(frame[None, ..., None], Path("input"))
    assert Image.open(given / "0.ppm").getpixel((0, 0)) == (249, 249, 249)

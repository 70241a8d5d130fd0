import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import torch
from PIL import Image, ImageOps
from timm.data import create_transform

from project import UserError
from project.core.seeds import reseed
from project.data import Augment, ImageData, images
from project.spec import InputSpec
from project.tasks.image.drafts import draft
from project.tasks.video.steps import Steps
from tests import make
from tests.turned import STORED, UPRIGHT, save_turned


def decoded(path):
    with images.open_image(Path(path)) as picture:
        return np.array(picture.rgb()).astype(int)


def assert_alike(found, expected, tolerance=6):
    assert found.shape == expected.shape
    assert np.abs(found - expected).mean() <= tolerance


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_comes_out_upright(orientation, suffix):
    save_turned(f"a.{suffix}", UPRIGHT, orientation)
    assert_alike(decoded(f"a.{suffix}"), UPRIGHT, 8)


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.jpg", "CMYK", {"quality": 95}),
        ("a.jpg", "RGB", {"progressive": True, "quality": 95}),
        ("a.tif", "CMYK", {}),
        ("a.png", "RGBA", {}),
        ("a.png", "P", {}),
        ("a.gif", "P", {}),
        ("a.bmp", "RGB", {}),
        ("a.webp", "RGB", {"lossless": True}),
        ("a.mpo", "RGB", {"save_all": True, "append_images": [Image.new("RGB", (48, 32))], "quality": 95}),
        ("really_png.jpg", "RGB", {"format": "PNG"}),
    ],
)
def test_formats_and_modes(name, mode, options):
    image = Image.fromarray(UPRIGHT)
    (image.quantize() if mode == "P" else image.convert(mode)).save(name, **options)
    assert_alike(decoded(name), UPRIGHT)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_sixteen_bits_are_scaled(name):
    Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16)).save(name)
    assert decoded(name).tolist() == [[[0] * 3, [100] * 3, [255] * 3]]


def test_grey_is_grey_and_clear_is_white():
    Image.new("L", (1, 1), 77).save("grey.png"), Image.new("RGBA", (1, 1), (9, 9, 9, 0)).save("clear.png")
    assert (decoded("grey.png").tolist(), decoded("clear.png").tolist()) == ([[[77] * 3]], [[[255] * 3]])


def test_heic_is_read_through_its_extra(monkeypatch):
    make.photos("root", count=2)
    pillow_heif.from_pillow(Image.fromarray(UPRIGHT)).save("root/red/a.HEIC", quality=95)
    assert_alike(decoded("root/red/a.HEIC"), UPRIGHT)
    images.enable_heic.cache_clear()
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UserError, match=r'pip install -e "\.\[heic\]"'):
        ImageData(root="root").setup("fit")


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp"])
@pytest.mark.parametrize(
    ("share", "message"), [(0, "empty"), (0.002, "cannot be read|not an image"), (0.7, "cannot be read")]
)
def test_a_cut_file_is_named(suffix, share, message):
    path = make.picture(f"a.{suffix}", size=(80, 80))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(UserError, match=f"a.{suffix}.*({message})"):
        decoded(path)


@pytest.mark.filterwarnings("error")
def test_too_many_pixels_are_refused_from_the_header():
    content = bytearray(make.picture("a.png").read_bytes())
    content[16:24] = struct.pack(">II", 20_000, 20_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    Path("a.png").write_bytes(content)
    with pytest.raises(UserError, match="more than 250,000,000 pixels"):
        decoded("a.png")


@pytest.mark.parametrize("size", [(333, 250), (97, 401), (64, 64), (1, 1)])
def test_evaluation_is_timms_preprocessing(size):
    image = Image.open(make.picture("a.png", size=size))
    reference = create_transform(64, crop_pct=0.95, interpolation="bicubic", normalize=False)(image)
    assert images.evaluation_view(image, InputSpec((64, 64), 0.95, "bicubic")).equal(reference)


def test_the_whole_picture_can_be_resized():
    view = images.evaluation_view(Image.fromarray(UPRIGHT), InputSpec((16, 12), crop=None))
    assert view[:, 0, 0].tolist() == [250, 0, 0]
    assert view[:, -1, -1].tolist() == [250, 250, 250]


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (640, 480)])
def test_training_views_have_the_models_size_and_follow_their_seed(size):
    make.picture("root/a/1.jpg", size=size), make.picture("root/b/1.jpg")
    augment = Augment(color_jitter=0.4, trivial_augment=True)
    data = make.served(ImageData(root="root", val_fraction=0, augment=augment), InputSpec((20, 30)))
    first, again, other = ((reseed(seed), data.pixels(0, training=True))[1] for seed in (1, 1, 2))
    assert (first.shape, first.dtype) == ((3, 20, 30), torch.uint8)
    assert first.equal(again)
    assert not first.equal(other)


@pytest.mark.parametrize("orientation", [1, 6])
def test_decoding_at_reduced_size_keeps_the_crop(orientation):
    large = UPRIGHT.repeat(20, 0).repeat(20, 1)
    for name in ("a/1.jpg", "b/1.png"):
        Path("root", name).parent.mkdir(parents=True)
        save_turned(f"root/{name}", large, orientation)
    data = make.served(ImageData(root="root", val_fraction=0, augment=Augment()), InputSpec((32, 32)))
    for seed in range(5):
        reduced, full = (
            (reseed(seed), data.pixels(row, training=True))[1].numpy().astype(int) for row in (0, 1)
        )
        assert_alike(reduced, full)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_crop_from_the_top_rows_is_exact_and_still_notices_a_cut_file(options):
    path = make.picture("a.jpg", size=(100, 200), **options)
    with images.open_image(path) as one, images.open_image(path) as other:
        assert np.array_equal(draft(one, 1, (0.2, 0.1, 0.9, 0.4)), draft(other, 1).crop((20, 20, 90, 80)))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 4])
    with pytest.raises(UserError, match="truncated"), images.open_image(path) as cut:
        draft(cut, 1, (0.2, 0.1, 0.9, 0.4))


def test_public_files_decode_to_the_right_picture(real_data):
    formats = real_data / "formats"
    for path in formats.rglob("*"):
        if path.suffix in images.IMAGES.suffixes:
            assert decoded(path).shape[:2] == ImageOps.exif_transpose(Image.open(path)).size[::-1]
    for number in range(9):
        assert_alike(
            decoded(formats / f"exif/Landscape_{number}.jpg"), decoded(formats / "exif/Landscape_1.jpg")
        )
    assert_alike(
        decoded(formats / "pillow/pil_sample_cmyk.jpg"), decoded(formats / "pillow/pil_sample_rgb.jpg"), 25
    )
    for name in ("pngsuite/basn0g16.png", "torchcodec/grayscale_16bit.png", "pillow/16bit.cropped.tif"):
        assert_alike(decoded(formats / name)[..., 0], np.array(Image.open(formats / name)) / 257, 0.5)


@pytest.mark.parametrize("size", [(333, 250), (97, 400), (70, 64)])
@pytest.mark.parametrize("crop", [0.9, 1.0])
@pytest.mark.parametrize("mode", ["squash", "border"])
def test_other_crop_modes_are_timms_too(size, crop, mode):
    image = Image.open(make.picture("a.png", size=size))
    expected = create_transform(64, crop_pct=crop, crop_mode=mode, interpolation="bicubic", normalize=False)
    spec = InputSpec((64, 64), crop, "bicubic", crop_mode=mode)
    assert images.evaluation_view(image, spec).equal(expected(image))


@pytest.mark.parametrize("mode", ["squash", "border"])
def test_frames_are_fitted_as_pictures_are(mode):
    Path("frames").mkdir()
    Image.fromarray(UPRIGHT).save("frames/0.png")
    steps = Steps(Path("frames"), np.array([[0.0], [1.0]]), InputSpec((20, 20), 0.9, fps=1, crop_mode=mode))
    expected = create_transform(20, crop_pct=0.9, crop_mode=mode, interpolation="bilinear", normalize=False)
    assert_alike(next(iter(steps))[0].int().numpy(), expected(Image.fromarray(UPRIGHT)).int().numpy(), 1)


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("a.tif", np.int32([0, 100, 255]), [0, 100, 255]),
        ("a.tif", np.int32([0, 25700, 65535]), [0, 100, 255]),
        ("a.tif", np.uint16([0, 100, 255]), [0, 0, 1]),
        ("a.pgm", np.uint16([0, 100, 255]), [0, 0, 1]),
    ],
)
def test_only_32_bits_are_scaled_by_their_values(name, values, expected):
    Image.fromarray(values[None]).save(name)
    assert decoded(name)[0, :, 0].tolist() == expected


@pytest.mark.parametrize(
    ("values", "grey"), [(np.int32([100, 255]), 100), (np.int32([255, 65535]), 1), (np.float32([1, 255]), 1)]
)
def test_a_training_crop_is_as_bright_as_in_the_whole_picture(values, grey):
    Image.fromarray(values[None]).save("a.tif")
    with images.open_image(Path("a.tif")) as picture:
        assert np.array(draft(picture, 1, (0, 0, 0.5, 1))).tolist() == [[[grey] * 3]]


def test_a_scan_is_named_whatever_its_extension():
    Path("a.png").write_bytes(bytes(128) + b"DICM")
    with pytest.raises(UserError, match=r"^a\.png holds DICOM"):
        decoded("a.png")

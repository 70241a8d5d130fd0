"""Images with more than eight bits, more bands than three, or more pages than one."""

import re
import struct
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from project import UserError
from project.core.roles import arguments_with
from project.data import Augment, ImageData
from project.data.images import open_image, write_image
from project.data.survey import survey_pixels
from project.spec import InputSpec
from tests import make

TWELVE_BITS = np.random.default_rng(0).integers(1, 4096, size=(32, 32, 3), dtype=np.uint16)
EIGHT_BITS = (TWELVE_BITS / 4095 * 255).round().astype(np.uint8)
INFRARED = np.random.default_rng(1).integers(20, 250, size=(32, 32), dtype=np.uint8)


def save_tiff(path, bands, order="<", deflate=False, planes=False, tiled=False, **more):
    """In one strip or tile for each plane. Further tags go by their names."""
    height, width, count = bands.shape
    stored = bands.astype(bands.dtype.newbyteorder(order))
    parts = [part.tobytes() for part in (np.dsplit(stored, count) if planes else [stored])]
    parts = [zlib.compress(part) for part in parts] if deflate else parts
    sizes = [len(part) for part in parts]
    starts = np.cumsum([0, *sizes[:-1]]).tolist()
    header = {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HI", 42, 8)
    tags = ImageFileDirectory_v2(header)
    named = {
        "ImageWidth": width,
        "ImageLength": height,
        "BitsPerSample": (8 * bands.itemsize,) * count,
        "Compression": 8 if deflate else 1,
        "PhotometricInterpretation": 2,
        "SamplesPerPixel": count,
        "PlanarConfiguration": 2 if planes else 1,
    }
    if tiled:
        named |= {"TileWidth": width, "TileLength": height, "TileByteCounts": sizes}
        named |= {"TileOffsets": [512 + start for start in starts]}
    else:  # Pillow counts these from the end of the tags
        named |= {"RowsPerStrip": height, "StripByteCounts": sizes, "StripOffsets": starts}
    tags.update({Tag[name] if name != "GeoKeys" else 34735: value for name, value in (named | more).items()})
    Path(path).write_bytes((header + tags.tobytes(8)).ljust(512 if tiled else 0, b"\0") + b"".join(parts))


def save_png(path, values):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    height, width, bands = values.shape
    header = struct.pack(">IIBB3x", width, height, 16, {2: 4, 3: 2, 4: 6}[bands])
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))


def save_netpbm(path, values, maxval=65535):
    header = f"P{6 if values.ndim == 3 else 5} {values.shape[1]} {len(values)} {maxval}\n"
    Path(path).write_bytes(header.encode() + values.astype(">u2").tobytes())


def decoded(path, white_level=None):
    with open_image(Path(path), white_level=white_level) as opened:
        return np.array(opened.rgb()).astype(int)


def survey(*paths, white_level=None):
    survey_pixels(lambda row: open_image(Path(paths[row]), white_level=white_level), range(len(paths)))


@pytest.mark.parametrize(
    ("save", "options"),
    [
        (save_png, {}),
        (save_netpbm, {}),
        (save_tiff, {}),
        (save_tiff, {"order": ">"}),
        (save_tiff, {"order": ">", "deflate": True}),
        (save_tiff, {"tiled": True, "deflate": True}),
        (save_tiff, {"planes": True}),
        (save_tiff, {"planes": True, "tiled": True}),
    ],
)
def test_twelve_bit_colour_is_named_and_then_keeps_all_its_levels(save, options, caplog):
    save("a", TWELVE_BITS, **options)
    assert np.abs(decoded("a") - TWELVE_BITS / 257).max() <= 1
    survey("a")
    assert "--data.white_level 4095." in caplog.text
    assert np.array_equal(decoded("a", 4095), EIGHT_BITS)


def test_deep_planes_that_cannot_be_read_in_full_are_named(caplog):
    save_tiff("a", TWELVE_BITS, planes=True, deflate=True)
    survey("a")
    assert "--data.white_level 4095." in caplog.text
    with pytest.raises(UserError, match="Interleave its bands"):
        decoded("a", 4095)
    save_tiff("a", TWELVE_BITS, deflate=True)
    assert np.array_equal(decoded("a", 4095), EIGHT_BITS)


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
@pytest.mark.parametrize("level", [1023, 4095, 16383])
def test_the_named_level_fits_despite_a_hot_pixel(suffix, level, caplog):
    values = np.linspace(0, level, 2500).round().astype(np.uint16).reshape(50, 50)
    values[0, 0] = 65535
    Image.fromarray(values).save(path := f"a.{suffix}")
    survey(path, path), survey(path, white_level=level)
    (warning,) = caplog.messages
    assert warning.endswith(f"--data.white_level {level}.")
    assert np.abs(decoded(path, level)[..., 0] - np.minimum(values / level, 1) * 255).max() < 0.51


def test_only_a_level_that_does_not_fit_gets_a_warning(caplog):
    save_png("dark.png", TWELVE_BITS), save_png("full.png", 16 * TWELVE_BITS)
    survey("dark.png", "full.png"), survey(make.picture("night.png", (0, 0, 0)))
    assert not caplog.messages
    survey("dark.png", white_level=1023)
    assert re.search(r"7\d% of the values are above data.white_level", caplog.text)


@pytest.mark.parametrize("values", [TWELVE_BITS, TWELVE_BITS[..., 0]])
@pytest.mark.parametrize(("level", "white"), [(None, 4095), (4095, 4095), (16383, 4095), (2000, 2000)])
def test_netpbm_files_state_their_own_white(values, level, white, caplog):
    save_netpbm("a", values, 4095)
    survey("a")
    assert not caplog.messages
    assert np.abs(decoded("a", level) - np.atleast_3d(values / white).clip(max=1) * 255).max() <= 1


def test_floats_beyond_255_need_a_white_level():
    Image.fromarray(np.float32([[0, 4000, 10000]])).save("a.tif")
    with pytest.raises(UserError, match=r"from 0 to 10000.*--data\.white_level"):
        decoded("a.tif")
    assert decoded("a.tif", 10000)[0, :, 0].tolist() == [0, 102, 255]


def test_images_in_memory_are_read_as_their_files_are():
    save_png("a.png", TWELVE_BITS)
    grey = TWELVE_BITS[..., 0].copy()
    with Image.open("a.png") as opened:
        for sample in (opened, TWELVE_BITS, grey, Image.fromarray(grey)):
            found = decoded(write_image(sample, Path("input"), 4095), 4095)
            assert np.array_equal(found[..., 0], EIGHT_BITS[..., 0])


@pytest.mark.parametrize("options", [{}, {"augment_on": "device"}, {"cache_pixels": True}], ids=str)
def test_the_white_level_reaches_training_and_its_caches(options, caplog):
    for name in "ab":
        Path("root", name).mkdir(parents=True)
        save_png(f"root/{name}/1.png", np.full((8, 8, 3), 1000, np.uint16))
    for level, grey in ((None, 3), (1023, 249), (4095, 62)):
        data = ImageData(root="root", val_fraction=0, augment=Augment(), white_level=level, **options)
        make.fill_caches(make.served(data, InputSpec((8, 8))))
        assert [data.load(0, training)["input"].max() for training in (True, False)] == [grey, grey]
    assert caplog.text.count("--data.white_level 1023") == 1
    assert "white_level" in arguments_with("fixed", ImageData)


@pytest.mark.parametrize("tag", [1, 2])
@pytest.mark.parametrize("options", [{}, {"deflate": True}])
def test_infrared_that_is_tagged_as_alpha_is_left_out(tag, options, caplog):
    save_tiff("a", np.dstack([EIGHT_BITS, INFRARED]), ExtraSamples=tag, **options)
    save_tiff("deep", np.dstack([TWELVE_BITS, INFRARED * np.uint16(16)]), ExtraSamples=tag, **options)
    assert np.array_equal(decoded("a"), EIGHT_BITS)
    assert np.array_equal(decoded("deep", 4095), EIGHT_BITS)
    survey("a")
    assert "may be infrared" in caplog.text


def test_a_maps_infrared_may_be_saturated():
    bands = np.dstack([EIGHT_BITS, np.where(INFRARED > 200, 255, INFRARED)])
    save_tiff("a", bands, ExtraSamples=2, GeoKeys=(1, 1, 0, 0))
    assert np.array_equal(decoded("a"), EIGHT_BITS)


@pytest.mark.parametrize(
    ("name", "alphas", "warns"),
    [("a.tif", [0, 255, 255, 90], False), ("a.tif", range(0, 256, 17), True), ("a.png", [128], False)],
)
def test_true_transparency_is_shown_on_white(name, alphas, warns, caplog):
    alpha = np.resize(np.uint8(alphas), (32, 32, 1))
    Image.fromarray(np.dstack([EIGHT_BITS, alpha])).save(name)
    save_png("deep.png", np.dstack([TWELVE_BITS, alpha * np.uint16(257)]))
    save_png("grey.png", np.dstack([TWELVE_BITS[..., 0], alpha * np.uint16(257)]))
    expected = alpha / 255 * EIGHT_BITS + (255 - alpha)
    assert np.abs(decoded(name) - expected).max() <= 1
    assert np.abs(decoded("deep.png", 4095) - expected).max() <= 1
    assert np.abs(decoded("grey.png", 4095) - expected[..., :1]).max() <= 1
    survey(name)
    assert bool(caplog.messages) == warns


@pytest.mark.parametrize("count", [2, 3, 13])
@pytest.mark.parametrize("planes", [False, True])
def test_bands_that_are_no_colours_are_named(count, planes):
    bands = np.resize(EIGHT_BITS, (32, 32, count))
    save_tiff("a", bands, planes=planes, PhotometricInterpretation=1, ExtraSamples=(0,) * (count - 1))
    with pytest.raises(
        UserError, match=f"{count} bands of 8 bits.*one band as a grey image, or three as an RGB"
    ):
        decoded("a")
    for chosen in (bands[..., 0], bands[..., [0, 1, 0]]):
        Image.fromarray(chosen).save("a.tif")
        assert (decoded("a.tif") == np.atleast_3d(chosen)).all()


@pytest.mark.parametrize("big_tiff", [False, True])
def test_pages_are_named(big_tiff):
    first, *others = pages = Image.fromarray(EIGHT_BITS).split()
    first.save("a.tif", save_all=True, append_images=others, big_tiff=big_tiff)
    with pytest.raises(UserError, match=r"a\.tif.*3 pages.*RGB"):
        decoded("a.tif")
    Image.merge("RGB", pages).save("a.tif", big_tiff=big_tiff)
    assert np.array_equal(decoded("a.tif"), EIGHT_BITS)


def test_a_pyramid_and_a_mask_are_no_pages():
    image, mask = Image.fromarray(EIGHT_BITS), Image.new("1", (32, 32))
    mask.encoderinfo = {"tiffinfo": {Tag.NewSubfileType: 4}}
    image.save("a.tif", save_all=True, append_images=[mask, image.reduce(2), image.reduce(4)])
    assert np.array_equal(decoded("a.tif"), EIGHT_BITS)


@pytest.mark.parametrize("save", [save_png, save_tiff, save_netpbm])
@pytest.mark.parametrize("length", [5, 40, 3000])
def test_a_cut_deep_file_is_named(save, length):
    save("cut", TWELVE_BITS)
    Path("cut").write_bytes(Path("cut").read_bytes()[:length])
    with pytest.raises(UserError, match=r"^cut "):
        decoded("cut", 4095)


GREYS = EIGHT_BITS[..., 0]
SCALES = {"u1": 1, "u2": 257, "i4": 1, "u4": 1, "i8": 1, "f2": 1 / 255, "f4": 1 / 255, "f8": 1 / 255}


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"bigtiff": True}], ids=str)
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("dtype", SCALES)
def test_grey_tiffs_are_read_as_they_declare(dtype, order, options):
    values = (GREYS * float(SCALES[dtype])).astype(dtype)
    for photometric, expected in (("minisblack", GREYS), ("miniswhite", 255 - GREYS)):
        tifffile.imwrite("a.tif", values, byteorder=order, photometric=photometric, **options)
        assert np.array_equal(decoded("a.tif")[..., 0], expected)


def test_the_level_of_an_inverted_tiff_is_black():
    tifffile.imwrite("a.tif", np.uint16([[0, 819, 4095, 5000]]), photometric="miniswhite")
    assert decoded("a.tif", 4095)[0, :, 0].tolist() == [255, 204, 0, 0]


@pytest.mark.parametrize("order", "<>")
def test_one_band_may_be_declared_as_a_plane(order):
    save_tiff("a", TWELVE_BITS[..., :1], order, planes=True, PhotometricInterpretation=1)
    assert np.array_equal(decoded("a", 4095)[..., 0], GREYS)


def test_a_tiff_of_twelve_bits_needs_no_white_level(caplog):
    bits = np.unpackbits(TWELVE_BITS[..., :1].astype(">u2").view(np.uint8), axis=2)[..., 4:]
    packed = np.packbits(bits.reshape(32, -1, 1), axis=1)
    save_tiff("a", packed, ImageWidth=32, BitsPerSample=12, PhotometricInterpretation=1)
    survey("a")
    assert not caplog.messages
    assert np.array_equal(decoded("a")[..., 0], GREYS)


@pytest.mark.parametrize("planes", [False, True])
@pytest.mark.parametrize("values", [EIGHT_BITS, TWELVE_BITS], ids=["8", "16"])
def test_a_big_endian_bigtiff_keeps_its_colours_and_its_turn(values, planes):
    options = {"planarconfig": "separate" if planes else "contig", "extratags": [(274, "H", 1, 3)]}
    stored = values.transpose(2, 0, 1) if planes else values
    tifffile.imwrite("a.tif", stored, photometric="rgb", bigtiff=True, byteorder=">", **options)
    assert np.array_equal(decoded("a.tif", 4095), EIGHT_BITS[::-1, ::-1])


def test_a_page_that_names_itself_as_the_next_is_one_page():
    tifffile.imwrite("a.tif", GREYS)
    content = bytearray(Path("a.tif").read_bytes())
    struct.pack_into("<I", content, 10 + 12 * content[8], 8)
    Path("a.tif").write_bytes(content)
    assert np.array_equal(decoded("a.tif")[..., 0], GREYS)


@pytest.mark.parametrize(
    ("dtype", "white", "hot"), [("f4", 1, 1.01), ("f4", 1, 80), ("i4", 255, 256), ("i4", 255, 60000)]
)
def test_one_hot_pixel_does_not_turn_an_image_black(dtype, white, hot):
    values = (GREYS / (255 / white)).astype(dtype)
    values[0, 0] = hot
    Image.fromarray(values).save("a.tif")
    with pytest.raises(UserError, match=rf"--data\.white_level {white}\.$"):
        decoded("a.tif")
    assert np.array_equal(decoded("a.tif", white)[1:, :, 0], GREYS[1:])


@pytest.mark.parametrize(("dtype", "low", "high"), [("f4", 1, 255), ("i4", 255, 65535)])
def test_one_dark_image_among_many_does_not_get_a_scale_of_its_own(dtype, low, high):
    names = [f"{number}.tif" for number in range(40)]
    for name in names:
        Image.fromarray(np.full((4, 4), 0 if name == "2.tif" else high, dtype)).save(name)
    survey(*names)
    Image.fromarray(np.full((4, 4), low, dtype)).save("1.tif")
    with pytest.raises(UserError, match=rf"^1\.tif stays .* 0\.tif .*--data\.white_level {high}\.$"):
        survey(*names)
    survey(*names, white_level=high)
    assert decoded("1.tif", high).max() == 1


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64, torch.bool], ids=str)
def test_tensors_of_other_types_are_images(dtype):
    tensor = (torch.from_numpy(EIGHT_BITS).permute(2, 0, 1) // 8 / 31).to(dtype)
    expected = (tensor.double() * 255).round().permute(1, 2, 0)
    tensor.requires_grad_(tensor.is_floating_point())
    assert np.array_equal(decoded(write_image(tensor, Path("input"))), expected)


def test_normalised_floats_are_refused_with_their_range():
    with pytest.raises(UserError, match=r"not from -2 to 2\.5"):
        write_image(torch.tensor([[-2, 2.5]], dtype=torch.bfloat16), Path("input"))


def test_reading_leaves_the_warning_filters_to_other_threads():
    path, filters = make.picture("a.png"), warnings.filters
    with open_image(path):
        assert warnings.filters is filters

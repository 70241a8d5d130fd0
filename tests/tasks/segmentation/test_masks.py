import logging
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

from project import UserError
from project.core.seeds import reseed
from project.data import MaskFolders, SegmentationData
from project.spec import BLANK, InputSpec
from tests import make
from tests.turned import STORED, UPRIGHT, save_turned

LABELS = np.arange(6, dtype=np.uint8).reshape(2, 3).repeat(16, 0).repeat(16, 1)
DISC = (np.hypot(*np.mgrid[-16:16, -24:24]) < 11).astype(np.uint8)


@pytest.fixture(autouse=True)
def folders(in_own_folder):
    Path("root/images").mkdir(parents=True), Path("root/masks").mkdir()
    Image.fromarray(UPRIGHT).save("root/images/a.png")


def served(mask=None, **options):
    if mask is not None:
        (mask if isinstance(mask, Image.Image) else Image.fromarray(mask)).save("root/masks/a.png")
    return make.served(SegmentationData(root="root", val_fraction=0, **options), InputSpec())


def target(data, row=0):
    return data.load(row, training=False)["target"].numpy()


def offered(**options):
    """The mappings that a refusal offers."""
    with pytest.raises(UserError) as refusal:
        served(**options)
    return [yaml.safe_load(text) for text in re.findall("--data.mask_values '(.*?)'", str(refusal.value))]


def save(name, mask, palette=None, **options):
    """A further pair."""
    Image.fromarray(UPRIGHT).save(f"root/images/{Path(name).stem}.png")
    image = Image.fromarray(np.asarray(mask, np.uint8))
    if palette:
        image.putpalette(palette)
    image.save(f"root/masks/{name}", **options)


def test_palette_grey_and_sixteen_bit_masks_are_indices():
    palette = Image.fromarray(LABELS)
    palette.putpalette(bytes(range(255, 0, -1)))
    for mask in (palette, LABELS, LABELS.astype(np.uint16), Image.fromarray(LABELS).convert("RGB")):
        assert np.array_equal(target(served(mask)), LABELS)


@pytest.mark.parametrize(
    ("mask", "found"),
    [
        (255 * (LABELS > 2).astype(np.uint8), "0, 255"),
        (40 * LABELS, "0, 40, 80"),
        (UPRIGHT, "#000000, #0000fa"),
    ],
)
def test_masks_for_the_eye_are_refused_with_their_values(mask, found):
    with pytest.raises(UserError, match=f"{found}.*data.mask_values"):
        served(mask)
    (mapping,) = offered()
    assert len(np.unique(target(served(mask_values=mapping)))) == len(mapping) > 1


def test_two_tones_are_mapped_by_config():
    data = served(255 * (LABELS > 2).astype(np.uint8), mask_values={"0": "ground", "255": "road"})
    assert (data.spec.classes, data.spec.mask_values) == (["ground", "road"], [0, 255])
    assert np.array_equal(target(data), LABELS > 2)


def test_colours_are_mapped_by_config():
    values = {"#fa0000": 0, "0,250,0": 1, "[0, 0, 250]": 1, "#000000": None, "#787878": 2, "#FAFAFA": 0}
    assert np.array_equal(
        target(served(UPRIGHT, mask_values=values)), np.array([0, 1, 1, BLANK, 2, 0])[LABELS]
    )


def test_a_value_beyond_the_classes_is_named():
    Path("root/classes.txt").write_text("a\nb\nc\nd\ne\n")
    with pytest.raises(UserError, match=r"a\.png has a mask that holds 5"):
        served(LABELS)
    assert np.array_equal(target(served(LABELS, ignore_index=5)) == BLANK, LABELS == 5)
    assert target(served(mask_values={str(value): value % 5 for value in range(6)})).max() == 4
    Path("root/classes.txt").write_text("\n".join("abcdef"))
    assert np.array_equal(target(served()), LABELS)


def test_spread_numbers_are_classes_once_they_are_listed():
    with pytest.raises(UserError, match=r"list all classes in classes\.txt"):
        served(10 * LABELS)
    Path("root/classes.txt").write_text("\n".join(map(str, range(51))))
    assert np.array_equal(target(served()), 10 * LABELS)


def test_255_is_the_object_where_two_classes_are_named_or_nothing_is_ignored():
    assert np.array_equal(target(served(255 * DISC, ignore_index=None)), DISC)
    Path("root/classes.txt").write_text("ground\ndisc")
    data = served()
    assert (data.spec.classes, data.spec.mask_values) == (["ground", "disc"], [0, 255])
    assert np.array_equal(target(data), DISC)


def test_an_object_that_is_1_in_some_masks_and_255_in_others_is_noticed(caplog):
    caplog.set_level(logging.INFO)
    save("b.png", 255 * DISC)
    served(DISC)
    assert f"255, in {DISC.mean() / 2:.1%} of the pixels, is ignored" in caplog.text
    mapping = yaml.safe_load(re.search("--data.mask_values '(.*?)'", caplog.text)[1])
    assert np.array_equal(target(served(mask_values=mapping), 1), DISC)


@pytest.mark.parametrize("mapping", [None, {"0": "ground", "255": "disc"}, {"0": "ground", "1": "disc"}])
@pytest.mark.parametrize("name", ["a.jpg", "a.gif"])
def test_black_and_white_jpegs_and_gifs_are_two_classes(name, mapping):
    save(name, 255 * DISC, quality=60)
    assert np.array_equal(target(served(mask_values=mapping)), DISC)


@pytest.mark.parametrize("mask", [DISC, 255 * DISC + 128 * (LABELS == 0) * (1 - DISC)])
def test_other_jpeg_masks_are_refused(mask):
    save("a.jpg", mask, quality=95)
    with pytest.raises(UserError, match=r"JPEG has changed its values.*PNG"):
        served()
    Path("root/masks/a.jpg").unlink()
    save("a.png", mask)
    assert served(mask_values={str(value): n for n, value in enumerate(np.unique(mask))})


def test_palettes_that_differ_are_read_by_colour_or_by_index_as_the_config_says():
    save("a.png", DISC, [0, 0, 0, 0, 0, 255])
    save("b.png", DISC, [0, 0, 0, 255, 0, 0])
    by_colour, by_index = offered()
    assert np.array_equal(target(served(mask_values=by_colour), 1), 2 * DISC)
    assert np.array_equal(target(served(mask_values=by_index), 1), DISC)


def test_greys_that_a_gif_has_numbered_anew_keep_their_values():
    save("a.gif", DISC)
    save("b.gif", 2 * DISC)
    data = served()
    assert [target(data, row).max() for row in (0, 1)] == [1, 2]
    assert data.spec.class_counts == [2 * (1 - DISC).sum(), DISC.sum(), DISC.sum()]


def test_a_missing_or_ill_fitting_mask_is_named():
    with pytest.raises(UserError, match=r"a\.png has no mask"):
        served()
    with pytest.raises(UserError, match="it is 48×10, and its image is 48×32"):
        served(LABELS[:10])


@pytest.mark.parametrize("mask", ["upright", "tagged", "as stored"])
@pytest.mark.parametrize("orientation", STORED)
def test_a_mask_stays_aligned_with_a_turned_photo(orientation, mask):
    save_turned("root/images/a.png", UPRIGHT, orientation)
    save_turned("root/masks/a.png", LABELS, 1 if mask == "upright" else orientation, tagged=mask == "tagged")
    sample = served(source=MaskFolders(masks_as_stored=mask == "as stored" and orientation < 5)).load(
        0, False
    )
    assert np.array_equal(sample["input"].permute(1, 2, 0), UPRIGHT)
    assert np.array_equal(sample["target"], LABELS)


def test_augmentation_moves_picture_and_mask_together():
    data = served(LABELS, crop_size=24, scale_range=[0.8, 2], flip=True)
    colours, crops = torch.tensor(UPRIGHT[::16, ::16].reshape(6, 3)).int(), set()
    for seed in range(20):
        reseed(seed)
        sample = data.load(0, training=True)
        agrees = (sample["input"].permute(1, 2, 0) - colours[sample["target"]]).abs().amax(2) < 125
        assert agrees.float().mean() > 0.9  # the rest is blended edges
        crops.add(sample["target"].numpy().tobytes())
    assert len(crops) > 15


def test_a_two_tone_mask_with_soft_edges_is_refused():
    with pytest.raises(UserError, match="must not be smoothed"):
        served((np.arange(32 * 48).reshape(32, 48) % 256).astype(np.uint8))


def test_split_folders_may_lie_inside_images_and_masks():
    Path("root/images/a.png").unlink()
    for split in ("val", "train"):
        Path("root/images", split).mkdir(), Path("root/masks", split).mkdir()
        (
            Image.fromarray(UPRIGHT).save(f"root/images/{split}/a.png"),
            Image.fromarray(LABELS).save(f"root/masks/{split}/a.png"),
        )
    index = served().index
    assert [index.name(row) for row in index.rows("val")] == ["images/val/a.png"]


def test_val_root_must_have_the_same_class_list():
    make.scenes("held", 1).joinpath("classes.txt").write_text("c\nb\na")
    Path("root/classes.txt").write_text("a\nb\nc")
    with pytest.raises(UserError, match=r"another classes\.txt"):
        served(LABELS % 3, val_root="held")


def test_deep_images_are_read_at_the_white_level_that_a_warning_names(caplog):
    root = make.scenes("deep", 4)
    for path in root.glob("images/*"):
        Image.fromarray(np.full(Image.open(path).size[::-1], 819, np.uint16)).save(path)
    SegmentationData(root="deep").setup("fit")
    assert "--data.white_level 1023" in caplog.text
    data = make.served(SegmentationData(root="deep", white_level=1023), InputSpec())
    assert data.load(0, training=False)["input"].unique().tolist() == [204]

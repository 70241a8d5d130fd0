from pathlib import Path

import h5py
import numpy as np
import pytest

from project import Predictor, UserError
from project.core.seeds import reseed
from project.data import HDF5Fields, SegmentationData
from project.spec import InputSpec
from tests import make
from tests.run import fit


def served(**options):
    return make.served(
        SegmentationData(root="root", val_fraction=0, source=HDF5Fields(**options)), InputSpec()
    )


def stored(key, number=0):
    with h5py.File(f"root/data-{number}.h5") as file:
        return file[f"climate/{key}"][...]


@pytest.mark.parametrize(
    "layout",
    [{}, {"label_key": "labels", "stats": "bounds"}, {"channels_last": False}],
    ids=["climate", "deepcam", "first"],
)
def test_chosen_channels_are_read_with_their_ranges(layout):
    make.fields("root", 3, **layout)
    last = layout.get("channels_last", True)
    data = served(channels=[5, 1], channels_last=last, max_samples=2)
    sample, fields = (
        data.load(0, training=False),
        stored("data").transpose(2, 0, 1) if last else stored("data"),
    )
    assert len(data.index) == 2
    assert (data.spec.channels, data.spec.mean, data.spec.std) == (2, [50, 10], [4, 4])
    assert np.array_equal(sample["input"], fields[[5, 1]])
    assert np.array_equal(sample["target"], stored(layout.get("label_key", "labels_0")))


def test_absent_statistics_are_computed():
    make.fields("root", 3, stats=None)
    fields, spec = np.stack([stored("data", n) for n in range(3)]).reshape(-1, 16), served().spec
    np.testing.assert_allclose(spec.mean, fields.min(0))
    np.testing.assert_allclose(spec.std, np.ptp(fields, axis=0), 1e-6)


def test_training_draws_among_label_sets_and_evaluation_takes_the_first():
    make.fields("root", 1)
    with h5py.File("root/data-0.h5", "a") as file:
        file["climate/labels_1"] = np.zeros((32, 48))
    data = served(label_keys=["climate/labels_0", "climate/labels_1"])
    drawn = [(reseed(seed), data.load(0, training=True))[1]["target"].any().item() for seed in range(20)]
    assert set(drawn) == {False, True}
    assert np.array_equal(data.load(0, training=False)["target"], stored("labels_0"))


def with_numbered_labels():
    make.fields("root", 1)
    with h5py.File("root/data-0.h5", "a") as file:
        file["climate/labels_0"][...] = np.arange(32 * 48).reshape(32, 48)


def test_pooling_averages_blocks_and_draws_a_label_from_each():
    with_numbered_labels()
    sample = served(downsample=4).load(0, training=True)
    expected = stored("data").reshape(8, 4, 12, 4, 16).mean((1, 3)).transpose(2, 0, 1)
    np.testing.assert_allclose(sample["input"], expected, 1e-5)
    drawn = sample["target"].numpy() != -1
    # The value 255 is ignored, so the classes above it are one lower than their values.
    rows, columns = np.divmod(sample["target"].numpy() + (sample["target"].numpy() >= 255), 48)
    assert np.array_equal(np.stack([rows // 4, columns // 4])[:, drawn], np.indices((8, 12))[:, drawn])
    assert len(np.unique(rows % 4 * 4 + columns % 4)) > 12


def test_the_crop_is_centred():
    make.fields("root", 1)
    sample = served(downsample=4, downsample_by="crop").load(0, training=True)
    assert np.array_equal(sample["input"], stored("data")[12:20, 18:30].transpose(2, 0, 1))
    assert np.array_equal(sample["target"], stored("labels_0")[12:20, 18:30])


def test_a_wrong_key_lists_the_right_ones_and_a_cut_file_is_named():
    make.fields("root", 2)
    with pytest.raises(UserError, match=r"no dataset climate/x, only .*climate/labels_0"):
        served(label_keys=["climate/x"])
    Path("root/data-1.h5").write_bytes(Path("root/data-1.h5").read_bytes()[:5000])
    with pytest.raises(UserError, match=r"data-1\.h5 cannot be read"):
        served()


def test_the_layout_is_recognised_and_the_checkpoint_holds_the_ranges():
    make.fields("root")
    fit("segmentation", "root", "--model.backbone.in_channels 16 --trainer.max_epochs 6 --pictures true")
    Path("root/stats.h5").unlink()
    (row,) = Predictor("run", "cpu")("root/data-0.h5")
    assert (np.array(row["mask"]) == stored("labels_0")).mean() > 0.9

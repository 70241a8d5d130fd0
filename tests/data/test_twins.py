import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.run import fit, read_csv


def clips(header):
    """Forty recordings of two clips each. A clip is its recording's scene and a little else."""
    generator, lines = np.random.default_rng(0), [header]
    for number, scene in enumerate(generator.normal(size=(40, 128)).repeat(2, 0)):
        np.save(f"{number}.npy", scene + 0.3 * generator.normal(size=(4, 128)))
        lines.append(f"{number}.npy,{number // 2 % 2},{number // 2}")
    Path("clips.csv").write_text("\n".join(lines))
    return fit("video", "clips.csv", "--data.label_columns label --data.batch_size 64 --trainer.max_epochs 1")


def test_clips_of_one_recording_are_listed():
    result = clips("path,label,recording")
    pairs = [[int(Path(row[split]).stem) for split in ("val", "train")] for row in read_csv("run/twins.csv")]
    assert f"of {len(pairs)} validation samples" in result.err
    assert "`group`" in result.err
    assert len(pairs) > 8
    assert all(val // 2 == train // 2 for val, train in pairs)


def test_groups_are_the_remedy():
    assert "twins" not in clips("path,label,group").err
    assert not Path("run/twins.csv").exists()


@pytest.mark.parametrize("copied", [True, False])
def test_a_single_copy_of_a_photo_is_found(copied):
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (60, 2, 2, 3), np.uint8)):
        path = Path("photos", "val" if number < 20 else "train", str(number % 2), f"{number}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((16, 16)).save(path)
    if copied:
        shutil.copy("photos/val/0/4.png", "photos/train/0/copy.png")
    net = "--model.backbone torch.nn.Flatten --model.freeze true --data.cache_features true"
    fit("image", "photos", f"{net} --data.image_size 8 --data.augment null --trainer.max_epochs 1")
    pairs = read_csv("run/twins.csv") if Path("run/twins.csv").exists() else []
    assert [(Path(row["val"]).name, Path(row["train"]).name) for row in pairs] == [("4.png", "copy.png")][
        :copied
    ]

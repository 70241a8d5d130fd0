import numpy as np
import pytest

from project.data import ImageData
from tests import make


class Own(ImageData):
    count = 5

    def write_demo(self, folder):
        make.photos(folder, self.count)
        make.picture(folder / "red/drawn.png", seed=np.random.randint(1000))


def listed(data):
    data.setup("fit")
    return data.index


@pytest.mark.parametrize("inherited", ["", "digits"])
def test_a_demo_needs_no_name_and_follows_its_code(monkeypatch, tmp_path, inherited):
    monkeypatch.setattr(ImageData, "demo_name", inherited)
    make.photos("cache/demo/digits", 2)
    first, again = (listed(Own(cache_dir="cache")) for _ in range(2))
    assert (len(first), first.roots) == (16, again.roots)
    monkeypatch.setattr(Own, "count", 6)
    assert len(listed(Own(cache_dir="cache"))) == 19
    assert len(list(tmp_path.glob("cache/demo/*"))) == 3

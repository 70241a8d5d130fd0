import numpy as np
import pytest
import torch

from project.data.loader import stack


@pytest.mark.parametrize("number", [float, np.float64])
def test_floats_are_collated_in_float32_wherever_they_stand(number):
    batch = stack([{"age": number(n), "box": [number(n), 7], "of": {"area": number(n)}} for n in (0.5, 1.5)])
    floats = torch.tensor([0.5, 1.5], dtype=torch.float32)
    expected = {"age": floats, "box": [floats, torch.tensor([7, 7])], "of": {"area": floats}}
    torch.testing.assert_close(batch, expected)


def test_an_array_keeps_its_precision():
    assert stack([{"time": np.array([1e9 + 0.5])}])["time"].tolist() == [[1e9 + 0.5]]

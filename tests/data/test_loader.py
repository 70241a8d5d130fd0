import copy
import pickle

import numpy as np
import pytest
import torch

from project.data import ImageData
from project.data.loader import stack
from project.spec import InputSpec
from tests import make


@pytest.mark.parametrize("number", [float, np.float64])
def test_floats_are_collated_in_float32_wherever_they_stand(number):
    batch = stack([{"age": number(n), "box": [number(n), 7], "of": {"area": number(n)}} for n in (0.5, 1.5)])
    floats = torch.tensor([0.5, 1.5], dtype=torch.float32)
    expected = {"age": floats, "box": [floats, torch.tensor([7, 7])], "of": {"area": floats}}
    torch.testing.assert_close(batch, expected)


def test_an_array_keeps_its_precision():
    assert stack([{"time": np.array([1e9 + 0.5])}])["time"].tolist() == [[1e9 + 0.5]]


@pytest.mark.parametrize("duplicate", [copy.copy, lambda data: pickle.loads(pickle.dumps(data))])
def test_a_copy_of_a_data_module_predicts_without_changing_the_original(photos, duplicate):
    data = make.served(ImageData(root=str(photos)), InputSpec((8, 8)))
    index, own = data.index, duplicate(data)
    own.use_inputs(index.path(0))
    own.note_unreadable(7, "It is lost.")
    assert [batch["index"].tolist() for batch in own.predict_dataloader()] == [[0]]
    assert data.index is index
    assert (data.count("predict"), data.unreadable, data.skip_unreadable) == (0, {}, False)

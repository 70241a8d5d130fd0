from itertools import groupby

import pytest
import torch
from torch._inductor.cudagraph_trees import CUDAGraphTreeManager

from tests.run import fit


def generations(photos, monkeypatch, mode):
    """How many calls of compiled parts share each generation, within which CUDA graphs keep their outputs."""
    seen = []

    def compile_part(part, mode):
        part.register_forward_pre_hook(lambda *_: seen.append(CUDAGraphTreeManager.get_curr_generation()))

    monkeypatch.setattr(torch.nn.Module, "compile", compile_part)
    options = "--trainer.max_epochs 1 --trainer.accumulate_grad_batches 4"
    fit("image", photos, f"{options} --runtime.compile {mode}")
    return [len(list(calls)) for _, calls in groupby(seen)]


@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune"])
def test_cuda_graphs_keep_outputs_and_gradients_for_a_whole_step(photos, monkeypatch, mode):
    # Backbone and head: for steps of four batches and of two, and then for two batches of validation.
    assert generations(photos, monkeypatch, mode) == [8, 4, 2, 2]


def test_without_cuda_graphs_no_step_is_marked(photos, monkeypatch):
    assert generations(photos, monkeypatch, "true") == [16]

"""The pretend GPU finds a planted fault of each kind, and passes what a real one allows."""

import copy
import platform

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from lightning_fabric.accelerators import MPSAccelerator
from torch import nn
from torch.nn.utils import rnn
from torch.utils.data import DataLoader

from tests.pretend import DeviceFault, pretend

BYTES = torch.arange(16, dtype=torch.uint8).view(1, 1, 4, 4)


def in_a_worker(x):
    batches = DataLoader([0], num_workers=1, collate_fn=lambda _: refusal(x), multiprocessing_context="fork")
    raise next(iter(batches))


def refusal(x):
    with pytest.raises(DeviceFault) as refused:
        x + 1
    return refused.value


def in_a_backward_pass(x):
    x.requires_grad_().register_hook(torch.ones(3).mul)
    x.sum().backward()


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda x: x + torch.ones(3), "add got `other` on the CPU"),
        (lambda x: x[1:].view(2, 1) * torch.ones(2), "on the CPU"),
        (lambda x: x.add_(1).exp() * torch.ones(3), "on the CPU"),
        (lambda x: x.sum() * torch.ones(3), "on the CPU"),
        (lambda x: torch.tensor(0.0).add_(x.sum()), "`self` on the CPU"),
        (lambda x: torch.stack([x.sum(), torch.tensor(0.0)]), "on the CPU"),
        (lambda x: torch.ones(3)[x.long()], "`self` on the CPU"),
        (lambda x: x.index_select(0, torch.tensor([0])), "`index` on the CPU"),
        (lambda x: x.cpu() + x, "on the CPU"),
        (lambda x: torch.ones_like(x, device="cpu") + x, "on the CPU"),
        (lambda x: nn.Linear(3, 1)(x), "on the CPU"),
        (in_a_backward_pass, "on the CPU"),
        (lambda x: F.interpolate(BYTES.to(x.device), 2, mode="bilinear", antialias=True), "no kernel"),
        (lambda x: x.long() @ x.long(), "no kernel"),
        (lambda x: x.numpy(), "NumPy"),
        (np.asarray, "NumPy"),
        (lambda x: x.pin_memory(), "pinned"),
        (lambda x: x.to("cpu", non_blocking=True), "blocking"),
        (in_a_worker, "forked"),
    ],
)
def test_cuda_refuses(fault, words):
    with pretend("cuda"), pytest.raises(DeviceFault, match=words):
        fault(torch.ones(3, device="cuda"))


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda x: x.double(), "float64"),
        (lambda x: torch.ones(3, dtype=torch.float64).to(x.device), "float64"),
        (lambda x: x.new_zeros(3, dtype=torch.float64), "float64"),
        (lambda x: torch.ones(3).to(x.device, non_blocking=True), "blocking"),
    ],
)
def test_only_mps_refuses(fault, words):
    with pretend("cuda"):
        assert fault(torch.ones(3, device="cuda")).is_cuda
    with pretend("mps"), pytest.raises(DeviceFault, match=words):
        fault(torch.ones(3, device="mps"))


def packed(x):
    sequence = rnn.pack_padded_sequence(x.view(3, 1, 1), torch.tensor([2]))
    return rnn.pad_packed_sequence(nn.GRU(1, 1).to(x.device)(sequence)[0])[0]


def gradient(x):
    return torch.autograd.grad(x.requires_grad_()[1:].max() * x[0], x)[0]


@pytest.mark.parametrize(
    "allowed",
    [
        lambda x: x * torch.tensor(2.0),
        lambda x: x.copy_(torch.ones(3)),
        lambda x: x[torch.tensor([2, 0])],
        lambda x: x + torch.ones(3, device=x.device),
        lambda x: x + torch.as_tensor(np.ones(3, np.float32), device=x.device),
        lambda x: x + torch.ones(3).to(x),
        lambda x: x + x.new_tensor([1, 2, 3]),
        lambda x: x.to(torch.float16),
        lambda x: F.one_hot(x.long()),
        lambda x: F.interpolate(BYTES.to(x.device).float(), 2, mode="bilinear", antialias=True),
        lambda x: copy.deepcopy(nn.Linear(3, 2).to(x.device))(x),
        copy.deepcopy,
        packed,
        gradient,
    ],
)
def test_what_a_gpu_allows_stays_there_and_has_the_cpus_values(allowed):
    torch.manual_seed(0)
    expected = allowed(torch.arange(3.0))
    torch.manual_seed(0)
    with pretend("cuda"):
        result = allowed(torch.arange(3.0).cuda())
        assert (result.device, result.is_cuda, result.is_cpu) == (torch.device("cuda:0"), True, False)
        assert result.cpu().detach().numpy().tolist() == expected.tolist()


def test_a_move_is_a_copy_and_the_work_is_counted_where_it_is_done():
    with pretend("cuda") as gpu:
        on_host = torch.zeros(3)
        moved = on_host.cuda().add_(1)
        moved.cpu().mul_(5)
        assert (on_host.device.type, on_host.tolist(), moved.tolist()) == ("cpu", [0] * 3, [1] * 3)
        assert moved.to("cuda") is moved
    assert (gpu.on_device["add_"], gpu.on_host["add_"]) == (1, 0)
    assert (gpu.on_device["mul_"], gpu.on_host["mul_"]) == (0, 1)


def test_outside_it_tests_run_on_the_cpu_even_on_a_mac(monkeypatch):
    monkeypatch.setattr(platform, "processor", lambda: "arm")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    MPSAccelerator.is_available.cache_clear()
    try:
        assert pl.Trainer().strategy.root_device.type == "cpu"
    finally:
        MPSAccelerator.is_available.cache_clear()

import weakref

import pytest
import torch.distributed as dist

from project.core import ranks
from tests.ranks import loopback


@pytest.mark.parametrize("backend", ["gloo", "nccl"])
def test_no_group_outlives_its_destruction(monkeypatch, backend):
    def all_reduce(tensor, operation, group):
        used.append(weakref.ref(group or dist.group.WORLD))

    used = []
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", loopback())
    monkeypatch.setattr(ranks, "world_size", lambda: 2)
    monkeypatch.setattr(dist, "all_reduce", all_reduce)
    monkeypatch.setattr(dist, "get_backend", lambda: backend)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        ranks.barrier(), ranks.barrier()
        assert used[0]() is used[1]() is not None
        assert (used[0]() is dist.group.WORLD) == (backend == "gloo")
    finally:
        dist.destroy_process_group()
    assert used[0]() is None

import multiprocessing
import os
import sys
from unittest.mock import Mock

import pytest
import torch

from project import UserError
from project.core import machine
from project.data.loader import make_loader, suitable_workers
from project.studies import workers
from tests.run import cli

PLAIN = "sweep --model tests.plain.Regression --data tests.plain.LineData --run_dir s"


@pytest.fixture
def chosen(monkeypatch):
    """On a machine with four GPUs, the devices that a sweep sets out with."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(workers.Workers, "__init__", started := Mock(side_effect=UserError("Far enough.")))
    return started


@pytest.mark.parametrize(
    ("options", "devices"),
    [
        ("", [[0], [1], [2], [3]]),
        ("--trainer.devices -1", [[0], [1], [2], [3]]),
        ("--trainer.devices 2,3", [[2], [3]]),
        ("--trainer.devices [1,3]", [[1], [3]]),
        ("--trainer.devices 3,", [[3]]),
        ("--trainer.devices 1", [[0]]),
        ("--trainer.devices 2", [[0], [1]]),
        ("--trainer.accelerator cpu", [1]),
        ("--trainer.accelerator cpu --trainer.devices 3", [1, 1, 1]),
    ],
)
def test_devices_mean_what_they_mean_to_lightning(chosen, options, devices):
    cli(f"{PLAIN} {options}", 1)
    chosen.assert_called_once_with(devices)


@pytest.mark.parametrize("devices", ["5", "3,4", "1,1", "0", "many", "0,1 --trainer.accelerator cpu"])
def test_devices_that_the_machine_lacks_are_refused(chosen, devices):
    assert "trainer.devices" in cli(f"{PLAIN} --trainer.devices {devices}", 1).err
    chosen.assert_not_called()


def test_a_devices_process_has_its_share_of_the_cores_and_the_parents_way_to_start_workers(monkeypatch):
    def attempt(job, device):
        loader = make_loader([0], [0], workers=1)
        return suitable_workers(torch.device("cuda"), 1), loader.multiprocessing_context.get_start_method()

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(machine, "QUOTA_FILES", ())
    monkeypatch.setattr(machine, "_runs", 1)
    monkeypatch.setattr(torch, "set_num_threads", Mock())
    monkeypatch.setattr(multiprocessing, "parent_process", lambda: None)
    monkeypatch.setattr(workers, "attempt", attempt)
    pipe, ours = Mock(recv=Mock(side_effect=["job", EOFError])), multiprocessing.get_start_method(True)
    method = "fork" if hasattr(os, "fork") else "spawn"
    multiprocessing.set_start_method("spawn", force=True)  # as it is in a spawned process
    try:
        workers._serve(pipe, [0], 4, method)
    finally:
        multiprocessing.set_start_method(ours, force=True)
    pipe.send.assert_called_once_with((3, method))


def test_a_cluster_needs_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "needs the ray extra" in cli(f"{PLAIN} --cluster auto", 1).err

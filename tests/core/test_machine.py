import os
from pathlib import Path

import pytest
import torch

from project.core import machine
from project.data.loader import suitable_workers
from tests.run import fit

SRUN = {"SLURM_NTASKS": "4", "SLURM_CPUS_PER_TASK": "8"}


@pytest.mark.parametrize(
    ("cores", "variables", "files", "workers"),
    [
        (32, {}, {}, 7),
        (128, {}, {}, 31),
        (8, SRUN, {}, 7),
        (32, SRUN, {}, 7),
        (8, SRUN | {"TORCHELASTIC_RUN_ID": "0"}, {}, 1),
        (32, {}, {"cpu.max": "max 100000"}, 7),
        (32, {}, {"cpu.max": "1200000 100000"}, 2),
        (32, {}, {"cpu/cpu.cfs_quota_us": "800000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        (32, {}, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 7),
    ],
)
def test_the_workers_for_each_of_four_gpus(monkeypatch, cores, variables, files, workers):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(machine, "CGROUP", Path())
    Path("cpu").mkdir()
    for name, text in files.items():
        Path(name).write_text(f"{text}\n")
    assert suitable_workers(torch.device("cuda"), 4) == workers


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that has no GPU")
def test_a_gpu_that_torch_cannot_use_is_named(photos, monkeypatch):
    monkeypatch.setattr(machine, "DEVICES", Path())
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    options = "--trainer.accelerator auto --trainer.fast_dev_run true"
    assert "GPU" not in fit("image", photos, options).err
    Path("nvidia0").touch()
    assert "Update the NVIDIA driver" in fit("image", photos, options).err

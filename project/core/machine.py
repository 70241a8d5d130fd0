"""How much of this machine a process may use."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path

import torch

CGROUP = Path("/sys/fs/cgroup")
DEVICES = Path("/dev")
QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # cgroups 2 and 1
_runs = 1


def share_cores(runs: int) -> None:
    """From now on, this process counts as one of so many `runs` that work side by side on this machine."""
    global _runs
    _runs = runs


def available_cores(processes: int = 1) -> int:
    """The cores of each of the `processes` that train on this machine."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    own = allowed // processes
    # srun starts each process as a task with cores of its own. torchrun's processes share one task's.
    if int(os.environ.get("SLURM_NTASKS", 1)) > 1 and "TORCHELASTIC_RUN_ID" not in os.environ:
        own = min(allowed, int(os.environ.get("SLURM_CPUS_PER_TASK", own)))
    if quota := _container_quota():
        own = min(own, quota // processes)
    return max(own // _runs, 1)


def _container_quota() -> int | None:
    for names in QUOTA_FILES:
        with suppress(OSError, ValueError):  # no such file, or `max`
            quota, period = map(int, " ".join((CGROUP / name).read_text() for name in names).split())
            return math.ceil(quota / period) if quota > 0 else None
    return None


def has_unusable_gpu() -> bool:
    """Whether the machine shows an NVIDIA card that is not hidden on purpose, and torch cannot use it."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return any(DEVICES.glob("nvidia[0-9]*")) and not hidden and not torch.cuda.is_available()


def has_bfloat16() -> bool:
    """Whether the processor multiplies in it natively. Any other emulates it, more slowly than float32."""
    abilities = torch.cpu.get_capabilities()
    return torch.backends.mkldnn.is_available() and any(map(abilities.get, ("avx512_bf16", "amx_bf16")))


def peak_memory(device: torch.device) -> float:
    """In bytes: of tensors on a GPU, or else of this process. NaN where the system does not tell."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    try:
        import resource
    except ImportError:  # Windows
        return math.nan
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.get_device_module(device).synchronize()

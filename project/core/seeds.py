"""Every random choice of a run derives from its seed and the place where the choice is made."""

import hashlib
import os
import random

import numpy as np
import torch


def run_seed() -> int:
    """The seed given to Lightning's `seed_everything`."""
    return int(os.environ.get("PL_GLOBAL_SEED", 0))


def derive_seed(*parts: int | str | bytes) -> int:
    """A 63-bit seed that is the same for the same parts in every process."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) >> 1


def reseed(seed: int, device: torch.device | None = None) -> None:
    """Seed Python, NumPy and torch. `torch.manual_seed` visits every backend: too slow for each sample."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if device is not None and device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)

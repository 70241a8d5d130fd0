"""Keeping sums exact when a model is cast to half precision."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

import torch
from torch import Tensor, nn


class Uncast(nn.Module):
    """Follows its parent to another device, but not to another dtype. In bfloat16, 256 + 1 is 256."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        return super()._apply(lambda tensor: tensor.to(fn(tensor).device), recurse)


def at_least_float32(values: Tensor) -> Tensor:
    return values.float() if values.dtype in (torch.float16, torch.bfloat16) else values


@contextmanager
def plain_tensors() -> Iterator[None]:
    """New tensors are float32 and on the CPU, whichever defaults a trainer has set."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.device("cpu"):
            yield
    finally:
        torch.set_default_dtype(dtype)

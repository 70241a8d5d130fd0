"""Small exchanges between processes. They run on the CPU, so they never wait for a GPU's queue."""

from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

import torch
import torch.distributed as dist

T = TypeVar("T")
# Only torch may own a group. One that outlives `destroy_process_group` keeps its threads, and a thread that
# frees a tensor while Python shuts down aborts the process.
_side_groups: "WeakValueDictionary[str, dist.ProcessGroup]" = WeakValueDictionary()


def _cpu_group() -> "dist.ProcessGroup | None":
    """None stands for the default group."""
    if dist.get_backend() == "gloo":
        return None
    if "gloo" not in _side_groups:
        _side_groups["gloo"] = cast(dist.ProcessGroup, dist.new_group(backend="gloo"))
    return _side_groups["gloo"]


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def gather(value: T) -> list[T]:
    """Every process's value, in order of rank. All processes must call this together."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, value, group=_cpu_group())
    return values


def maximum(value: int) -> int:
    """The largest of every process's value. All processes must call this together."""
    if world_size() == 1:
        return value
    shared = torch.tensor(value)
    dist.all_reduce(shared, dist.ReduceOp.MAX, group=_cpu_group())
    return int(shared)


def anyone(condition: object) -> bool:
    """Whether the condition holds on any process. All processes must call this together."""
    return bool(maximum(int(bool(condition))))


def barrier() -> None:
    maximum(0)

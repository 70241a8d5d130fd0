"""What goes into and comes out of a task's `step`. Outputs and targets may be any structure of tensors."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.distributed as dist
from lightning_utilities import apply_to_collection
from torch import Tensor

from project.core import ranks
from project.core.batches import send
from project.core.errors import require
from project.spec import Batch, DataSpec

log = logging.getLogger(__name__)
Row = dict[str, Any]  # one line of a predictions file
Result = dict[str, Any]  # what `step` returns


def map_tensors(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    return apply_to_collection(value, Tensor, change, allow_frozen=True)


def as_output(output: Any, data: DataSpec) -> Any:
    """A single logit z for two classes is the pair (0, z): its softmax is the sigmoid of z."""
    is_single = isinstance(output, Tensor) and output.ndim == 1 and data.label_kind != "none"
    return torch.stack([torch.zeros_like(output), output], dim=1) if is_single else output


def completed(result: Result, batch: Batch, data: DataSpec) -> Result:
    """With all the keys that metrics and callbacks read. `logits` is another name for the `output`."""
    require(isinstance(result, Mapping), 'The task\'s `step` must return a dict, such as {"loss": loss}.')
    output = as_output(map_tensors(Tensor.detach, result.get("output", result.get("logits"))), data)
    defaults = {"weight": len(batch["index"]), "target": batch.get("target")}
    return {**defaults, **result, "output": output, "logits": output}


def tensors_of(result: object) -> tuple[Tensor, Tensor] | None:
    """A step's logits and target, unless either is anything but one tensor."""
    if isinstance(result, dict) and all(isinstance(result.get(key), Tensor) for key in ("logits", "target")):
        return result["logits"], result["target"]
    return None


def has_one_label(data: DataSpec) -> bool:
    """Whether a sample's target is one class, one set of tags or one row of numbers."""
    return not data.dense and data.label_kind != "none"


def select(value: Any, chosen: Tensor) -> Any:
    """The samples that a (B) mask chooses. A `ValueError` says that `value` has no part for each sample."""
    if value is None:
        return None
    if isinstance(value, Mapping):
        return {key: select(part, chosen) for key, part in value.items()}
    if type(value) is tuple:
        return tuple(select(part, chosen) for part in value)
    if isinstance(value, list):
        return [part for part, is_chosen in zip(value, chosen.tolist(), strict=True) if is_chosen]
    if isinstance(value, Tensor) and value.shape[:1] == chosen.shape:
        return value[chosen]
    raise ValueError(f"A {type(value).__name__} cannot be divided by sample.")


def checked_rows(samples: list[list[Row]], batch: Batch) -> list[list[Row]]:
    """Lines that are not grouped by sample would be written beside the wrong paths."""
    require(
        len(samples) == len(batch["index"]) and all(isinstance(rows, list) for rows in samples),
        "The task's `rows` must return a list of lines for each sample: [[{...}, {...}], [], [{...}]].",
    )
    require(
        all(isinstance(row.get("error", ""), str) for rows in samples for row in rows),
        "The task's `rows` has a column `error`, which is kept for inputs that cannot be read. Rename it.",
    )
    return samples


def weighted_among_processes(loss: Tensor, weight: Tensor | float) -> Tensor:
    """DDP averages the processes' means, which is the true mean only if they weigh the same."""
    if (processes := ranks.world_size()) == 1:
        return loss
    own = send(torch.as_tensor(weight, dtype=torch.float32), loss.device)
    total = own.clone()
    dist.all_reduce(total)
    return loss * (own * processes / total.where(total > 0, 1))


def warn_of_normalised(pixels: Tensor) -> None:
    low, high = pixels.aminmax()
    if pixels.is_floating_point() and (low < 0 or high > 2):
        log.warning(
            f"The pixels run from {low:.3g} to {high:.3g}. The model normalises them itself: give it "
            "uint8, or floats from 0 to 1."
        )

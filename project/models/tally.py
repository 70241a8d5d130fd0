"""Running any torchmetrics objects over a split: joining their states, storing them, and reading them."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn
from torchmetrics import Metric
from torchmetrics.utilities.data import dim_zero_cat, dim_zero_max, dim_zero_min, dim_zero_sum

from project.core import PACKAGE, ranks
from project.core.errors import UserError, require
from project.models.metrics import Ratios
from project.models.steps import Result, map_tensors
from project.nets.precision import Uncast, at_least_float32

log = logging.getLogger(__name__)
State = dict[str, Tensor | list[Tensor]]


class Tally(Uncast):
    """The losses and scores of one split."""

    def __init__(self, loss_names: Sequence[str], scores: dict[str, Metric]) -> None:
        super().__init__()
        self.losses = Ratios(loss_names)
        self.scores = nn.ModuleDict(scores)
        self.unmergeable = [name for name, metric in scores.items() if not _is_mergeable(metric)]
        for _, part in _parts(self.scores):
            if _keeps_lists(part):
                part.distributed_available_fn = bool  # which returns False: `take` joins these itself
        # By result. Other metrics than ours name the entries of their dict only when they compute it.
        self.higher_is_better = dict.fromkeys(loss_names, False) | {
            result: metric.higher_is_better
            for name, metric in scores.items()
            for result in getattr(metric, "names", [name])
        }

    def named_metrics(self) -> list[tuple[str, Any]]:
        return [("loss", self.losses), *self.scores.items()]

    def update(self, result: Result) -> None:
        if missing := [name for name in self.losses.names if name not in result]:
            raise UserError(f"The task's `step` must return `{missing[0]}`, in evaluation too.")
        self.losses.update([result[name].detach() for name in self.losses.names], result["weight"])
        self.update_scores(list(self.scores), result["logits"], result["target"])

    def update_scores(self, names: list[str], output: object, target: object) -> None:
        if not names:
            return
        require(
            output is not None,
            "The task's `step` returns neither `logits` nor `output`, which its metrics need. For a task "
            "that is judged by its loss alone, set --data.label_kind none and define no `metrics`.",
        )
        given = map_tensors(at_least_float32, (output,) if target is None else (output, target))
        for name in names:
            metric: Any = self.scores[name]
            is_ours = type(metric).__module__.startswith(f"{PACKAGE}.")
            # Many of torchmetrics' own fail on the channels-last layout that images and their outputs have.
            metric.update(*(given if is_ours else map_tensors(Tensor.contiguous, given)))

    def absorb(self, other: "Tally") -> None:
        """Add another tally's samples. The `unmergeable` scores must have been shown those themselves."""
        for (name, mine), (_, theirs) in zip(self.named_metrics(), other.named_metrics(), strict=True):
            if name not in self.unmergeable:
                mine.merge_state(theirs)

    def take(self) -> dict[str, Any]:
        """The results over all processes, which must call this together. The tally starts afresh."""
        results: dict[str, Any] = {}
        for name, metric in self.named_metrics():
            for _, part in _parts(metric):
                if _keeps_lists(part) and ranks.world_size() > 1:
                    _join_processes(part)
                part._update_count += 1  # a merged or restored state is not an empty one: do not warn
            value = metric.compute()
            entries = value if isinstance(value, dict) else {name: value}
            for entry in entries:
                self.higher_is_better.setdefault(entry, metric.higher_is_better)
            results |= entries
        self.reset()
        return results

    def take_scores(self) -> dict[str, float]:
        """The same, without the losses and whatever is no single number."""
        return {name: value for name, value in numbers(self.take()).items() if name not in self.losses.names}

    @torch.inference_mode(False)  # or, after `validate`, a `fit` could not add to the new sums
    def reset(self) -> None:
        for _, metric in self.named_metrics():
            metric.reset()

    def state(self) -> list[State]:
        return [
            {
                prefix + key: _copy(value, "cpu")
                for prefix, part in _parts(metric)
                for key, value in part.metric_state.items()
            }
            for _, metric in self.named_metrics()
        ]

    def restore(self, processes: list[list[State]]) -> None:
        """Start from the `state` of any number of processes."""
        self.reset()
        for number, states in enumerate(processes):
            for (name, metric), state in zip(self.named_metrics(), states, strict=True):
                if name not in self.unmergeable:
                    metric.merge_state({key: _fitted(value, metric, key) for key, value in state.items()})
                elif number == 0:
                    _assign(metric, state)
                elif number == 1:
                    log.warning(f"With fewer processes, train/{name} misses some samples of this epoch.")


def numbers(results: Mapping[str, object]) -> dict[str, float]:
    """The results that can be logged."""
    return {
        name: float(value)
        for name, value in results.items()
        if isinstance(value, Real)
        or (isinstance(value, Tensor) and value.numel() == 1 and name != "confusion")
    }


def _keeps_lists(metric: Metric) -> bool:
    return any(isinstance(state, list) for state in metric._defaults.values())


def _join_processes(metric: Metric) -> None:
    """torchmetrics sends a list item by item, and so hangs unless all processes have equally many."""
    processes = ranks.gather(_copy(metric.metric_state, "cpu"))
    for key, reduce in metric._reductions.items():
        parts = _copy([states[key] for states in processes], metric.device)
        joined: list[Tensor] | Tensor
        if isinstance(parts[0], list):
            joined = [item for part in parts for item in part]
        else:
            joined = dim_zero_cat(parts) if reduce is dim_zero_cat else torch.stack(parts)
        setattr(metric, key, reduce(joined) if callable(reduce) and reduce is not dim_zero_cat else joined)


def _parts(metric: nn.Module) -> Iterator[tuple[str, Metric]]:
    """A metric and those that it wraps, each with a prefix for the names of its states."""
    for path, part in metric.named_modules():
        if isinstance(part, Metric):
            yield f"{path}." if path else "", part


def _is_mergeable(metric: Metric) -> bool:
    """Whether `merge_state` is right. It refuses a correlation, misweighs means and skips what is wrapped."""
    exact = (dim_zero_sum, dim_zero_cat, dim_zero_min, dim_zero_max)
    return (
        metric.full_state_update is False
        and not metric.dist_sync_on_step
        and len(list(_parts(metric))) == 1
        and all(reduction in exact for reduction in metric._reductions.values())
    )


def _assign(metric: Metric, state: State) -> None:
    for prefix, part in _parts(metric):
        for key in part.metric_state:
            if prefix + key in state:  # format 1 holds nothing of a wrapped metric
                setattr(part, key, _fitted(state[prefix + key], part, key))


def _fitted(stored: Tensor | list[Tensor], metric: Metric, key: str) -> Tensor | list[Tensor]:
    """A stored state, on the metric's device and in its precision: a Mac has no float64 sums."""
    own = getattr(metric, key, None)
    if isinstance(own, Tensor) and isinstance(stored, Tensor) and own.is_floating_point():
        stored = stored.to(own.dtype)
    return _copy(stored, metric.device)


def _copy(value: Any, device: torch.device | str) -> Any:
    return map_tensors(lambda tensor: tensor.to(device, copy=True), value)

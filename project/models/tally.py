"""Running any torchmetrics objects over a split: joining their states, storing them, and reading them."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torchmetrics import Metric
from torchmetrics.utilities.data import dim_zero_cat, dim_zero_max, dim_zero_min, dim_zero_sum

from project.models.metrics import Ratios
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
        # By result. Other metrics than ours name the entries of their dict only when they compute it.
        self.higher_is_better = dict.fromkeys(loss_names, False) | {
            result: metric.higher_is_better
            for name, metric in scores.items()
            for result in getattr(metric, "names", [name])
        }

    def named_metrics(self) -> list[tuple[str, Any]]:
        return [("loss", self.losses), *self.scores.items()]

    def update(self, output: dict[str, Any]) -> None:
        self.losses.update([output[name].detach() for name in self.losses.names], output["weight"])
        self.update_scores(list(self.scores), output["logits"], output["target"])

    def update_scores(self, names: list[str], logits: Tensor, target: Tensor) -> None:
        for name in names:
            self.scores[name].update(at_least_float32(logits), at_least_float32(target))  # type: ignore[operator]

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
        results = self.take().items()
        return {
            name: float(value)
            for name, value in results
            if name not in (*self.losses.names, "confusion", "class_scores", "pairs")
        }

    @torch.inference_mode(False)  # or, after `validate`, a `fit` could not add to the new sums
    def reset(self) -> None:
        for _, metric in self.named_metrics():
            metric.reset()

    def state(self) -> list[State]:
        return [
            {
                prefix + key: _copy(value, torch.device("cpu"))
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


def _parts(metric: Metric) -> Iterator[tuple[str, Metric]]:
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


def _copy(value: Tensor | list[Tensor], device: torch.device) -> Tensor | list[Tensor]:
    return value.to(device, copy=True) if isinstance(value, Tensor) else [item.to(device) for item in value]

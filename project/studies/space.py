"""What a sweep varies, and the trials that follow from it: a grid, or Optuna's draws."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import yaml

from project.core.construct import describe
from project.core.errors import UserError, import_extra, require

Values = dict[str, str]  # a trial's, as they would be typed
SCALES = ("log", "linear", "int")
RANDOM_TRIALS = 5  # before Optuna starts to follow the scores


@dataclass(frozen=True)
class Range:
    scale: str
    low: float
    high: float

    def text(self, number: float) -> str:
        """Few digits, so that the table shows the very value that was used."""
        if self.scale == "int":
            return str(round(number))
        return str(min(max(float(f"{number:.4g}"), self.low), self.high))


Axis = Range | list[str]
Space = dict[str, Axis]


def read_axis(key: str, given: str | Sequence[object]) -> Axis:
    """From a list of values, from `A,B,[C,D]`, or from a range such as `log:1e-4:1e-1`."""
    advice = f"Write --vary {key}=A,B or a range: log:1e-4:1e-1, linear:0:0.5 or int:1:8."
    if not isinstance(given, str):
        choices = [plain if isinstance(plain, str) else json.dumps(plain) for plain in map(describe, given)]
    elif given.partition(":")[0] in SCALES:
        return _read_range(key, given, advice)
    else:
        try:  # YAML knows which commas stand within a list or within quotes
            items = yaml.compose(listed := f"[{given}]", yaml.BaseLoader).value  # type: ignore[union-attr]
        except yaml.YAMLError:
            raise UserError(f"{key}: {given} is no list of values. {advice}") from None
        spans = [listed[item.start_mark.index : item.end_mark.index] for item in items]
        choices = [i.value if isinstance(i.value, str) else s for i, s in zip(items, spans, strict=True)]
    require(choices, f"{key} has no values to try. {advice}")
    return list(dict.fromkeys(choices))


def _read_range(key: str, text: str, advice: str) -> Range:
    scale, *ends = text.split(":")
    try:
        low, high = map(int if scale == "int" else float, ends)
    except ValueError:
        raise UserError(f"{key}: {text} is no range. {advice}") from None
    require(-math.inf < low < high < math.inf, f"{key}: {text} must run from a number to a higher one.")
    require(scale != "log" or low > 0, f"{key}: a log range must start above 0. Or use linear:{low}:{high}.")
    return Range(scale, low, high)


def probes(space: Space) -> list[Values]:
    """Enough trials to show each value, and each range's type, to the config's checks."""
    tried = {
        key: [axis.text(axis.low + (axis.high - axis.low) / math.pi)] if isinstance(axis, Range) else axis
        for key, axis in space.items()
    }
    first = {key: values[0] for key, values in tried.items()}
    return [first, *(first | {key: value} for key, values in tried.items() for value in values[1:])]


def grid(space: Space) -> list[Values]:
    choices = {key: axis for key, axis in space.items() if isinstance(axis, list)}
    for key in space:
        require(key in choices, f"{key}: a range needs a search. Add --trials 20, or list values as A,B.")
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def draw(space: Space, earlier: Sequence[tuple[Values, float]], seed: int) -> Values:
    """A function of its arguments alone, so that no study need be stored. Higher scores are better."""
    optuna = import_extra("optuna", "optuna", "--trials")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    kinds, shapes = optuna.distributions, {}
    for key, axis in space.items():
        if isinstance(axis, list):
            shapes[key] = kinds.CategoricalDistribution(axis)
        else:
            kind = kinds.IntDistribution if axis.scale == "int" else kinds.FloatDistribution
            shapes[key] = kind(axis.low, axis.high, log=axis.scale == "log")
    sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed % 2**32)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for values, score in earlier:
        params = {key: float(v) if isinstance(space[key], Range) else v for key, v in values.items()}
        study.add_trial(optuna.trial.create_trial(params=params, distributions=shapes, value=score))
    drawn = study.ask(shapes).params
    return {k: axis.text(drawn[k]) if isinstance(axis, Range) else drawn[k] for k, axis in space.items()}

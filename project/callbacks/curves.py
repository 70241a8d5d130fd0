import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from project.callbacks.figures import caption, new_figure, to_png
from project.callbacks.monitor import words

COLUMNS, MAX_PANELS = 3, 12
SPLIT_WORDS = {"train", "training", "val", "test", "step", "epoch"}
Rows = Sequence[dict[str, str]]  # of metrics.csv


class Curve(NamedTuple):
    label: str
    column: str
    rows: Rows
    colour: int


def group_curves(names: Sequence[str]) -> dict[str, list[str]]:
    """Names by what they measure, so that `train_loss` and `val_loss` share a chart. Losses come first."""
    groups = defaultdict(list)
    for name in names:
        is_repeat = name.endswith("_epoch") and {name[:-6], f"{name[:-6]}_step"} & set(names)
        if name not in ("step", "epoch") and not name.startswith("time/") and not is_repeat:
            measure = " ".join(word for word in words(name) if word and word not in SPLIT_WORDS)
            groups[measure or name].append(name)
    return dict(sorted(groups.items(), key=lambda group: ("loss" not in group[0], -len(group[1]))))


def draw_curves(names: Sequence[str], rows: Rows) -> bytes:
    """The columns of metrics.csv by step, as a PNG file."""
    logged = [name for name in names if any(row.get(name) for row in rows)]
    panels = {}
    for measure, members in group_curves(logged).items():
        title = measure if len(members) > 1 else members[0]
        panels[title] = [Curve(name, name, rows, colour) for colour, name in enumerate(members)]
    return _draw(panels)


def draw_runs(runs: Mapping[str, Rows]) -> bytes:
    """A chart for each column of metrics.csv, with a colour for each run."""
    logged = dict.fromkeys(name for rows in runs.values() for row in rows for name in row if row[name])
    names = [name for members in group_curves(list(logged)).values() for name in members]
    return _draw({name: [Curve(run, name, runs[run], n) for n, run in enumerate(runs)] for name in names})


def _draw(charts: Mapping[str, Sequence[Curve]]) -> bytes:
    panels = list(charts.items())[:MAX_PANELS]
    down = max(math.ceil(len(panels) / COLUMNS), 1)
    with new_figure(12, 3.4 * down, layout=None) as figure:  # a fixed layout draws twice as fast
        figure.subplots_adjust(0.06, 0.14 / down, 0.99, 1 - 0.09 / down, wspace=0.24, hspace=0.33)
        for place, (title, curves) in enumerate(panels, start=1):
            axes = figure.add_subplot(down, min(len(panels), COLUMNS), place)
            for label, column, rows, colour in curves:
                if points := [(int(row["step"]), float(row[column])) for row in rows if row.get(column)]:
                    style = f"C{colour % 10}{'.' if len(points) < 60 else ''}{'--' if colour > 9 else '-'}"
                    axes.plot(*zip(*points, strict=True), style, label=caption(label, 40))
            axes.set(title=caption(title, 40), xlabel="step")
            axes.grid(alpha=0.3)
            if len(curves) > 1:
                axes.legend(frameon=False, loc="upper right" if "loss" in title else "lower right")
        return to_png(figure)

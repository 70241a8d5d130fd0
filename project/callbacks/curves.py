from collections.abc import Sequence

from project.callbacks.figures import new_figure, to_png

PANELS = {
    "loss": ["train/loss", "val/loss"],
    "accuracy": ["train/acc", "val/acc", "val/miou"],
    "learning rate": ["lr"],
}


def draw_curves(rows: Sequence[dict[str, str]]) -> bytes:
    """Loss, accuracy and learning rate by step, from the rows of metrics.csv, as a PNG file."""
    with new_figure(12, 3.4, layout=None) as figure:  # a fixed layout draws twice as fast
        figure.subplots_adjust(left=0.05, right=0.99, top=0.91, bottom=0.14, wspace=0.22)
        for axes, (title, names) in zip(figure.subplots(1, len(PANELS)), PANELS.items(), strict=True):
            for name in names:
                if points := [(int(row["step"]), float(row[name])) for row in rows if row.get(name)]:
                    axes.plot(*zip(*points, strict=True), label=name, marker="." if len(points) < 60 else "")
            axes.set(title=title, xlabel="step")
            axes.grid(alpha=0.3)
            if len(axes.lines) > 1:
                axes.legend(frameon=False, loc="upper right" if title == "loss" else "lower right")
        return to_png(figure)

"""Draws the curves of schedules.md, from real runs with each overlay: python docs/draw_schedules.py"""

import csv
import tempfile
from pathlib import Path

from project.callbacks.figures import new_figure, to_png
from project.cli import main

DOCS, EPOCHS, STEPS = Path(__file__).parent, 20, 10
# Noise cannot be learned, so its validation loss stalls as Plateau needs.
RUN = (
    f"fit --config image --config schedules/constant --data SyntheticData --data.shape [3,8,8] "
    f"--data.samples {8 * STEPS} --data.batch_size 8 --trainer.max_epochs {EPOCHS} "
    "--trainer.log_every_n_steps 1 --checkpoint false --pictures false --trainer.logger false"
)

for overlay in sorted(DOCS.parent.glob("configs/schedules/*.yaml")):
    with tempfile.TemporaryDirectory() as folder:
        main([*RUN.split(), "--config", str(overlay), "--run_dir", folder])
        rates = [
            float(row["lr"]) for row in csv.DictReader(Path(folder, "metrics.csv").read_text().splitlines())
        ]
    with new_figure(3.6, 1.9) as figure:
        axes = figure.subplots()
        axes.stairs(rates, [step / STEPS for step in range(len(rates) + 1)], baseline=None, linewidth=1.5)
        axes.set(
            xlabel="epochs done",
            ylabel="rate",
            xlim=(0, EPOCHS),
            ylim=(-1e-4, 3.2e-3),
            xticks=range(0, EPOCHS + 1, 5),
        )
        axes.grid(alpha=0.3)
        (DOCS / "pictures" / f"{overlay.stem}.png").write_bytes(to_png(figure))

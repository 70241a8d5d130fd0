import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import pytorch_lightning as pl
import rich
from rich import progress


def make_bar(show: bool = True) -> progress.Progress:
    """A progress bar that leaves no trace, and that stays away when the output is no terminal."""
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=None),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left  {task.fields[details]}", markup=False),
        disable=not (show and rich.get_console().is_terminal),
        transient=True,
        refresh_per_second=4,
        speed_estimate_period=120,
    )


@contextmanager
def counting(title: str, total: int | None, show: bool = True) -> Iterator[Callable[[int], None]]:
    bar = make_bar(show)
    task = bar.add_task(title, total=total, details="")
    if not bar.disable:
        bar.start()
    try:
        yield lambda done: bar.update(task, completed=done)
    finally:
        if not bar.disable:
            bar.stop()


class BatchBar(pl.Callback):
    """A progress bar for `validate`, `test` and `predict`."""

    def __init__(self) -> None:
        self._open = ExitStack()

    def on_predict_start(self, trainer: pl.Trainer, model: pl.LightningModule) -> None:
        total = sum([*trainer.num_val_batches, *trainer.num_test_batches, *trainer.num_predict_batches])
        known = int(total) if math.isfinite(total) else None
        self._report = self._open.enter_context(counting("Batches", known, trainer.is_global_zero))
        self._done = 0

    def on_predict_batch_end(self, *args: object, **kwargs: object) -> None:
        self._done += 1
        self._report(self._done)

    def on_predict_end(self, *args: object) -> None:
        self._open.close()

    on_validation_start = on_test_start = on_predict_start  # type: ignore[assignment]
    on_validation_batch_end = on_test_batch_end = on_predict_batch_end
    on_validation_end = on_test_end = on_exception = on_predict_end  # type: ignore[assignment]

import pytorch_lightning as pl
import torch

from project.core.progress import ends_row, log_row


class LogRates(pl.Callback):
    """Logs the learning rate that a step used: as `lr`, and for further optimizers as `lr_2` and so on."""

    def on_train_batch_start(self, trainer: pl.Trainer, *args: object) -> None:
        self._rates = [
            group.get("lr") for optimizer in trainer.optimizers for group in optimizer.param_groups[:1]
        ]

    def on_train_batch_end(
        self, trainer: pl.Trainer, model: pl.LightningModule, outputs: object, batch: object, batch_idx: int
    ) -> None:
        if ends_row(trainer, batch_idx):
            numbered = enumerate(self._rates, start=1)
            rates = {f"lr_{n}" if n > 1 else "lr": float(rate) for n, rate in numbered if rate is not None}
            trainer.callback_metrics.update(
                {k: torch.tensor(v, dtype=torch.float64) for k, v in rates.items()}
            )
            log_row(trainer, rates)

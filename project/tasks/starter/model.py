import pytorch_lightning as pl
import torch
from torch import Tensor, nn


class StarterModel(pl.LightningModule):
    """Classifies rows of numbers with one hidden layer.

    Args:
        features: The numbers in a row.
        classes: How many classes there are.
        width: The size of the hidden layer.
        lr: The learning rate.
    """

    def __init__(self, features: int = 64, classes: int = 10, width: int = 128, lr: float = 1e-2) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.Linear(features, width), nn.ReLU(), nn.Linear(width, classes))
        self.lr = lr

    def forward(self, rows: Tensor) -> Tensor:
        return self.net(rows)

    def training_step(self, batch: list[Tensor]) -> Tensor:
        rows, labels = batch
        loss = nn.functional.cross_entropy(self(rows), labels)
        self.log("train/loss", loss)
        return loss

    def validation_step(self, batch: list[Tensor]) -> None:
        self.score(batch, "val")

    def test_step(self, batch: list[Tensor]) -> None:
        self.score(batch, "test")

    def score(self, batch: list[Tensor], split: str) -> None:
        rows, labels = batch
        logits = self(rows)
        self.log(f"{split}/loss", nn.functional.cross_entropy(logits, labels), sync_dist=True)
        self.log(f"{split}/acc", (logits.argmax(1) == labels).float().mean(), sync_dist=True)

    def predict_step(self, batch: list[Tensor]) -> Tensor:
        return self(batch[0]).argmax(1)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.lr)

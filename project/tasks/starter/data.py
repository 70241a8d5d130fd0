import pytorch_lightning as pl
import torch
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset, random_split


class StarterData(pl.LightningDataModule):
    """Alpaydin and Kaynak's handwritten digits, which come with scikit-learn, as rows of 64 numbers.

    Args:
        batch_size: The samples in one process's batch.
    """

    def __init__(self, batch_size: int = 32) -> None:
        super().__init__()
        self.batch_size = batch_size

    def setup(self, stage: str) -> None:
        rows, labels = load_digits(return_X_y=True)
        samples = TensorDataset(torch.tensor(rows / 16).float(), torch.tensor(labels))
        generator = torch.Generator().manual_seed(0)  # so that the run's seed does not change the split
        self.train_set, self.val_set, self.test_set = random_split(samples, [0.7, 0.15, 0.15], generator)

    def train_dataloader(self) -> DataLoader:
        return DataLoader(self.train_set, batch_size=self.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(self.val_set, batch_size=self.batch_size)

    def test_dataloader(self) -> DataLoader:
        return DataLoader(self.test_set, batch_size=self.batch_size)

    def predict_dataloader(self) -> DataLoader:
        return self.test_dataloader()

"""A model that asks for the number of steps makes Lightning start the loader before any cache is filled."""

import multiprocessing

import pytest

from project.callbacks import FillCaches
from project.data import ImageData
from project.models import ImageClassifier
from tests.parts import Plain
from tests.python_runs import TRAINERS, make_trainer


class Counting(ImageClassifier):
    def configure_optimizers(self):
        self.steps, self.shapes = self.trainer.estimated_stepping_batches, []
        self.early_workers = set(multiprocessing.active_children())
        return super().configure_optimizers()

    def on_train_batch_start(self, batch, number):
        self.shapes.append(batch["input"].shape)
        self.workers = set(multiprocessing.active_children())


@pytest.mark.parametrize("kind", TRAINERS)
def test_every_epoch_trains_on_the_cached_features(photos, kind):
    others = set(multiprocessing.active_children())
    model = Counting(backbone=Plain(width=5), freeze=True)
    data = ImageData(8, root=photos, batch_size=8, num_workers=1, cache_features=True)
    make_trainer(kind, FillCaches(), max_epochs=2).fit(model, data)
    assert model.shapes == [(8, 5)] * 6
    assert model.steps == 6
    assert len(early := model.early_workers - others) == 1
    assert not early & model.workers

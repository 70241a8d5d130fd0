"""A model that asks for the number of steps makes Lightning start the loader before any cache is filled."""

import multiprocessing

import pytest

from project.callbacks import FillCaches
from project.data import ImageData
from project.models import ImageClassifier
from tests.parts import Plain
from tests.python_runs import TRAINERS, make_trainer
from tests.run import TROUBLE, assert_same_run, fit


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


def test_asking_changes_nothing_in_a_run_that_is_stopped_and_continued(photos, troubled):
    options = f"{TROUBLE} --model.freeze true --data.cache_features true --data.num_workers 1"
    asking = f"{options} --model {__name__}.Counting"
    troubled("SIGTERM train 7", "image", photos, asking, status=143)
    assert_same_run(fit("image", photos, asking).folder, fit("image", photos, options, "usual").folder)

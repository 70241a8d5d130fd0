import pytorch_lightning as pl
import torch

from project.tasks.starter.data import StarterData
from project.tasks.starter.model import StarterModel
from tests.run import cli, read_json, scores

QUIET = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


def test_it_learns_and_predicts_under_a_stock_trainer():
    pl.seed_everything(0, verbose=False)
    model, data, trainer = StarterModel(), StarterData(), pl.Trainer(max_epochs=3, **QUIET)
    trainer.fit(model, data)
    hits = torch.cat(trainer.predict(model, data)) == data.test_set[:][1]
    assert hits.float().mean() > 0.9


def test_its_config_trains_and_its_run_is_scored():
    cli("fit --config starter --trainer.max_epochs 3 --trainer.accelerator cpu --run_dir run")
    assert read_json("run/summary.json")["val/acc"] > 0.9
    assert scores("run", command="test")["test/acc"] > 0.9


def test_the_split_is_the_same_for_every_seed():
    splits = []
    for seed in (0, 1):
        pl.seed_everything(seed, verbose=False)
        (data := StarterData()).setup("fit")
        splits.append(data.val_set.indices)
    assert splits[0] == splits[1]

import pytest
import torch
from torchmetrics import MeanMetric

from project.models import ImageClassifier
from tests.run import TROUBLE, checkpoint, cli, column, fit


class Rising(MeanMetric):
    """Its value is the number of the epoch."""

    def __init__(self, model):
        super().__init__()
        self.epoch = lambda: model.current_epoch

    def update(self, logits, target):
        super().update(torch.tensor(self.epoch() + 1.0))


class Good(Rising):
    higher_is_better = True


class Bad(Rising):
    higher_is_better = False


class Judged(ImageClassifier):
    def metrics(self, training):
        own = {"distance": Bad, "terrain_loss": Good, "mystery": Rising, "iou_terrain": Rising, "mae": Rising}
        return super().metrics(training) | (
            {} if training else {name: cls(self) for name, cls in own.items()}
        )


JUDGED = f"--model {__name__}.Judged"


@pytest.mark.parametrize(
    ("name", "best"), [("distance", 1), ("terrain_loss", 2), ("iou_terrain", 2), ("mae", 1)]
)
def test_the_best_is_in_the_metrics_own_direction(photos, name, best):
    plateau = f"--schedule Plateau --schedule.monitor val/{name} --schedule.patience 1"
    fit("image", photos, f"{JUDGED} --checkpoint.monitor val/{name} {plateau}")
    assert checkpoint("run", "best")["metrics"][f"val/{name}"] == best
    assert checkpoint("run")["callbacks"]["Plateau"]["cuts"] == 2 - best


def test_an_unknown_direction_is_asked_for_and_costs_no_training(photos):
    error = fit("image", photos, f"{JUDGED} --checkpoint.monitor val/mystery", status=1).err
    assert "--checkpoint.mode" in error
    assert "Continuing after step 6" in cli("fit --run_dir run --checkpoint.mode min").out
    assert checkpoint("run", "best")["global_step"] == 6


def test_a_corrected_direction_holds_from_the_resume_on(photos, troubled):
    options = f"{TROUBLE} {JUDGED} --checkpoint.monitor val/mystery --checkpoint.mode min"
    troubled("SIGTERM train 7", "image", photos, options, status=143)
    cli("fit --run_dir run --checkpoint.mode max")
    assert checkpoint("run", "best")["metrics"]["val/mystery"] == max(column("run", "val/mystery"))

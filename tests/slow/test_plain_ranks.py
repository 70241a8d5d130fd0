"""Plain modules on two processes."""

from pathlib import Path

import pytest
import torch

from tests.plain import GAN, LANGUAGE, REGRESSION, STOPPABLE, LanguageModel, Text
from tests.ranks import run_ranks
from tests.run import checkpoint, cli, history, read_json

pytestmark = pytest.mark.slow


def on_two(line, status=0, **variables):
    ended = run_ranks(line, 2, **variables)
    assert ended.statuses == [status] * 2, ended.out
    assert "Warning" not in ended.out
    return ended.out


@pytest.mark.parametrize(
    "parts", [f"{REGRESSION} --data.workers 1", GAN, LANGUAGE], ids=["regression", "GAN", "stream"]
)
def test_a_stopped_run_ends_on_the_weights_of_an_unbroken_one(parts):
    line = f"fit {parts} {STOPPABLE}"
    on_two(f"{line} --run_dir whole")
    for place in ("train 1", "train 5"):
        on_two(f"{line} --run_dir run", 143, STOP=place)
    on_two(f"{line} --run_dir run")
    assert (
        checkpoint("run")["loops"]["fit_loop"]["state_dict"]["position"]["step"] == 9
    )  # half of the batches
    torch.testing.assert_close(
        checkpoint("run")["state_dict"], checkpoint("whole")["state_dict"], rtol=0, atol=0
    )
    assert history("run") == history("whole")


def test_a_logged_mean_is_over_all_processes():
    cli(f"fit {REGRESSION} {STOPPABLE} --run_dir run")
    on_two("validate --ckpt_path run --trust tests.plain --trainer.accelerator cpu --output two.json")
    assert read_json("two.json")["val_loss"] == pytest.approx(read_json("run/summary.json")["best/val_loss"])


@pytest.mark.parametrize(
    ("divides_itself", "expected"), [(False, [*range(24)]), (True, [*range(28), *range(1000, 1028)])]
)
def test_a_stream_is_divided_once(divides_itself, expected):
    Path("numbers").mkdir()
    options = f"--model.windows 28 --model.divides_itself {divides_itself} --trainer.max_epochs 1"
    on_two(f"fit {LANGUAGE} {STOPPABLE} {options}")
    assert sorted(int(n) for file in Path("numbers").iterdir() for n in file.read_text().split()) == expected


class Sized(Text):
    def __len__(self):
        return self.windows


class Planned(LanguageModel):
    def train_dataloader(self):
        return torch.utils.data.DataLoader(Sized(24), 4)

    def on_train_start(self):
        assert self.trainer.estimated_stepping_batches == 9


def test_a_stream_with_a_length_keeps_one():
    on_two(f"fit --model {__name__}.Planned {STOPPABLE} --run_dir run")
    assert read_json("run/summary.json")["steps"] == 9

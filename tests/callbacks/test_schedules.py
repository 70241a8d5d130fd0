import math

import pytest

from tests.parts import seen
from tests.run import checkpoint, column, fit

BASE, EPOCHS = 0.02, 4
# Top-5 accuracy is always 1 here, so only the first validation improves.
PLATEAU = "--schedule Plateau --schedule.monitor val/acc_top5"
ROWS = "--schedule Regimes --schedule.rows '[[1,1,0.3,0.05],[2,3,0.03,0.005],[4,open,0.003,0]]'"


def warm(t, steps):
    return min((t + 1) / steps, 1)


def cosine(t, n):
    return 0.001 + (BASE - 0.001) * (1 + math.cos(math.pi * max(t - n, 0) / (3 * n))) / 2


# The rate of step t, counted from 0, with n steps an epoch.
FORMULAS = {
    "--schedule null": lambda t, n: BASE,
    "--schedule Cosine --schedule.floor 0.001 --schedule.warmup_epochs 1": lambda t, n: (
        cosine(t, n) * warm(t, n)
    ),
    "--schedule Polynomial": lambda t, n: BASE * (1 - t / (4 * n)),
    "--schedule Polynomial --schedule.power 2": lambda t, n: BASE * (1 - t / (4 * n)) ** 2,
    "--schedule StepDecay --schedule.every_n_epochs 2 --schedule.warmup_steps 3": lambda t, n: (
        BASE * 0.5 ** (t // (2 * n)) * warm(t, 3)
    ),
    "--schedule StepDecay --schedule.milestones [1,3]": lambda t, n: BASE * [1, 0.5, 0.5, 0.25][t // n],
    "--config schedules/milestones": lambda t, n: BASE * [1, 1, 0.1, 0.01][t // n],
    ROWS: lambda t, n: [0.3, 0.03, 0.03, 0.003][t // n],
    f"{PLATEAU} --schedule.patience 1 --schedule.floor 0.001": lambda t, n: [BASE, BASE, BASE / 10, 0.001][
        t // n
    ],
}


@pytest.mark.parametrize("accumulation", [1, 4])
@pytest.mark.parametrize("options", FORMULAS, ids=lambda options: options[2:60])
def test_the_logged_rate_follows_the_formula(photos, options, accumulation):
    length = (
        f"--trainer.max_epochs {EPOCHS} --trainer.accumulate_grad_batches {accumulation} --checkpoint false"
    )
    run, steps = fit("image", photos, f"{options} {length}").folder, math.ceil(6 / accumulation)
    assert column(run, "lr") == pytest.approx(
        [FORMULAS[options](t, steps) for t in range(EPOCHS * steps)], rel=1e-9
    )


def test_the_rate_scales_with_the_global_batch_and_groups_keep_their_ratio(photos):
    options = "--schedule Polynomial --schedule.reference_batch 256 --trainer.accumulate_grad_batches 2"
    run = fit("image", photos, f"{options} --model.backbone_lr_scale 0.1").folder
    assert column(run, "lr")[0] == pytest.approx(BASE * 8 / 256)
    groups = checkpoint(run)["optimizer_states"][0]["param_groups"]
    last = BASE * 8 / 256 / 6
    assert [group["lr"] for group in groups] == pytest.approx([last, last, last / 10, last / 10])


def test_regimes_set_the_decay_and_reset_the_optimizer_once_a_row(photos):
    options = (
        f"{ROWS} --schedule.reset_optimizer true --trainer.max_epochs 4 --trainer.accumulate_grad_batches 4"
    )
    result = fit("image", photos, f"{options} --trainer.callbacks+ tests.parts.Witness")
    assert seen("run")["decays"] == [[0, 0.05]] * 2 + [[0, 0.005]] * 4 + [[0]] * 2
    assert [step for step, fresh in enumerate(seen("run")["fresh_optimizer"]) if fresh] == [0, 2, 6]
    assert "(lr 0.02) are not used" in result.out


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("[[1,2,0.1,0],[4,open,0.1,0]]", "row 2 leaves a gap"),
        ("[[1,2,0.1,0],[2,open,0.1,0]]", "row 2 overlaps"),
        ("[[1,open,0.1,0],[3,4,0.1,0]]", "row 2 overlaps"),
        ("[[2,open,0.1,0]]", "row 1 leaves a gap"),
        ("[[1,2,0.1]]", "row 1: expected"),
        ("[[1,1,0.1,0]]", "before the run does"),
    ],
)
def test_bad_rows_are_refused(photos, rows, message):
    assert message in fit("image", photos, f"--schedule Regimes --schedule.rows {rows}", status=1).err


def test_plateau_stops_the_run(photos):
    options = f"{PLATEAU} --schedule.stop_patience 2 --trainer.max_epochs 9"
    assert column(fit("image", photos, options).folder, "epoch")[-1] == 3


@pytest.mark.parametrize(
    "rival",
    ["StochasticWeightAveraging --trainer.callbacks.swa_lrs 0.1", "Polynomial"],
    ids=["SWA", "schedule"],
)
def test_the_rate_has_one_owner(photos, rival):
    options = f"--schedule Cosine --trainer.callbacks+ {rival}"
    assert f"Both Cosine and {rival.split()[0]}" in fit("image", photos, options, status=1).err
    assert column(fit("image", photos, f"{options} --schedule null").folder, "lr")[0] == BASE
